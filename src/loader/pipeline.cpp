#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "core/machine.h"
#include "core/message.h"
#include "core/parallel.h"
#include "hopstore/loader.h"
#include "hopstore/threads.h"
#include "loader/batch.h"
#include "sample/internal.h"

namespace hopstore {
namespace {

constexpr std::string_view kOp = "loader";

// Beyond this the memory bus or the consumer is the limit, and threads only hold more batches.
constexpr int kMaxDefaultThreads = 16;

// One thread's launches and waits overlap the other's kernels.
constexpr int kGpuThreads = 2;

int default_threads(const BatchSpec& spec) {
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

struct Pipeline::State {
  struct Slot {
    CheckedSeeds seeds;
    std::uint64_t seed = 0;
    bool done = false;
    std::unique_ptr<DraftBatch> batch = nullptr;
    std::exception_ptr error = nullptr;
  };

  State(BatchSpec batch_spec, const PipelineOptions& options)
      : spec(std::move(batch_spec)),
        max_threads(options.threads > 0 ? options.threads : default_threads(spec)),
        depth(options.depth > 0 ? options.depth : max_threads + 2),
        cores(core_sets(options.cores)) {}

  void add_thread() {
    threads.reserve(max_threads);
    void* stream = spec.device.is_gpu() ? streams.emplace_back(kOp, spec.device).handle() : nullptr;
    threads.push_back(start_thread("hopstore-loader", [this, stream] { serve(stream); }));
    if (cores.empty()) return;
    const cpu_set_t& set = cores[(threads.size() - 1) % cores.size()];
    errno = pthread_setaffinity_np(threads.back().native_handle(), sizeof(set), &set);
    if (errno != 0) throw_errno(kOp, "run a thread on the given cores");
  }

  void serve(void* stream) {
    // Whole batches side by side need no hand-overs between threads.
    const SerialScope scope(&stopping);
    std::unique_lock lock(mutex);
    while (true) {
      work.wait(lock, [&] { return stopping || started < std::ssize(slots); });
      if (stopping) return;
      Slot& slot = slots[started++];  // A deque keeps references while its ends change.
      lock.unlock();
      try {
        if (spec.device.is_gpu()) gpu::bind_thread(kOp, spec.device);
        const auto& [nodes, destinations, times] = slot.seeds;
        slot.batch = DraftBatch::make(spec, {nodes, destinations, times}, slot.seed, stream);
      } catch (...) {
        slot.error = std::current_exception();
      }
      lock.lock();
      if (slot.batch) largest_batch = std::max(largest_batch, slot.batch->nbytes());
      slot.done = true;
      finished.notify_one();
    }
  }

  const BatchSpec spec;
  const std::int64_t max_threads;
  const std::int64_t depth;
  const std::vector<cpu_set_t> cores;
  const std::int64_t byte_budget = byte_budget_of(spec.device);
  const pid_t process = getpid();
  std::vector<std::thread> threads;
  std::deque<gpu::OwnStream> streams;  // They outlive the slots, whose scratch is freed on them.

  std::mutex mutex;
  std::condition_variable work;
  std::condition_variable finished;
  std::deque<Slot> slots;    // Oldest first.
  std::int64_t started = 0;  // How many of them a thread has taken.
  std::int64_t largest_batch = 0;
  std::atomic<bool> stopping{false};
};

Pipeline::Pipeline(BatchSpec spec, const PipelineOptions& options) {
  if (options.threads < 0 || options.threads > 1024 || options.depth < 0) {
    throw std::invalid_argument(message(kOp, "Expected 0 to 1024 threads and a depth of 0 or ",
                                        "more, got ", options.threads, " and ", options.depth,
                                        "."));
  }
  if (spec.device.is_gpu()) gpu::require(kOp, spec.device);
  check_spec(spec);
  state_ = std::make_unique<State>(std::move(spec), options);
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
  {
    const std::scoped_lock lock(s.mutex);
    s.stopping = true;
  }
  s.work.notify_all();
  for (std::thread& thread : s.threads) thread.join();
  s.threads.clear();
  s.slots.clear();
  s.streams.clear();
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
  if (s.stopping)
    throw std::logic_error(message(kOp, "Expected a running pipeline, got a stopped one."));
  CheckedSeeds checked = SamplerInternals::check(kOp, s.spec.sampler, seeds);
  if (std::ssize(s.threads) < std::min(s.max_threads, pending() + 1)) s.add_thread();
  {
    const std::scoped_lock lock(s.mutex);
    s.slots.push_back({std::move(checked), seed});
  }
  s.work.notify_one();
}

std::int64_t Pipeline::pending() const {
  return std::ssize(state().slots);  // Only the consumer changes it.
}

bool Pipeline::full() const {
  State& s = state();
  const std::scoped_lock lock(s.mutex);
  // Until a batch has shown how large they are, only two are made.
  const std::int64_t fit = s.largest_batch > 0 ? s.byte_budget / s.largest_batch : 2;
  return pending() >= std::clamp<std::int64_t>(fit, 1, s.depth);
}

bool Pipeline::wait(std::chrono::nanoseconds timeout) const {
  State& s = state();
  if (s.slots.empty()) return false;
  std::unique_lock lock(s.mutex);
  return s.finished.wait_for(lock, timeout, [&] { return s.slots.front().done; });
}

Batch Pipeline::next(const Stream& stream) {
  State& s = state();
  if (s.slots.empty()) {
    throw std::logic_error(message(kOp, "Expected a pending batch, got none. Submit one first."));
  }
  std::unique_lock lock(s.mutex);
  s.finished.wait(lock, [&] { return s.slots.front().done; });
  State::Slot slot = std::move(s.slots.front());
  s.slots.pop_front();
  --s.started;
  lock.unlock();
  if (!slot.batch) std::rethrow_exception(slot.error);
  return slot.batch->finish(stream);
}

}  // namespace hopstore
