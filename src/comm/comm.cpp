#include "hopstore/comm.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <tuple>

#include "comm/failure.h"
#include "comm/internal.h"
#include "comm/mesh.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore {

using comm::Kind;
using comm::Letter;
using comm::Parcel;

struct Communicator::State {
  int rank = 0;
  int size = 1;
  Seconds timeout{600};
  pid_t owner = getpid();
  std::atomic<bool> is_open{true};

  // Steps nest, and each ends in one round. A failure ends its step on every rank at once, and with
  // it any steps that other ranks have begun inside.
  std::atomic<int> depth{0};
  std::atomic<int> failed_depth{0};  // Of a step that has ended so, until this rank has left it.
  std::exception_ptr step_failure;

  // A flag and no lock, since a signal's handler may call from within a wait.
  std::atomic<bool> is_busy{false};  // Whoever sets it may use `mesh` and `ending`.
  std::atomic<bool> should_close{false};
  comm::Mesh mesh{1};
  std::string ending;  // Why it is not open.

  ~State() { end({}); }

  /// One rank has nobody to lose in a fork.
  [[nodiscard]] bool is_inherited() const { return size > 1 && owner != getpid(); }

  void end(std::string_view reason) noexcept {
    if (!is_inherited() && is_open.exchange(false)) comm::leave(mesh, reason);
  }

  void close_if_wanted() noexcept {
    if (!should_close || is_busy.exchange(true)) return;
    end({});
    is_busy = false;
  }

  struct Round {
    std::vector<Parcel> parcels;
    std::exception_ptr failure;
  };

  /// Trades messages with all ranks, and returns them if all are data of `op` or any is a failure.
  Round trade(std::string_view op, std::span<const Letter> letters) {
    if (is_inherited()) {
      throw CommError(message(op, "Expected a call from the process that made the communicator, ",
                              "got one from its forked child."));
    }
    if (is_busy.exchange(true)) {
      throw CommError(message(op, "Expected one collective call at a time, got two from different ",
                              "threads. Give each thread a communicator of its own."));
    }
    const auto finish = [](State* self) {
      self->is_busy = false;
      self->close_if_wanted();
    };
    const std::unique_ptr<State, decltype(finish)> turn(this);
    if (!is_open) {
      throw CommError(message(op, "Expected an open communicator, got one that ",
                              ending.empty() ? "was closed." : "has failed: " + ending));
    }
    if (failed_depth > 0) std::rethrow_exception(step_failure);
    try {
      Round round{comm::exchange(op, mesh, letters, comm::Deadline(timeout)), nullptr};
      if (const auto failure = comm::outermost_failure(op, round.parcels)) {
        round.failure = failure->error;
        if (failure->depth <= depth) {
          step_failure = failure->error;
          failed_depth = failure->depth;
        }
      } else {
        require_one_call(op, round.parcels);
      }
      return round;
    } catch (const std::exception& error) {
      ending = error.what();
      end(ending);
      throw;
    }
  }

  /// The same, but it throws a rank's failure.
  std::vector<Parcel> round(std::string_view op, std::span<const Letter> letters) {
    auto [parcels, failure] = trade(op, letters);
    if (failure) std::rethrow_exception(failure);
    return std::move(parcels);
  }

  [[nodiscard]] std::vector<Letter> to_all(const Letter& letter) const {
    return std::vector(size, letter);
  }

  void require_one_call(std::string_view op, const std::vector<Parcel>& parcels) const {
    for (int other = 0; other < size; ++other) {
      if (parcels[other].op == op) continue;
      throw CommError(message(op, "Expected every rank to make the same call, got ", op,
                              " on rank ", rank, " and ", parcels[other].op, " on rank ", other,
                              "."));
    }
  }
};

namespace {

std::vector<std::string> bytes_of(std::vector<Parcel> parcels) {
  std::vector<std::string> all;
  all.reserve(parcels.size());
  for (Parcel& parcel : parcels) all.push_back(std::move(parcel.bytes));
  return all;
}

}  // namespace

Seconds default_timeout() {
  const char* text = std::getenv("HOPSTORE_TIMEOUT");
  if (text == nullptr || *text == '\0') return Seconds(600);
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end == '\0' && seconds > 0) return Seconds(seconds);
  throw std::invalid_argument(
      message("Communicator", "Expected HOPSTORE_TIMEOUT to be a positive number of seconds, got '",
              text, "'."));
}

Communicator::Communicator() : state_(std::make_shared<State>()) {}

Communicator::Communicator(const UniqueId& id, int rank, int size, Seconds timeout)
    : Communicator() {
  constexpr std::string_view kOp = "Communicator";
  if (size < 1 || size > kMaxSize || !in_range(rank, size)) {
    throw std::invalid_argument(message(kOp, "Expected 0 <= rank < size <= ", kMaxSize,
                                        ", got rank ", rank, " and size ", size, "."));
  }
  if (!(timeout.count() > 0)) {
    throw std::invalid_argument(
        message(kOp, "Expected a positive timeout, got ", timeout.count(), "."));
  }
  state_->mesh = comm::rendezvous(kOp, id, rank, size, comm::Deadline(timeout));
  state_->rank = rank;
  state_->size = size;
  state_->timeout = timeout;
  barrier(kOp);  // Nobody listens after it, so the id may be used again.
}

int Communicator::rank() const {
  return state_->rank;
}

int Communicator::size() const {
  return state_->size;
}

Seconds Communicator::timeout() const {
  return state_->timeout;
}

bool Communicator::is_open() const {
  return state_->is_open && !state_->is_inherited();
}

void Communicator::barrier(std::string_view op) const {
  state_->round(op, state_->to_all({Kind::kData, op, {}}));
}

std::vector<std::string> Communicator::all_gather(std::string_view bytes,
                                                  std::string_view op) const {
  return bytes_of(state_->round(op, state_->to_all({Kind::kData, op, bytes})));
}

std::vector<std::string> Communicator::all_to_all(const std::vector<std::string_view>& parts,
                                                  std::string_view op) const {
  if (std::ssize(parts) != size()) {
    together(op, [&] {
      throw std::invalid_argument(
          message(op, "Expected one part per rank (", size(), "), got ", parts.size(), "."));
    });
  }
  std::vector<Letter> letters;
  letters.reserve(parts.size());
  for (const std::string_view part : parts) letters.push_back({Kind::kData, op, part});
  return bytes_of(state_->round(op, letters));
}

std::vector<Descriptor> CommInternals::share(const Communicator& comm, std::string_view op,
                                             int fd) {
  std::vector<Descriptor> fds;
  for (Parcel& parcel : comm.state_->round(op, comm.state_->to_all({Kind::kData, op, {}, fd}))) {
    fds.push_back(std::move(parcel.fd));
  }
  return fds;
}

std::optional<Communicator> Communicator::split(int color, int key) const {
  constexpr std::string_view kOp = "split";
  struct Wish {
    int color = 0;
    int key = 0;
    int rank = 0;
    UniqueId id;
  };
  return made_together(*this, kOp, [&]() -> std::optional<Communicator> {
    auto group = gather_values(*this, kOp, Wish{color, key, rank(), UniqueId::create()});
    if (color < 0) return std::nullopt;
    std::erase_if(group, [&](const Wish& wish) { return wish.color != color; });
    std::ranges::stable_sort(group, {}, &Wish::key);
    const auto place = std::ranges::find(group, rank(), &Wish::rank) - group.begin();
    return Communicator(group[0].id, static_cast<int>(place), static_cast<int>(group.size()),
                        timeout());
  });
}

void Communicator::require_same(std::string_view op, std::string_view what,
                                std::string_view value) const {
  const std::vector<std::string> values = all_gather(value, op);
  for (int other = 1; other < size(); ++other) {
    if (values[other] == values[0]) continue;
    throw std::invalid_argument(message(op, "Expected every rank to pass the same ", what, ", got ",
                                        values[0], " on rank 0 and ", values[other], " on rank ",
                                        other, "."));
  }
}

void Communicator::together(std::string_view op, const std::function<void()>& step) const {
  begin_step();
  try {
    step();
  } catch (...) {
    end_step(op, std::current_exception());
    throw;
  }
  end_step(op);
}

void Communicator::begin_step() const {
  ++state_->depth;
}

void Communicator::end_step(std::string_view op, const std::exception_ptr& failure) const {
  const int depth = state_->depth--;
  if (state_->failed_depth > 0) {
    if (state_->failed_depth >= depth) state_->failed_depth = 0;
    if (!failure) std::rethrow_exception(state_->step_failure);
    return;
  }
  if (!failure) return barrier(op);
  try {
    state_->trade(op, state_->to_all({Kind::kFailure, op, comm::pack_failure(failure, depth)}));
  } catch (const CommError&) {  // NOLINT(bugprone-empty-catch): the caller's failure came first.
  }
}

void Communicator::close() const noexcept {
  state_->should_close = true;
  state_->close_if_wanted();
}

}  // namespace hopstore
