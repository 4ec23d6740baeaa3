// Unix sockets in the abstract namespace, which need no folder and vanish with their process.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/descriptor.h"
#include "hopstore/comm.h"

namespace hopstore::comm {

/// A stream socket that never blocks. A forked child loses it at once, or the other side could not
/// tell that this process has died.
class Socket {
 public:
  /// What `send` and `receive` return when the other side has gone.
  static constexpr std::int64_t kGone = -1;

  Socket() = default;
  Socket(Socket&& other) noexcept { *this = std::move(other); }
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  /// None if the name is taken.
  [[nodiscard]] static Socket listen(std::string_view op, const std::string& name);

  /// None if nobody listens yet.
  /// @throws CommError if another user does.
  [[nodiscard]] static Socket connect(std::string_view op, const std::string& name);

  /// The next connection that this user made, or none. Those of other users are dropped.
  [[nodiscard]] Socket accept(std::string_view op) const;

  /// Sends what fits of `head` and then `body`, and returns how much. `fd`, unless it is negative,
  /// travels with the first byte.
  [[nodiscard]] std::int64_t send(std::string_view op, std::string_view head, std::string_view body,
                                  int fd) const;

  /// Takes what has arrived, and returns how much. A descriptor that came with it goes to `fd`.
  [[nodiscard]] std::int64_t receive(std::string_view op, std::span<char> into,
                                     Descriptor& fd) const;

  /// The process on the other side.
  [[nodiscard]] pid_t peer() const { return peer_; }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  /// Takes a new socket, or with a `listener` its next connection.
  Socket(std::string_view op, int listener);

  /// Looks the other side up, and returns whether it is this user's.
  bool meet_peer(std::string_view op);

  int fd_ = -1;
  pid_t owner_ = 0;
  pid_t peer_ = 0;
};

class Deadline {
 public:
  explicit Deadline(Seconds timeout) : timeout_(timeout) {}

  [[nodiscard]] Seconds timeout() const { return timeout_; }

  /// Sleeps until one of `fds` is ready, or for at most `longest`. Returns false instead if the
  /// time is up. Throws what the check of `set_interrupt_check` does.
  [[nodiscard]] bool wait(std::span<pollfd> fds, Seconds longest = Seconds(0.1)) const;

 private:
  Seconds timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace hopstore::comm
