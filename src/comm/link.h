#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "comm/socket.h"
#include "hopstore/array.h"

namespace hopstore::comm {

enum class Kind : std::uint8_t {
  kData,
  kFailure,   ///< In place of any call's data: the sender's step threw.
  kFarewell,  ///< The last on a link. Its bytes say why, unless the sender just closed it.
};

/// A message to send. It borrows its contents.
struct Letter {
  Kind kind = Kind::kData;
  std::string_view op = {};
  std::string_view bytes = {};
  int fd = -1;
  const Array* block = nullptr;  ///< Between hosts it may stand for `bytes`, and is not copied.
};

/// A message that has arrived.
struct Parcel {
  Kind kind = Kind::kData;
  std::string op;
  std::string bytes;
  Descriptor fd;
  Array block = {};  ///< Stands for `bytes`, if the data that this rank sent were blocks.
};

/// Messages to and from one other rank. Nothing here waits. `op` names the caller in errors.
class Link {
 public:
  Link() = default;
  explicit Link(Socket socket) : socket_(std::move(socket)) {}

  [[nodiscard]] const Socket& socket() const { return socket_; }

  /// Makes `letter` the one to send. It must live while `is_sending()`, or `push` is called no
  /// more.
  void post(const Letter& letter);

  /// Sends what the socket takes.
  void push(std::string_view op);

  [[nodiscard]] bool is_sending() const { return sent_ < head_.size() + body_.size(); }

  /// The next message, once all of it is here.
  [[nodiscard]] std::optional<Parcel> pull(std::string_view op);

  /// Whether a `push` or `pull` has found that the other side is closed.
  [[nodiscard]] bool is_cut() const { return is_cut_; }

 private:
  struct Header {
    std::uint64_t kind;
    std::uint64_t op_size;
    std::uint64_t size;
  };

  /// Fills `part`, which starts `at` bytes into the message, and returns whether it is whole.
  bool fill(std::string_view op, std::span<char> part, std::size_t at);

  Socket socket_;
  bool is_cut_ = false;

  std::string head_;
  std::string_view body_;
  int fd_ = -1;
  std::size_t sent_ = 0;

  Header header_{};
  Parcel parcel_;
  std::size_t received_ = 0;
};

}  // namespace hopstore::comm
