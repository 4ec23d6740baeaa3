#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "comm/hosts.h"
#include "core/machine.h"
#include "core/message.h"
#include "core/parallel.h"
#include "hopstore/loader.h"
#include "hopstore/threads.h"
#include "loader/desk.h"
#include "loader/rounds.h"
#include "sample/internal.h"

namespace hopstore {
namespace {

constexpr std::string_view kOp = "loader";

// Beyond this the memory bus or the consumer is the limit, and threads only hold more batches.
constexpr int kMaxDefaultThreads = 16;

// One thread's launches and waits overlap the other's kernels.
constexpr int kGpuThreads = 2;

int default_threads(const BatchSpec& spec) {
  if (hosts_of(spec)) return 1;
  return needs_only_gpu(spec) ? kGpuThreads : std::min(num_threads(), kMaxDefaultThreads);
}

/// For the batches that are made ahead. A GPU's memory is also wanted by the model.
std::int64_t byte_budget_of(Device device) {
  const std::int64_t host = available_memory() / 4;
  return device.is_gpu() ? std::min(host, gpu_free_bytes(device) / 8) : host;
}

std::vector<cpu_set_t> core_sets(const std::vector<std::vector<int>>& lists) {
  std::vector<cpu_set_t> sets(lists.size());
  for (std::size_t i = 0; i < lists.size(); ++i) {
    for (const int core : lists[i]) {
      if (!in_range(core, CPU_SETSIZE)) {
        throw std::invalid_argument(
            message(kOp, "Expected cores in [0, ", CPU_SETSIZE, "), got ", core, "."));
      }
      CPU_SET(core, &sets[i]);
    }
  }
  return sets;
}

}  // namespace

void TrafficMeter::add(const Traffic& traffic) const {
  counts_->bytes_sent += traffic.bytes_sent;
  counts_->remote_rows += traffic.remote_rows;
  counts_->cached_rows += traffic.cached_rows;
}

Traffic TrafficMeter::total() const {
  return {counts_->bytes_sent, counts_->remote_rows, counts_->cached_rows};
}

struct Pipeline::State {
  State(BatchSpec batch_spec, const PipelineOptions& options)
      : desk(std::make_shared<Desk>(std::move(batch_spec))),
        max_threads(options.threads > 0 ? options.threads : default_threads(spec)),
        depth(options.depth > 0 ? options.depth : max_threads + 2),
        cores(core_sets(options.cores)) {}

  void add_thread() {
    threads.reserve(max_threads);
    void* stream =
        spec.device.is_gpu() ? desk->streams.emplace_back(kOp, spec.device).handle() : nullptr;
    threads.push_back(start_thread("hopstore-loader", [this, stream] { serve(stream); }));
    if (cores.empty()) return;
    const cpu_set_t& set = cores[(threads.size() - 1) % cores.size()];
    errno = pthread_setaffinity_np(threads.back().native_handle(), sizeof(set), &set);
    if (errno != 0) throw_errno(kOp, "run a thread on the given cores");
  }

  void serve(void* stream) {
    // Whole batches side by side need no hand-overs between threads.
    const SerialScope scope(&desk->stopping);
    std::unique_lock lock(desk->mutex);
    while (true) {
      desk->work.wait(lock, [&] { return desk->stopping || desk->num_waiting() > 0; });
      if (desk->stopping) return;
      Desk::Slot& slot = *desk->take();  // The desk keeps it until this thread has ended.
      lock.unlock();
      try {
        if (spec.device.is_gpu()) gpu::bind_thread(kOp, spec.device);
        const auto& [nodes, destinations, times] = slot.seeds;
        slot.batch = DraftBatch::make(spec, {nodes, destinations, times}, slot.seed, stream);
      } catch (...) {
        slot.error = std::current_exception();
      }
      lock.lock();
      desk->put_back(slot);
    }
  }

  /// Whether `next` need not wait. It has a stale batch made again.
  [[nodiscard]] bool is_ready() const {
    Desk::Slot& slot = *desk->slots.front();
    if (slot.is_done && slot.batch && slot.batch->is_stale()) {
      slot = {std::move(slot.seeds), slot.seed};
      desk->work.notify_one();
    }
    return slot.is_done || desk->failure;
  }

  const std::shared_ptr<Desk> desk;
  const BatchSpec& spec = desk->spec;
  const std::optional<Communicator> hosts = hosts_of(spec);
  const std::int64_t max_threads;
  const std::int64_t depth;
  const std::vector<cpu_set_t> cores;
  const std::int64_t byte_budget = byte_budget_of(spec.device);
  const pid_t process = getpid();
  std::vector<std::thread> threads;
};

Pipeline::Pipeline(BatchSpec spec, const PipelineOptions& options) {
  const auto open = [&] {
    if (options.threads < 0 || options.threads > 1024 || options.depth < 0) {
      throw std::invalid_argument(message(kOp, "Expected 0 to 1024 threads and a depth of 0 or ",
                                          "more, got ", options.threads, " and ", options.depth,
                                          "."));
    }
    if (spec.device.is_gpu()) gpu::require(kOp, spec.device);
    check_spec(spec);
    state_ = std::make_unique<State>(std::move(spec), options);
  };
  const std::optional<Communicator> hosts = hosts_of(spec);
  if (!hosts) {
    open();
    return;
  }
  try {
    across_hosts(*hosts, kOp, [&](const Communicator& comm) {
      open();
      start_rounds(comm, state_->desk);
    });
  } catch (...) {
    if (state_) stop();
    throw;
  }
}

Pipeline::~Pipeline() {
  stop();
  // After a fork the threads stayed in the parent, perhaps in the middle of changing the state.
  if (state_->process != getpid()) {
    [[maybe_unused]] const State* abandoned = state_.release();
  }
}

void Pipeline::stop() {
  State& s = *state_;
  if (s.process != getpid()) return;
  Desk& desk = *s.desk;
  {
    const std::scoped_lock lock(desk.mutex);
    desk.stopping = true;
  }
  desk.work.notify_all();
  for (std::thread& thread : s.threads) thread.join();
  s.threads.clear();
  const std::scoped_lock lock(desk.mutex);
  desk.has_dropped_slots |= !desk.slots.empty();
  desk.slots.clear();
  if (!s.hosts) desk.streams.clear();
}

Pipeline::State& Pipeline::state() const {
  if (state_->process != getpid()) {
    throw std::logic_error(message(kOp, "This epoch was started in process ", state_->process,
                                   " and cannot go on after a fork. Start a new one."));
  }
  return *state_;
}

void Pipeline::submit(const Seeds& seeds, std::uint64_t seed) {
  State& s = state();
  Desk& desk = *s.desk;
  if (desk.stopping)
    throw std::logic_error(message(kOp, "Expected a running pipeline, got a stopped one."));
  auto slot = std::make_shared<Desk::Slot>();
  slot->seeds = SamplerInternals::check(kOp, s.spec.sampler, seeds);
  slot->seed = seed;
  if (!s.hosts && std::ssize(s.threads) < std::min(s.max_threads, pending() + 1)) s.add_thread();
  {
    const std::scoped_lock lock(desk.mutex);
    desk.slots.push_back(std::move(slot));
  }
  desk.work.notify_one();
}

bool Pipeline::spans_hosts() const {
  return state_->hosts.has_value();
}

Traffic Pipeline::traffic() const {
  Desk& desk = *state().desk;
  const std::scoped_lock lock(desk.mutex);
  return desk.traffic;
}

void Pipeline::count_in(const TrafficMeter& meter) {
  Desk& desk = *state().desk;
  const std::scoped_lock lock(desk.mutex);
  meter.add(desk.traffic);
  desk.meter = meter;
}

std::int64_t Pipeline::pending() const {
  return std::ssize(state().desk->slots);  // Only the consumer changes it.
}

bool Pipeline::full() const {
  const State& s = state();
  const std::scoped_lock lock(s.desk->mutex);
  // Until a batch has shown how large they are, only two are made.
  const std::int64_t largest = s.desk->largest_batch;
  const std::int64_t fit = largest > 0 ? s.byte_budget / largest : 2;
  return pending() >= std::clamp<std::int64_t>(fit, 1, s.depth);
}

bool Pipeline::wait(std::chrono::nanoseconds timeout) const {
  const State& s = state();
  if (pending() == 0) return false;
  std::unique_lock lock(s.desk->mutex);
  return s.desk->finished.wait_for(lock, timeout, [&] { return s.is_ready(); });
}

Batch Pipeline::next(const Stream& stream) {
  const State& s = state();
  Desk& desk = *s.desk;
  if (pending() == 0) {
    throw std::logic_error(message(kOp, "Expected a pending batch, got none. Submit one first."));
  }
  std::unique_lock lock(desk.mutex);
  desk.finished.wait(lock, [&] { return s.is_ready(); });
  if (!desk.slots.front()->is_done) std::rethrow_exception(desk.failure);
  const Desk::Slot slot = std::move(*desk.slots.front());
  desk.slots.pop_front();
  lock.unlock();
  if (!slot.batch) std::rethrow_exception(slot.error);
  return slot.batch->finish(stream);
}

}  // namespace hopstore
