#include "loader/rounds.h"

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <list>
#include <optional>
#include <thread>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "comm/socket.h"
#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "sample/internal.h"
#include "table/internal.h"
#include "table/spread.h"

namespace hopstore {
namespace {

constexpr std::string_view kRound = "loader";

// How long a rank without work waits for some before it votes. Ranks that step together then share
// their rounds, and those that pause cost little traffic.
constexpr Seconds kLeastPatience{0.02};
constexpr Seconds kMostPatience{0.5};

enum class Vote : std::uint8_t { kStopped, kIdle, kHasOne, kHasMore };

struct Ballot {
  std::int64_t vote;
  std::int64_t calls;  // See `Attendance::calls`.
};

/// All that decides which exchanges a batch takes.
std::string exchanges_of(const BatchSpec& spec) {
  std::string text = SamplerInternals::exchanges_of(spec.sampler);
  for (const auto* tables : {&spec.node_tables, &spec.edge_tables}) {
    for (const TypedTable& typed : *tables) {
      if (const auto& spread = TableInternals::spread(typed.table))
        text += (typed.is_fused ? ", fused " : ", ") + spread->name;
    }
  }
  return text;
}

class Rounds {
 public:
  Rounds(Communicator lane, std::shared_ptr<Desk> desk)
      : desk_(std::move(desk)), lane_(std::move(lane)), before_(lane_.traffic()) {
    const Device device = desk_->spec.device;
    if (device.is_gpu()) stream_ = desk_->streams.emplace_back(kRound, device).handle();
    const auto wake = [this] {
      const std::scoped_lock lock(desk_->mutex);
      if (is_awaited()) desk_->work.notify_all();
    };
    entry_ = attendance_.enter({[this] { return desk_->stopping.load(); }, wake});
  }

  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds() { attendance_.leave(entry_); }

  void run() noexcept {
    try {
      if (desk_->spec.device.is_gpu()) gpu::bind_thread(kRound, desk_->spec.device);
      while (play()) {
      }
    } catch (...) {
      const std::scoped_lock lock(desk_->mutex);
      desk_->failure = std::current_exception();
      desk_->finished.notify_one();
      if (!is_shared_) lane_.close();
    }
  }

  /// From any thread. The rounds go on for as long as the other ranks need them, or for `patience`
  /// after the last.
  void stop(Seconds patience) {
    const std::scoped_lock lock(desk_->mutex);
    desk_->stopping = true;
    leaves_after_ = patience;
    desk_->work.notify_all();
  }

  [[nodiscard]] Seconds timeout() const { return lane_.timeout(); }

  /// Whether there are batches that this rank has asked for and not taken.
  [[nodiscard]] bool is_unfinished() const {
    const std::scoped_lock lock(desk_->mutex);
    return desk_->has_dropped_slots || !desk_->slots.empty();
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// Returns whether any rank may want another round.
  bool play() {
    is_shared_ = false;
    std::shared_ptr<Desk::Slot> slot;
    const Vote most = vote(choose(slot));
    if (most == Vote::kStopped) return false;
    if (most == Vote::kIdle) {
      patience_ = std::clamp(2 * patience_, kLeastPatience, kMostPatience);
      return true;
    }
    patience_ = most == Vote::kHasMore ? Seconds(0) : kLeastPatience;
    const CheckedSeeds seeds = slot ? slot->seeds : SamplerInternals::no_seeds(desk_->spec.sampler);
    is_shared_ = true;
    std::unique_ptr<DraftBatch> batch = made_across_hosts(lane_, kRound, [&](const Communicator&) {
      return DraftBatch::make(desk_->spec, {seeds.nodes, seeds.destinations, seeds.times},
                              slot ? slot->seed : 0, stream_);
    });
    last_round_ = Clock::now();
    const std::scoped_lock lock(desk_->mutex);
    count_traffic();
    if (!slot) return true;
    slot->batch = std::move(batch);
    desk_->put_back(*slot);
    return true;
  }

  /// Returns the highest of all ranks' votes.
  Vote vote(Vote own) {
    Vote most = Vote::kStopped;
    bool has_stopped_rank = false;
    std::int64_t least_calls = comm::Attendance::kAllCalls;
    const std::vector<Ballot> ballots =
        gather_values(lane_, kRound, Ballot{static_cast<int>(own), attendance_.calls()});
    for (int rank = 0; const Ballot& ballot : ballots) {
      require_sent_within(kRound, rank++, {&ballot.vote, 1}, 0,
                          static_cast<int>(Vote::kHasMore) + 1);
      const auto cast = static_cast<Vote>(ballot.vote);
      most = std::max(most, cast);
      has_stopped_rank |= cast == Vote::kStopped;
      if (cast != Vote::kStopped) least_calls = std::min(least_calls, ballot.calls);
    }
    {
      const std::scoped_lock lock(desk_->mutex);
      count_traffic();
      awaited_above_ = has_stopped_rank ? least_calls : comm::Attendance::kAllCalls;
    }
    attendance_.note_vote(entry_, least_calls, most > Vote::kIdle);
    return most;
  }

  /// Under the desk's lock. Whether a stopped rank may be waiting to hear that this one has reached
  /// a call. The rank that is furthest behind never is, and so sets the pace of the votes.
  [[nodiscard]] bool is_awaited() const { return attendance_.calls() > awaited_above_; }

  /// Under the desk's lock.
  void count_traffic() {
    const Traffic now = lane_.traffic();
    Traffic& counted = desk_->traffic;
    const Traffic own{now.bytes_sent - before_.bytes_sent, now.remote_rows - before_.remote_rows,
                      now.cached_rows - before_.cached_rows};
    desk_->meter.add({own.bytes_sent - counted.bytes_sent, own.remote_rows - counted.remote_rows,
                      own.cached_rows - counted.cached_rows});
    counted = own;
  }

  Vote choose(std::shared_ptr<Desk::Slot>& slot) {
    std::unique_lock lock(desk_->mutex);
    desk_->work.wait_for(lock, std::min(patience_, timeout() / 4), [&] {
      return desk_->stopping || desk_->num_waiting() > 0 || is_awaited();
    });
    if (leaves_after_ && Clock::now() - last_round_ >= *leaves_after_) {
      lock.unlock();
      const std::string reason = message(kRound, "Its process has ended.");
      HostsInternals::abandon(lane_, reason);
      throw CommError(reason);
    }
    if (desk_->stopping) return Vote::kStopped;
    if (desk_->num_waiting() == 0) return Vote::kIdle;
    slot = desk_->take();
    return desk_->num_waiting() > 0 ? Vote::kHasMore : Vote::kHasOne;
  }

  std::shared_ptr<Desk> desk_;
  Communicator lane_;
  Traffic before_;
  comm::Attendance& attendance_ = HostsInternals::attendance(lane_);
  comm::Attendance::Entry entry_;
  std::int64_t awaited_above_ = comm::Attendance::kAllCalls;
  void* stream_ = nullptr;
  Seconds patience_ = kLeastPatience;
  Clock::time_point last_round_ = Clock::now();
  std::optional<Seconds> leaves_after_;
  bool is_shared_ = false;  // Whether a failure now reaches all ranks, and leaves them in step.
};

/// The threads outlive their pipelines, and the process waits for them here.
struct Running {
  std::mutex mutex;
  std::condition_variable ended;
  std::list<Rounds*> all;
  int threads = 0;
  pid_t process = getpid();
};

std::atomic<Running*> running_now{nullptr};

Running& running() {
  Running* seen = running_now;
  if (seen != nullptr && seen->process == getpid()) return *seen;
  auto fresh = std::make_unique<Running>();
  if (!running_now.compare_exchange_strong(seen, fresh.get())) return *seen;
  on_exit([](int status, void* /*unused*/) { finish_epochs(status == 0); }, nullptr);
  return *fresh.release();
}

}  // namespace

void start_rounds(const Communicator& comm, const std::shared_ptr<Desk>& desk) {
  comm.require_same(kRound, "sampler and tables", exchanges_of(desk->spec));
  auto rounds = std::make_unique<Rounds>(HostsInternals::open_lane(comm, kRound), desk);
  Running& list = running();
  const std::scoped_lock lock(list.mutex);
  start_thread("hopstore-rounds", [&list, own = rounds.get()] {
    own->run();
    std::unique_lock ending(list.mutex);
    list.all.remove(own);
    ending.unlock();
    delete own;  // NOLINT(cppcoreguidelines-owning-memory)
    ending.lock();
    --list.threads;
    list.ended.notify_all();
  }).detach();
  list.all.push_back(rounds.release());
  ++list.threads;
}

void finish_epochs(bool serve, std::optional<Seconds> patience) {
  if (running_now == nullptr || running_now.load()->process != getpid()) return;
  Running& list = running();
  std::unique_lock lock(list.mutex);
  if (std::ranges::none_of(list.all, &Rounds::is_unfinished)) patience.reset();
  if (!serve) patience = Seconds(0);
  for (Rounds* rounds : list.all)
    rounds->stop(std::min(patience.value_or(rounds->timeout()), rounds->timeout()));
  // Without `serve` it is not worth waiting for a rank that has stopped answering.
  const comm::Deadline deadline(Seconds(serve ? INFINITY : 4 * kMostPatience.count()));
  while (!list.ended.wait_for(lock, Seconds(0.1), [&] { return list.threads == 0; })) {
    lock.unlock();
    if (!deadline.wait({}, Seconds(0))) return;
    lock.lock();
  }
}

}  // namespace hopstore
