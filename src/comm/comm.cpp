#include "hopstore/comm.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <tuple>

#include "comm/engines.h"
#include "comm/failure.h"
#include "comm/hosts.h"
#include "comm/internal.h"
#include "comm/state.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore {

using comm::Kind;
using comm::Letter;
using comm::Parcel;

namespace {

constexpr std::string_view kCollectiveAdvice =
    " Across hosts every rank must take part in each gather, scatter, sample and epoch, with no "
    "ids if it needs none. For work on one rank alone, open the dataset without comm.";

void require_one_call(std::string_view op, int rank, const std::vector<Parcel>& parcels,
                      std::string_view advice) {
  for (const Parcel& parcel : parcels) {
    if (parcel.op == op) continue;
    throw CommError(message(op, "Expected every rank to make the same call, got ", op, " on rank ",
                            rank, " and ", parcel.op, " on rank ", &parcel - parcels.data(), ".",
                            advice));
  }
}

[[noreturn]] void throw_in_use(std::string_view op) {
  throw CommError(message(op, "Expected one collective call at a time, got two from different ",
                          "threads. Give each thread a communicator of its own."));
}

std::vector<std::string> bytes_of(std::vector<Parcel> parcels) {
  std::vector<std::string> all;
  all.reserve(parcels.size());
  for (Parcel& parcel : parcels) all.push_back(std::move(parcel.bytes));
  return all;
}

}  // namespace

void Communicator::State::describe(int own_rank, int num_ranks, Seconds patience) {
  constexpr std::string_view kOp = "Communicator";
  if (num_ranks < 1 || num_ranks > kMaxSize || !in_range(own_rank, num_ranks)) {
    throw std::invalid_argument(message(kOp, "Expected 0 <= rank < size <= ", kMaxSize,
                                        ", got rank ", own_rank, " and size ", num_ranks, "."));
  }
  if (!(patience.count() > 0)) {
    throw std::invalid_argument(
        message(kOp, "Expected a positive timeout, got ", patience.count(), "."));
  }
  rank = own_rank;
  size = num_ranks;
  timeout = patience;
  hosts.assign(size, 0);
}

void Communicator::State::claim(std::string_view op) {
  const std::thread::id self = std::this_thread::get_id();
  std::thread::id seen;
  if (!user.compare_exchange_strong(seen, self) && seen != self) {
    if (!is_inherited()) throw_in_use(op);  // A forked child gets its own error.
  }
  ++uses;
}

void Communicator::State::release() noexcept {
  if (--uses == 0) user = std::thread::id();
}

void Communicator::State::end(std::string_view reason) noexcept {
  if (is_inherited() || !is_open.exchange(false)) return;
  if (attendance && !is_lane) attendance->end();
  comm::leave(mesh, reason);
  if (post) post->transport().close(reason);
  if (gpus) gpus->close(reason);
  if (neighbours) neighbours->close();
  const std::scoped_lock lock(lanes_mutex);
  lanes.clear();
}

void Communicator::State::close_if_wanted() noexcept {
  if (!should_close || is_busy.exchange(true)) return;
  end({});
  is_busy = false;
}

void Communicator::State::connected(std::string_view op, const std::function<void()>& use) {
  if (is_inherited()) {
    throw CommError(message(op, "Expected a call from the process that made the communicator, ",
                            "got one from its forked child."));
  }
  claim(op);
  const auto release_state = [](State* self) { self->release(); };
  const std::unique_ptr<State, decltype(release_state)> claimed(this);
  if (is_busy.exchange(true)) throw_in_use(op);
  const auto finish = [](State* self) {
    self->is_busy = false;
    self->close_if_wanted();
  };
  const std::unique_ptr<State, decltype(finish)> turn(this);
  if (!is_open) {
    throw CommError(message(op, "Expected an open communicator, got one that ",
                            ending.empty() ? "was closed." : "has failed: " + ending));
  }
  try {
    use();
  } catch (const std::exception& error) {
    ending = error.what();
    if (is_lane) attendance->fail(ending);
    end(ending);
    throw;
  }
}

Communicator::State::Round Communicator::State::trade(std::string_view op,
                                                      std::span<const Letter> letters) {
  const std::string_view advice = post && !is_lane ? kCollectiveAdvice : "";
  const auto exchange = [&] {
    if (!post) return comm::exchange(op, mesh, letters, comm::Deadline(timeout));
    if (!is_lane) attendance->reach_call(op, timeout);
    for (int other = 0; other < size; ++other)
      bytes_sent += hosts[other] != hosts[rank] ? comm::Post::bytes_of(letters[other]) : 0;
    try {
      return post->exchange(op, letters, timeout);
    } catch (const CommError& error) {
      const std::string text = error.what();
      if (!is_across_hosts() || text.ends_with(advice)) throw;
      throw CommError(text + std::string(advice));
    }
  };
  Round round;
  bool has_failed = false;
  connected(op, [&] {
    has_failed = failed_depth > 0;
    if (has_failed) return;
    round.parcels = exchange();
    const auto failure = comm::outermost_failure(op, round.parcels);
    if (!failure) return require_one_call(op, rank, round.parcels, advice);
    round.failure = failure->error;
    if (failure->depth > depth) return;
    step_failure = failure->error;
    failed_depth = failure->depth;
  });
  if (has_failed) std::rethrow_exception(step_failure);
  return round;
}

std::vector<Parcel> Communicator::State::round(std::string_view op,
                                               std::span<const Letter> letters) {
  auto [parcels, failure] = trade(op, letters);
  if (failure) std::rethrow_exception(failure);
  return std::move(parcels);
}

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
  State().describe(rank, size, timeout);
  std::shared_ptr<Transport> transport =
      comm::transport_for("Communicator", id, rank, size, timeout);
  *this = transport ? over(std::move(transport), timeout)
                    : CommInternals::meet(id, rank, size, timeout);
}

Communicator CommInternals::meet(const UniqueId& id, int rank, int size, Seconds timeout) {
  constexpr std::string_view kOp = "Communicator";
  Communicator comm;
  comm.state_->describe(rank, size, timeout);
  comm.state_->mesh = comm::rendezvous(kOp, id, rank, size, comm::Deadline(timeout));
  comm.barrier(kOp);  // Nobody listens after it, so the id may be used again.
  return comm;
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

const std::vector<int>& Communicator::hosts() const {
  return state_->hosts;
}

int Communicator::num_hosts() const {
  return std::ranges::max(hosts()) + 1;
}

std::string Communicator::engine() const {
  return state_->post ? state_->transport().engine() : "";
}

Traffic Communicator::traffic() const {
  return {state_->bytes_sent, state_->remote_rows, state_->cached_rows};
}

bool Communicator::is_open() const {
  const bool has_lost_lane = state_->attendance && state_->attendance->has_failed();
  return state_->is_open && !has_lost_lane && !state_->is_inherited();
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
  if (const std::optional<Communicator>& neighbours = comm.state_->neighbours) {
    comm.barrier(op);  // A rank that has failed says so here.
    std::vector<Descriptor> near = share(*neighbours, op, fd);
    auto next = near.begin();
    for (const int host : comm.hosts())
      fds.push_back(host == comm.hosts()[comm.rank()] ? std::move(*next++) : Descriptor());
    return fds;
  }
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
    int channel = 0;
    UniqueId id;
  };
  return made_together(*this, kOp, [&]() -> std::optional<Communicator> {
    auto group = gather_values(
        *this, kOp, Wish{color, key, rank(), HostsInternals::free_channel(), UniqueId::create()});
    if (color < 0) return std::nullopt;
    for (int other = 0; other < size(); ++other) group[other].rank = other;
    std::erase_if(group, [&](const Wish& wish) { return wish.color != color; });
    std::ranges::stable_sort(group, {}, &Wish::key);
    std::vector<int> members(group.size());
    std::ranges::transform(group, members.begin(), &Wish::rank);
    return HostsInternals::split(*this, kOp, members, group[0].id,
                                 std::ranges::max(group, {}, &Wish::channel).channel);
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
  begin_step(op);
  try {
    step();
  } catch (...) {
    end_step(op, std::current_exception());
    throw;
  }
  end_step(op);
}

void Communicator::begin_step(std::string_view op) const {
  state_->claim(op);
  ++state_->depth;
}

void Communicator::end_step(std::string_view op, const std::exception_ptr& failure) const {
  const auto release = [](State* state) { state->release(); };
  const std::unique_ptr<State, decltype(release)> claimed(state_.get());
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
