// This process's use of MPI, from its start to its end.
//
// All traffic is on one duplicate of MPI's world, since only the whole world can make one. Each
// transport receives under a tag of its own, and tag 0 carries short notes between processes.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "comm/mpi_library.h"
#include "comm/ticket.h"
#include "comm/watchdog.h"

namespace hopstore::comm {

/// Where a rank of a transport receives.
struct MpiAddress {
  int process = 0;  ///< Its rank in MPI's world.
  int tag = 0;
};

struct MpiNote {
  enum class Kind : int { kCall, kAnswer, kRoster, kFarewell, kCrash };  // NOLINT(*-enum-size)

  struct Head {
    Kind kind = Kind::kCall;
    MpiAddress from = {};
    int rank = 0;  ///< The sender's, in the transport.
    int size = 0;
    Job job = {};                ///< Of a call.
    std::int64_t exchanges = 0;  ///< Of a farewell: those with the receiver that it had finished.
    int to_tag = 0;
    int body_size = 0;
  };

  static constexpr int kLongestBody = Communicator::kMaxSize * sizeof(MpiAddress);

  Head head;
  std::string body = {};
};

/// What the world needs of a transport to say its farewell.
struct MpiLine {
  MpiAddress own;
  int rank = 0;
  std::vector<std::atomic<std::int64_t>> exchanges;  ///< Those finished with each rank.
  std::vector<MpiAddress> ranks = {};                ///< Only the world writes these two.
  std::vector<MpiNote> notes = {};
};

struct MpiRequest {
  MpiHandle handle = 0;
  std::shared_ptr<void> owner = nullptr;  ///< Of its memory.
  bool is_receive = false;
};

/// Thread-safe. Calls throw a `CommError` if MPI reports a failure or has ended.
class MpiWorld {
 public:
  /// The first call is collective over MPI's world, and starts MPI unless the program has.
  [[nodiscard]] static MpiWorld& open(std::string_view op, const Launch& launch, Seconds timeout);

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_thread_safe() const { return thread_level_ == Mpi::kThreadMultiple; }

  [[nodiscard]] std::shared_ptr<MpiLine> open_line(int rank, int size);
  void set_ranks(MpiLine& line, std::vector<MpiAddress> ranks);

  /// Tells its ranks, the first time.
  void close_line(const MpiLine& line, std::string_view failure) noexcept;

  void post(std::string_view op, MpiAddress to, MpiNote note);

  /// The notes that have come for a line, and the calls for a job, each only once.
  [[nodiscard]] std::vector<MpiNote> take_notes(std::string_view op, MpiLine& line);
  [[nodiscard]] std::vector<MpiNote> take_calls(const Job& job);

  /// Starts a send or a receive, of less than 2 GiB, and fills in its handle.
  void start(std::string_view op, MpiRequest& request, std::span<std::byte> bytes, int process,
             int tag);
  [[nodiscard]] bool is_done(std::string_view op, MpiRequest& request);

  /// Keeps its memory for as long as MPI may touch it. Then the end of MPI waits for the other
  /// processes no longer than the timeout.
  void abandon(MpiRequest request) noexcept;

 private:
  MpiWorld(std::string_view op, const Launch& launch, Seconds timeout);
  void duplicate(std::string_view op, Seconds timeout);

  // These need the lock.
  void require_running(std::string_view op) const;
  [[nodiscard]] bool test(std::string_view op, MpiHandle& request) const;
  void listen(std::string_view op);
  void pump(std::string_view op);
  void deliver(MpiNote note);
  void send_note(std::string_view op, MpiAddress to, MpiNote note);
  void send_farewells(const MpiLine& line, std::string_view failure) noexcept;

  void at_exit(int status) noexcept;
  void at_finalize() noexcept;
  void leave(int status) noexcept;
  void await_others();

  const Mpi mpi_;
  const pid_t process_;
  const std::thread::id opener_ = std::this_thread::get_id();
  bool has_started_mpi_ = false;
  int thread_level_ = 0;
  int rank_ = 0;
  int size_ = 0;
  Seconds timeout_;
  std::optional<int> exit_status_;
  std::optional<Watchdog> ending_;

  std::mutex mutex_;
  MpiHandle comm_ = 0;
  std::optional<MpiHandle> duplication_;
  bool is_open_ = false;
  bool has_ended_ = false;
  bool has_failed_ = false;
  std::optional<int> crashed_;  // A process that has exited with an error.
  int last_tag_ = 0;
  std::map<int, std::shared_ptr<MpiLine>> lines_;
  std::set<int> acquaintances_;
  std::list<MpiNote> calls_;
  std::list<MpiRequest> unfinished_;
  MpiHandle listening_ = 0;
  std::array<char, sizeof(MpiNote::Head) + MpiNote::kLongestBody> arriving_{};
};

}  // namespace hopstore::comm
