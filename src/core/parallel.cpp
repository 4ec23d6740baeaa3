#include "core/parallel.h"

#include <pthread.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "core/machine.h"
#include "core/message.h"
#include "hopstore/threads.h"

namespace hopstore {
namespace {

constexpr int kMaxThreads = 1024;

// The passes of one sample follow each other within microseconds, and waking a thread takes tens.
constexpr auto kSpinTime = std::chrono::microseconds(200);

thread_local bool serial = false;
thread_local const std::atomic<bool>* cancel_flag = nullptr;
std::atomic<int> thread_count{0};  // 0 until it is set or first asked for.

/// Polls `done` for a short while, giving way to other threads, and returns its last answer.
template <typename Done>
bool spin_until(const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

/// Numbered tasks that several threads claim one by one.
class Job {
 public:
  Job(std::int64_t count, const std::function<void(std::int64_t)>& task)
      : count_(count), task_(task), failed_at_(count) {}

  /// Runs the next task, and returns false if there was none.
  bool run_one() noexcept {
    const std::int64_t index = next_.fetch_add(1);
    if (index >= count_) return false;
    try {
      task_(index);
    } catch (...) {
      fail(index);
    }
    return true;
  }

  void run_all() noexcept {
    while (run_one()) {
    }
  }

  /// Keeps the exception being handled if no earlier task has failed, and starts no more tasks.
  void fail(std::int64_t index) noexcept {
    const std::scoped_lock lock(mutex_);
    if (index < failed_at_) {
      error_ = std::current_exception();
      failed_at_ = index;
    }
    next_ = count_;
  }

  [[nodiscard]] bool failed() const { return failed_at_ < count_; }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  int seats = 0;                // Pool threads that may still join. The pool's mutex guards it.
  std::atomic<int> helpers{0};  // Pool threads that are inside.

 private:
  std::int64_t count_;
  const std::function<void(std::int64_t)>& task_;
  std::atomic<std::int64_t> next_{0};
  std::atomic<std::int64_t> failed_at_;
  std::mutex mutex_;
  std::exception_ptr error_;
};

class Pool {
 public:
  /// Offers `job` to `seats` threads while the caller runs `lead`, which must not throw, and
  /// returns once they have all left it.
  template <typename Lead>
  void run(Job& job, int seats, const Lead& lead) {
    {
      const std::scoped_lock lock(mutex_);
      for (; threads_ < seats; ++threads_) start_thread("hopstore", [this] { serve(); }).detach();
      job.seats = seats;
      open_.push_back(&job);
      has_open_ = true;
    }
    for (int i = 0; i < seats; ++i) wake_.notify_one();
    {
      const SerialScope scope;
      lead();
    }
    std::unique_lock lock(mutex_);
    close(job);
    lock.unlock();
    const auto empty = [&] { return job.helpers == 0; };
    if (spin_until(empty)) return;
    lock.lock();
    left_.wait(lock, empty);
  }

 private:
  void close(Job& job) {
    std::erase(open_, &job);
    has_open_ = !open_.empty();
  }

  [[noreturn]] void serve() {
    serial = true;
    while (true) {
      spin_until([&] { return has_open_.load(); });
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return !open_.empty(); });
      Job& job = *open_.front();
      ++job.helpers;
      if (--job.seats == 0) close(job);
      lock.unlock();
      job.run_all();
      lock.lock();
      close(job);
      --job.helpers;  // From here on the job may be gone.
      left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable left_;
  std::vector<Job*> open_;
  std::atomic<bool> has_open_{false};
  int threads_ = 0;
};

/// The pool is never destroyed, so that exit need not wait for it. A forked child has none of its
/// threads and may find its mutex locked, so it builds a new one over it.
Pool& pool() {
  static Pool* const instance = [] {
    auto* first = new Pool;
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) Pool; });
    return first;
  }();
  return *instance;
}

void throw_if_cancelled() {
  if (cancel_flag != nullptr && *cancel_flag) throw std::runtime_error("The work was cancelled.");
}

int seats_for(std::int64_t count) {
  return static_cast<int>(std::min<std::int64_t>(count, parallel_width())) - 1;
}

int ranks_on_this_host() {
  for (const char* variable :
       {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    if (const char* text = std::getenv(variable)) {
      int ranks = 0;
      std::from_chars(text, text + std::strlen(text), ranks);
      if (ranks > 0) return ranks;
    }
  }
  return 1;
}

}  // namespace

int num_threads() {
  if (int unset = 0; thread_count == unset) {
    thread_count.compare_exchange_strong(
        unset, std::clamp(usable_cores() / ranks_on_this_host(), 1, kMaxThreads));
  }
  return thread_count;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    throw std::invalid_argument(
        message("set_num_threads", "Expected 1 to ", kMaxThreads, " threads, got ", count, "."));
  }
  thread_count = count;
}

int parallel_width() {
  return serial ? 1 : num_threads();
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  const int seats = seats_for(count);
  if (seats <= 0) {
    for (std::int64_t index = 0; index < count; ++index) {
      throw_if_cancelled();
      task(index);
    }
    return;
  }
  Job job(count, task);
  pool().run(job, seats, [&] { job.run_all(); });
  job.rethrow();
}

void parallel_ordered(std::int64_t count, const std::function<void(std::int64_t)>& produce,
                      const std::function<void()>& start,
                      const std::function<void(std::int64_t)>& consume) {
  const int seats = seats_for(count);
  if (seats <= 0) {
    start();
    for (std::int64_t index = 0; index < count; ++index) {
      throw_if_cancelled();
      produce(index);
      consume(index);
    }
    return;
  }
  std::vector<std::atomic<bool>> ready(count);
  const std::function<void(std::int64_t)> task = [&](std::int64_t index) {
    produce(index);
    ready[index].store(true, std::memory_order_release);
  };
  Job job(count, task);
  pool().run(job, seats, [&] {
    std::int64_t index = 0;
    try {
      start();
      while (index < count && !job.failed()) {
        if (ready[index].load(std::memory_order_acquire)) {
          consume(index);
          ++index;
        } else if (!job.run_one()) {
          std::this_thread::yield();
        }
      }
    } catch (...) {
      job.fail(index);
    }
  });
  job.rethrow();
}

SerialScope::SerialScope(const std::atomic<bool>* cancel)
    : was_serial_(serial), outer_cancel_(cancel_flag) {
  serial = true;
  cancel_flag = cancel;
}

SerialScope::~SerialScope() {
  serial = was_serial_;
  cancel_flag = outer_cancel_;
}

std::thread start_thread(const char* name, std::function<void()> body) {
  return std::thread([name, body = std::move(body)] {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace hopstore
