// A transport whose engine is Python's. The library's threads never touch Python, so they hand each
// job to a Python thread that waits for it here.
#include <condition_variable>
#include <mutex>
#include <utility>

#include "bindings.h"
#include "comm/socket.h"
#include "core/message.h"
#include "hopstore/comm.h"
#include "hopstore/error.h"

namespace hopstore::bindings {
namespace {

// The engine has the timeout itself, and then needs a moment to find the cause.
constexpr Seconds kGrace{5};

/// An exchange, or with `members` a split.
struct RelayJob {
  std::vector<std::pair<int, Array>> sends = {};
  std::vector<std::pair<int, Array>> receives = {};
  std::vector<int> members = {};
  int channel = 0;
  double timeout = 0;
};

class RelayTransport : public Transport {
 public:
  RelayTransport(std::string engine, int rank, int size)
      : engine_(std::move(engine)), rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] std::string engine() const override { return engine_; }
  [[nodiscard]] bool is_thread_safe() const override { return true; }

  void exchange(std::string_view op, std::span<const Array> sends, std::span<const Array> receives,
                Seconds timeout) override {
    run(op, {.sends = as_bytes(sends), .receives = as_bytes(receives), .timeout = timeout.count()});
  }

  [[nodiscard]] std::shared_ptr<Transport> split(std::string_view op,
                                                 const std::vector<int>& members, int channel,
                                                 Seconds timeout) override {
    return run(op, {.members = members, .channel = channel, .timeout = timeout.count()});
  }

  void close(std::string_view failure) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(is_closed_, true)) failure_ = failure;
    changed_.notify_all();
  }

  /// None once it is closed.
  std::optional<RelayJob> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || job_; });
    return is_closed_ ? std::nullopt : std::exchange(job_, std::nullopt);
  }

  void finish(std::string error, std::shared_ptr<Transport> made) {
    const std::scoped_lock lock(mutex_);
    outcome_ = {std::move(error), std::move(made)};
    changed_.notify_all();
  }

  [[nodiscard]] std::string failure() {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  static std::vector<std::pair<int, Array>> as_bytes(std::span<const Array> arrays) {
    std::vector<std::pair<int, Array>> listed;
    for (int rank = 0; rank < std::ssize(arrays); ++rank) {
      const Array& array = arrays[rank];
      if (array.data == nullptr) continue;
      listed.emplace_back(rank, Array({array.data, DType::kUInt8, {array.nbytes()}}, array.owner));
    }
    return listed;
  }

  std::shared_ptr<Transport> run(std::string_view op, RelayJob job) {
    const comm::Deadline deadline(Seconds(job.timeout) + kGrace);
    std::unique_lock lock(mutex_);
    job_ = std::move(job);
    changed_.notify_all();
    while (!changed_.wait_for(lock, Seconds(0.1), [&] { return is_closed_ || outcome_; })) {
      lock.unlock();
      if (!deadline.wait({}, Seconds(0))) {
        throw CommError(message(op, "Expected ", engine_, " to answer within the timeout of ",
                                (deadline.timeout() - kGrace).count(), " s, but it did not."));
      }
      lock.lock();
    }
    if (!outcome_) throw CommError(message(op, "Expected a running process, got one that ends."));
    auto [error, made] = std::move(*outcome_);
    outcome_.reset();
    if (!error.empty()) throw CommError(message(op, error));
    return std::move(made);
  }

  std::string engine_;
  int rank_;
  int size_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<RelayJob> job_;
  std::optional<std::pair<std::string, std::shared_ptr<Transport>>> outcome_;
  bool is_closed_ = false;
  std::string failure_;
};

/// Python's handle. Dropping the transport itself must not need the GIL.
struct Relay {
  std::shared_ptr<RelayTransport> transport;
};

}  // namespace

void bind_relay(nb::module_& module) {
  nb::class_<RelayJob>(module, "RelayJob")
      .def_ro("sends", &RelayJob::sends, nb::rv_policy::copy)
      .def_ro("receives", &RelayJob::receives, nb::rv_policy::copy)
      .def_ro("members", &RelayJob::members)
      .def_ro("channel", &RelayJob::channel)
      .def_ro("timeout", &RelayJob::timeout);

  nb::class_<Relay>(module, "Relay")
      .def(
          "__init__",
          [](Relay* self, const std::string& engine, int rank, int size) {
            new (self) Relay{std::make_shared<RelayTransport>(engine, rank, size)};
          },
          "engine"_a, "rank"_a, "size"_a)
      .def(
          "communicator",
          [](const Relay& self, double timeout) {
            return Communicator::over(self.transport, Seconds(timeout));
          },
          "timeout"_a, WithoutGil())
      .def(
          "next", [](const Relay& self) { return self.transport->next(); }, WithoutGil())
      .def(
          "finish",
          [](const Relay& self, const std::string& error, const Relay* made) {
            self.transport->finish(error, made == nullptr ? nullptr : made->transport);
          },
          "error"_a = "", "made"_a.none() = nb::none())
      .def("close", [](const Relay& self) { self.transport->close({}); })
      .def_prop_ro("failure", [](const Relay& self) {
        const std::string text = self.transport->failure();
        return nb::bytes(text.data(), text.size());
      });
}

}  // namespace hopstore::bindings
