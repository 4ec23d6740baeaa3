// The ranks of a job. A call that is marked collective must be made by every rank, in one order.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopstore/transport.h"

namespace hopstore {

/// HOPSTORE_TIMEOUT, or 600 seconds.
/// @throws std::invalid_argument if that is no positive number.
[[nodiscard]] Seconds default_timeout();

/// All that ranks need to find each other: on one host, or on several under mpirun or srun. Any
/// process may make it.
struct UniqueId {
  std::array<char, 128> bytes{};

  /// One that no other job has.
  [[nodiscard]] static UniqueId create();

  /// The same, but where there are GPUs and NCCL and no such launcher, it spans hosts through NCCL.
  /// Then it serves once, its maker must live until the ranks have met, and each must have made a
  /// GPU of its own current. It does not start CUDA.
  [[nodiscard]] static UniqueId for_hosts();

  /// The same one in each process of this user that passes the same `name`.
  [[nodiscard]] static UniqueId named(std::string_view name);
};

/// Tells apart the places whose processes cannot reach each other: hosts and network namespaces.
[[nodiscard]] std::string host_identity();

/// The same with HOPSTORE_HOST_ID, which divides a machine further. Ranks that have one name count
/// as one host.
[[nodiscard]] std::string host_name();

/// Whose variables a process has. `kPmi` is MPICH's mpiexec or `srun --mpi=pmi2`, and `kPmix` is
/// `srun --mpi=pmix`.
enum class Launcher : std::uint8_t { kNone, kTorchrun, kOpenMpi, kPmi, kPmix };

struct Launch {
  Launcher launcher = Launcher::kNone;
  int rank = 0;
  int size = 1;
  bool may_span_hosts = false;
  std::string job = {};  ///< Tells apart the jobs on a host.
};

/// What the launcher's variables say.
/// @throws std::invalid_argument if one is missing or no number.
[[nodiscard]] Launch find_launch();

struct EngineInfo {
  std::string name;
  std::string version;
  std::string path;
  std::string absence = {};  ///< Why it cannot be used, or nothing.
};

/// The libraries of MPI and NCCL that this process would use. It loads them, and starts neither.
[[nodiscard]] std::vector<EngineInfo> find_engines();

/// What a rank has moved between hosts.
struct Traffic {
  std::int64_t bytes_sent = 0;
  std::int64_t remote_rows = 0;  ///< Rows of other hosts that its gathers wanted.
  std::int64_t cached_rows = 0;  ///< Those of them that a cache on its host had.
};

/// Has every wait for another rank call `check` about ten times a second. What it throws ends the
/// wait, and the communicator.
void set_interrupt_check(void (*check)());

/// Processes on one host or several. A `Communicator` is a handle: copies share the connections.
///
/// No call waits longer than the timeout. If a rank dies, is late, or makes another call, the
/// others throw a `CommError` that names it, and so does every later collective call. It cannot be
/// used in a forked child. `op` names the call, for errors and to notice ranks that are out of
/// step. One thread at a time may be in a call or a step, and another gets a `CommError` that
/// leaves the first undisturbed.
///
/// Across hosts, the timeout of a rank that has stopped its pipeline does not run while it serves
/// the batches of ranks that have not.
class Communicator {
 public:
  static constexpr int kMaxSize = 1024;

  /// One rank.
  Communicator();

  /// Collective. Waits for the others that have `id`. Under mpirun on several hosts they may be any
  /// of its processes in any order, but all of those must make their first communicator together.
  Communicator(const UniqueId& id, int rank, int size, Seconds timeout = default_timeout());

  /// Collective. The ranks of mpirun, srun or torchrun, or one rank without any. Only on several
  /// hosts does it use MPI, which it starts, and ends at exit, unless the program has started it.
  /// @throws Unsupported for torchrun on several hosts.
  [[nodiscard]] static Communicator launched(Seconds timeout = default_timeout());

  /// Collective. For ranks that are known to be on one host: it uses no engine under any launcher.
  [[nodiscard]] static Communicator on_this_host(const UniqueId& id, int rank, int size,
                                                 Seconds timeout = default_timeout());

  /// Collective. The ranks of `transport`, which it keeps only if they are on several hosts.
  [[nodiscard]] static Communicator over(std::shared_ptr<Transport> transport,
                                         Seconds timeout = default_timeout());

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] Seconds timeout() const;

  /// Each rank's host. They are numbered in the order of their first ranks.
  [[nodiscard]] const std::vector<int>& hosts() const;
  [[nodiscard]] int num_hosts() const;

  /// What connects the hosts, or "" if there is one.
  [[nodiscard]] std::string engine() const;

  /// So far, apart from its loaders.
  [[nodiscard]] Traffic traffic() const;

  /// False once it is closed or has thrown a `CommError` of its own, and in a forked child.
  [[nodiscard]] bool is_open() const;

  /// Collective. Writes to shared host memory before it are seen by all ranks after it.
  void barrier(std::string_view op = "barrier") const;

  /// Collective. Each rank's bytes, in rank order.
  [[nodiscard]] std::vector<std::string> all_gather(std::string_view bytes,
                                                    std::string_view op = "all_gather") const;

  /// Collective. Sends `parts[r]` to rank `r`, and returns what each sent to this one.
  [[nodiscard]] std::vector<std::string> all_to_all(const std::vector<std::string_view>& parts,
                                                    std::string_view op = "all_to_all") const;

  /// Collective. The ranks that pass this `color`, ordered by `key` and then by rank. A rank that
  /// passes a negative one takes part, and gets none.
  [[nodiscard]] std::optional<Communicator> split(int color, int key = 0) const;

  /// Collective. `what` names the arguments that `value` spells out.
  /// @throws std::invalid_argument on every rank, unless all pass the same `value`.
  void require_same(std::string_view op, std::string_view what, std::string_view value) const;

  /// Collective. Runs `step`, and then a barrier. If it throws on any rank, all throw: the others
  /// get an exception of the same type that names the rank and the cause, or a `CommError` if the
  /// type is none of this library's. They stay in step. `step` may make collective calls, and the
  /// one that is waiting gets the exception. Catching it within `step` does not save the step.
  void together(std::string_view op, const std::function<void()>& step) const;

  /// The parts of `together`, for a step that is no function. `end_step` takes what the step threw,
  /// if anything, and leaves it to the caller to rethrow that.
  void begin_step(std::string_view op = "together") const;
  void end_step(std::string_view op, const std::exception_ptr& failure = nullptr) const;

  /// Leaves without waiting, as dropping the last copy does. Tables that are sharded on one host
  /// stay usable, and those across hosts hold a copy.
  void close() const noexcept;

  bool operator==(const Communicator&) const = default;

 private:
  friend struct CommInternals;
  friend struct HostsInternals;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace hopstore
