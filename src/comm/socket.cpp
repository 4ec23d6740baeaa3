#include "comm/socket.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>
#include <set>

#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"

namespace hopstore {
namespace {

std::atomic<void (*)()> interrupt_check{nullptr};

}  // namespace

void set_interrupt_check(void (*check)()) {
  interrupt_check = check;
}

namespace comm {
namespace {

struct OpenSockets {
  std::mutex mutex;
  std::set<int> fds;
};

/// Never destroyed, since communicators may outlive static objects.
OpenSockets& open_sockets() {
  static auto* const instance = [] {
    pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                   [] {
                     for (const int fd : open_sockets().fds) close(fd);
                     open_sockets().fds.clear();
                     open_sockets().mutex.unlock();
                   });
    return new OpenSockets;
  }();
  return *instance;
}

struct Address {
  sockaddr_un value{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;

  explicit Address(const std::string& name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(value.sun_path + 1, sizeof(value.sun_path) - 1)) {}

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&value); }
};

/// Room for one descriptor beside a message.
struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

std::int64_t outcome(std::string_view op, std::string_view action, ssize_t result) {
  if (result >= 0) return result;
  if (errno == EAGAIN || errno == EINTR) return 0;
  if (errno != EPIPE && errno != ECONNRESET) throw_errno(op, action);
  return Socket::kGone;
}

}  // namespace

Socket::Socket(std::string_view op, int listener) : owner_(getpid()) {
  constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
  const std::scoped_lock lock(open_sockets().mutex);
  Descriptor made(listener < 0 ? socket(AF_UNIX, SOCK_STREAM | kFlags, 0)
                               : accept4(listener, nullptr, nullptr, kFlags));
  if (!made && listener >= 0 && (errno == EAGAIN || errno == ECONNABORTED)) return;
  if (!made) throw_errno(op, "open a socket");
  open_sockets().fds.insert(made.get());
  fd_ = made.release();
}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(owner_, other.owner_);
  std::swap(peer_, other.peer_);
  return *this;
}

Socket::~Socket() {
  if (fd_ < 0 || owner_ != getpid()) return;
  const std::scoped_lock lock(open_sockets().mutex);
  open_sockets().fds.erase(fd_);
  close(fd_);
}

Socket Socket::listen(std::string_view op, const std::string& name) {
  Socket socket(op, -1);
  const Address address(name);
  if (bind(socket.fd_, address.get(), address.size) != 0 || ::listen(socket.fd_, SOMAXCONN) != 0) {
    if (errno == EADDRINUSE) return {};
    throw_errno(op, "listen on a socket");
  }
  return socket;
}

Socket Socket::connect(std::string_view op, const std::string& name) {
  Socket socket(op, -1);
  const Address address(name);
  if (::connect(socket.fd_, address.get(), address.size) != 0) {
    if (errno == ECONNREFUSED || errno == EAGAIN) return {};
    throw_errno(op, "connect to another rank");
  }
  if (!socket.meet_peer(op)) {
    throw CommError(message(op, "Expected every rank to belong to user ", geteuid(),
                            ", got process ", socket.peer_, " of another user."));
  }
  return socket;
}

Socket Socket::accept(std::string_view op) const {
  Socket socket(op, fd_);
  return socket && socket.meet_peer(op) ? std::move(socket) : Socket();
}

bool Socket::meet_peer(std::string_view op) {
  ucred credentials{};
  socklen_t size = sizeof(credentials);
  if (getsockopt(fd_, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    throw_errno(op, "learn another rank's user");
  }
  peer_ = credentials.pid;
  return credentials.uid == geteuid();
}

std::int64_t Socket::send(std::string_view op, std::string_view head, std::string_view body,
                          int fd) const {
  std::array<iovec, 2> pieces{{{const_cast<char*>(head.data()), head.size()},
                               {const_cast<char*>(body.data()), body.size()}}};
  msghdr header{};
  header.msg_iov = pieces.data();
  header.msg_iovlen = pieces.size();
  Control control;
  if (fd >= 0) {
    header.msg_control = &control;
    header.msg_controllen = sizeof(control);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(fd));
    std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  }
  return outcome(op, "send to another rank", sendmsg(fd_, &header, MSG_NOSIGNAL));
}

std::int64_t Socket::receive(std::string_view op, std::span<char> into, Descriptor& fd) const {
  iovec piece{into.data(), into.size()};
  Control control;
  msghdr header{};
  header.msg_iov = &piece;
  header.msg_iovlen = 1;
  header.msg_control = &control;
  header.msg_controllen = sizeof(control);
  const ssize_t count = recvmsg(fd_, &header, MSG_CMSG_CLOEXEC);
  if (count <= 0) return count == 0 ? kGone : outcome(op, "receive from another rank", count);
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header); rights && rights->cmsg_type == SCM_RIGHTS) {
    fd = Descriptor(load<int>(CMSG_DATA(rights)));
  } else if ((header.msg_flags & MSG_CTRUNC) != 0) {
    errno = EMFILE;
    throw_errno(op, "receive another rank's memory");
  }
  return count;
}

bool Deadline::wait(std::span<pollfd> fds, Seconds longest) const {
  const Seconds left = timeout_ - (std::chrono::steady_clock::now() - start_);
  if (left.count() <= 0) return false;
  const auto milliseconds = static_cast<int>(std::ceil(1000 * std::min(left, longest).count()));
  if (poll(fds.data(), fds.size(), milliseconds) <= 0) {
    if (const auto check = interrupt_check.load()) check();
  }
  return true;
}

}  // namespace comm
}  // namespace hopstore
