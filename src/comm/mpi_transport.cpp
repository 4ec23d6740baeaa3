#include "comm/mpi_transport.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <stdexcept>
#include <utility>

#include "comm/backoff.h"
#include "comm/mesh.h"
#include "comm/mpi_world.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

// MPI counts in `int`. Far smaller pieces also show that a long message is moving.
constexpr std::int64_t kMpiPiece = 8 << 20;

class MpiTransport final : public Transport {
 public:
  MpiTransport(MpiWorld& world, int rank, int size)
      : world_(world), line_(world.open_line(rank, size)) {}
  ~MpiTransport() override { close({}); }

  [[nodiscard]] int rank() const override { return line_->rank; }
  [[nodiscard]] int size() const override { return static_cast<int>(line_->exchanges.size()); }
  [[nodiscard]] std::string engine() const override { return "mpi"; }
  [[nodiscard]] bool is_thread_safe() const override { return world_.is_thread_safe(); }

  void exchange(std::string_view op, std::span<const Array> sends, std::span<const Array> receives,
                Seconds timeout) override {
    try {
      for (int other = 0; other < size(); ++other) start(op, other, receives[other], true);
      for (int other = 0; other < size(); ++other) start(op, other, sends[other], false);
      finish(op, timeout);
    } catch (...) {
      for (Piece& piece : std::exchange(pieces_, {})) world_.abandon(std::move(piece.request));
      throw;
    }
    for (int other = 0; other < size(); ++other)
      line_->exchanges[other] += sends[other].data != nullptr || receives[other].data != nullptr;
  }

  [[nodiscard]] std::shared_ptr<Transport> split(std::string_view op,
                                                 const std::vector<int>& members, int /*channel*/,
                                                 Seconds timeout) override {
    const auto place = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
    auto part = std::make_shared<MpiTransport>(world_, place, static_cast<int>(members.size()));
    const Array tags = allocate(op, {size()}, DType::kInt32);
    const auto tag_of = [&](int member) {
      return Array(tags.rows(member, member + 1), tags.owner);
    };
    tags.values<int>()[rank()] = part->line_->own.tag;
    std::vector<Array> sends(size());
    std::vector<Array> receives(size());
    for (const int member : members) {
      if (member == rank()) continue;
      sends[member] = tag_of(rank());
      receives[member] = tag_of(member);
    }
    exchange(op, sends, receives, timeout);
    std::vector<MpiAddress> ranks(members.size());
    std::ranges::transform(members, ranks.begin(), [&](int member) {
      return MpiAddress{line_->ranks[member].process, tags.values<int>()[member]};
    });
    part->adopt(op, std::move(ranks));
    return part;
  }

  void close(std::string_view failure) noexcept override { world_.close_line(*line_, failure); }

  /// Rank 0 calls all processes, as it cannot know which have the job, and those answer.
  void call_ranks(std::string_view op, const Job& job, Seconds timeout) {
    for (int process = 0; process < world_.size(); ++process) {
      if (process != line_->own.process) world_.post(op, {process}, note(Say::kCall, job));
    }
    std::vector<MpiAddress> ranks(size());
    std::vector<MpiAddress> answered;
    ranks[0] = line_->own;
    try {
      for (Backoff backoff(timeout); std::ssize(answered) + 1 < size();) {
        const std::vector<MpiNote> answers = world_.take_notes(op, *line_);
        for (const MpiNote& answer : answers) answered.push_back(answer.head.from);
        for (const MpiNote& answer : answers) enrol(op, answer.head, ranks);
        if (!answers.empty() || backoff.pause()) continue;
        std::vector<int> missing;
        for (int other = 0; other < size(); ++other) {
          if (ranks[other].tag == 0) missing.push_back(other);
        }
        throw_absence(op, timeout, name_ranks(missing));
      }
    } catch (const CommError& error) {
      for (const MpiAddress to : answered)
        world_.post(op, to, {note(Say::kFarewell).head, error.what()});
      throw;
    }
    MpiNote roster = note(Say::kRoster);
    roster.body.assign(reinterpret_cast<const char*>(ranks.data()), size() * sizeof(MpiAddress));
    for (const MpiAddress to : answered) world_.post(op, to, roster);
    adopt(op, std::move(ranks));
  }

  /// It answers every call, since one may be left from an earlier use of the id.
  void answer_call(std::string_view op, const Job& job, Seconds timeout) {
    bool was_called = false;
    for (Backoff backoff(timeout); backoff.pause();) {
      for (MpiNote& news : world_.take_notes(op, *line_)) {
        if (news.head.kind == Say::kFarewell) {
          farewells_.try_emplace(news.head.rank, std::move(news));
        } else if (news.body.size() == size() * sizeof(MpiAddress) && line_->ranks.empty()) {
          std::vector<MpiAddress> ranks(size());
          std::memcpy(static_cast<void*>(ranks.data()), news.body.data(), news.body.size());
          adopt(op, std::move(ranks));
        }
      }
      if (!line_->ranks.empty()) return;
      if (farewells_.contains(0)) throw_farewell(op, farewells_[0]);
      for (const MpiNote& call : world_.take_calls(job)) {
        world_.post(op, call.head.from, note(Say::kAnswer));
        was_called = true;
      }
    }
    throw_absence(op, timeout, was_called ? "some" : "rank 0");
  }

 private:
  using Say = MpiNote::Kind;

  struct Piece {
    int rank;
    MpiRequest request;
  };

  [[nodiscard]] MpiNote note(Say kind, const Job& job = {}) const {
    return {{kind, line_->own, rank(), size(), job}};
  }

  void enrol(std::string_view op, const MpiNote::Head& answer,
             std::vector<MpiAddress>& ranks) const {
    if (answer.size != size() || !in_range(answer.rank, size())) {
      throw CommError(message(op, "Expected every rank to pass the same size, got ", size(),
                              " on rank 0 and ", answer.size, " on rank ", answer.rank, "."));
    }
    if (std::exchange(ranks[answer.rank], answer.from).tag != 0) {
      throw CommError(
          message(op, "Expected one process for each rank, got a second rank ", answer.rank, "."));
    }
  }

  void adopt(std::string_view op, std::vector<MpiAddress> ranks) {
    for (const MpiAddress& address : ranks) {
      if (in_range(address.process, world_.size()) && address.tag > 0) continue;
      throw CommError(message(op, "Expected rank ", &address - ranks.data(), " to be one of MPI's ",
                              world_.size(), " processes with a positive tag, got process ",
                              address.process, " and tag ", address.tag, "."));
    }
    world_.set_ranks(*line_, std::move(ranks));
  }

  void start(std::string_view op, int other, const Array& array, bool is_receive) {
    if (array.data == nullptr) return;
    const MpiAddress there = line_->ranks[other];
    for (std::int64_t begin = 0; begin < array.nbytes(); begin += kMpiPiece) {
      const std::span bytes(array.data + begin, std::min(kMpiPiece, array.nbytes() - begin));
      pieces_.push_back({other, {0, array.owner, is_receive}});
      world_.start(op, pieces_.back().request, bytes, there.process,
                   is_receive ? line_->own.tag : there.tag);
    }
  }

  void finish(std::string_view op, Seconds timeout) {
    for (Backoff backoff(timeout); !pieces_.empty();) {
      if (is_done(op, pieces_.front())) {  // Asking for one moves all.
        pieces_.pop_front();
        backoff.note_progress();
        continue;
      }
      require_present(op);
      if (backoff.pause()) continue;
      if (const std::vector<int> late = awaited(op); !late.empty()) {
        throw CommError(
            message(op, "Expected every rank to make this call within the timeout of ",
                    timeout.count(), " s, but ", name_ranks(late),
                    " did not. It is busy elsewhere, or its host or its link is down."));
      }
    }
  }

  [[nodiscard]] bool is_done(std::string_view op, Piece& piece) {
    try {
      return piece.request.handle == 0 || world_.is_done(op, piece.request);
    } catch (const CommError& error) {
      throw CommError(message(op, "Expected every rank to take part, but MPI has lost rank ",
                              piece.rank, ": ", error.what()));
    }
  }

  /// The ranks that have unfinished pieces.
  [[nodiscard]] std::vector<int> awaited(std::string_view op) {
    std::vector<int> ranks;
    for (Piece& piece : pieces_) {
      if (is_done(op, piece)) {
        piece.request.handle = 0;
      } else {
        ranks.push_back(piece.rank);
      }
    }
    std::ranges::sort(ranks);
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    return ranks;
  }

  void require_present(std::string_view op) {
    for (MpiNote& news : world_.take_notes(op, *line_)) {
      if (news.head.kind == Say::kFarewell && in_range(news.head.rank, size()))
        farewells_.try_emplace(news.head.rank, std::move(news));
    }
    if (farewells_.empty()) return;
    for (const int other : awaited(op)) {
      // A farewell may overtake the bytes of an exchange that its sender has finished.
      const auto found = farewells_.find(other);
      if (found != farewells_.end() && found->second.head.exchanges <= line_->exchanges[other])
        throw_farewell(op, found->second);
    }
  }

  [[noreturn]] static void throw_farewell(std::string_view op, const MpiNote& farewell) {
    throw CommError(message(op, "Expected every rank to take part, but rank ", farewell.head.rank,
                            farewell.body.empty() ? " has exited or closed the communicator."
                                                  : " gave up: " + farewell.body));
  }

  [[noreturn]] void throw_absence(std::string_view op, Seconds timeout,
                                  const std::string& who) const {
    throw CommError(message(op, "Expected all ", size(), " ranks to join within the timeout of ",
                            timeout.count(), " s, but ", who, " did not."));
  }

  MpiWorld& world_;
  std::shared_ptr<MpiLine> line_;
  std::deque<Piece> pieces_;
  std::map<int, MpiNote> farewells_;
};

}  // namespace

std::shared_ptr<Transport> connect_mpi(std::string_view op, const Launch& launch, const Job& job,
                                       int rank, int size, Seconds timeout) {
  MpiWorld& world = MpiWorld::open(op, launch, timeout);
  if (size > world.size()) {
    throw std::invalid_argument(message(op, "Expected at most as many ranks as MPI has processes (",
                                        world.size(), "), got ", size, "."));
  }
  auto transport = std::make_shared<MpiTransport>(world, rank, size);
  if (rank == 0) {
    transport->call_ranks(op, job, timeout);
  } else {
    transport->answer_call(op, job, timeout);
  }
  return transport;
}

}  // namespace hopstore::comm
