#pragma once

#include <unistd.h>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "comm/attendance.h"
#include "comm/mesh.h"
#include "comm/post.h"
#include "hopstore/comm.h"

namespace hopstore {

struct Communicator::State {
  int rank = 0;
  int size = 1;
  Seconds timeout{600};
  pid_t owner = getpid();
  std::atomic<bool> is_open{true};

  // One thread has it from the start of an outermost step or a lone round to its end.
  std::atomic<std::thread::id> user;
  int uses = 0;

  // Steps nest, and each ends in one round. A failure ends its step on every rank at once, and with
  // it any steps that other ranks have begun inside.
  std::atomic<int> depth{0};
  std::atomic<int> failed_depth{0};  // Of a step that has ended so, until this rank has left it.
  std::exception_ptr step_failure;

  // A flag and no lock, since a signal's handler may call from within a wait.
  std::atomic<bool> is_busy{false};  // Whoever sets it may use `mesh`, `post` and `ending`.
  std::atomic<bool> should_close{false};
  comm::Mesh mesh{1};
  std::string ending;  // Why it is not open.

  // Across hosts, `post` takes the place of `mesh`.
  std::vector<int> hosts{0};
  std::optional<comm::Post> post;
  std::optional<Communicator> neighbours;  // The ranks of this host, for handing over descriptors.
  std::shared_ptr<Transport> gpus;         // Carries device memory, if the ranks have agreed on it.
  std::optional<Device> gpu;               // The one that they were asked about.
  std::mutex lanes_mutex;
  std::vector<std::shared_ptr<State>> lanes;  // One that nobody else holds is idle.
  bool is_lane = false;
  std::shared_ptr<comm::Attendance> attendance;  // A communicator and its lanes have one.
  std::atomic<std::int64_t> bytes_sent{0};
  std::atomic<std::int64_t> remote_rows{0};
  std::atomic<std::int64_t> cached_rows{0};

  ~State() { end({}); }

  /// One rank has nobody to lose in a fork.
  [[nodiscard]] bool is_inherited() const { return size > 1 && owner != getpid(); }

  /// @throws std::invalid_argument unless they are sound.
  void describe(int own_rank, int num_ranks, Seconds patience);

  /// Across hosts.
  [[nodiscard]] Transport& transport() const {
    return post.value().transport();  // NOLINT(*-unchecked-optional-access): it would throw.
  }

  /// Calls nest, and each needs a `release`.
  /// @throws CommError if another thread has it. Nothing has changed then.
  void claim(std::string_view op);
  void release() noexcept;

  void end(std::string_view reason) noexcept;
  void close_if_wanted() noexcept;

  struct Round {
    std::vector<comm::Parcel> parcels;
    std::exception_ptr failure;
  };

  /// Trades messages with all ranks, and returns them if all are data of `op` or any is a failure.
  Round trade(std::string_view op, std::span<const comm::Letter> letters);

  /// The same, but it throws a rank's failure.
  std::vector<comm::Parcel> round(std::string_view op, std::span<const comm::Letter> letters);

  [[nodiscard]] std::vector<comm::Letter> to_all(const comm::Letter& letter) const {
    return std::vector(size, letter);
  }

  /// Runs `use`, which may use the connections, and ends the communicator if it throws.
  void connected(std::string_view op, const std::function<void()>& use);
};

}  // namespace hopstore
