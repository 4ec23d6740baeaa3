#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace hopstore {

/// Owns a file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;

  /// Takes what a system call returned, and leaves errno alone. Tables and ranks each hold one, and
  /// the usual soft limit of 1,024 is only 340 graphs. So before half of it is used, it is raised
  /// toward the hard limit.
  explicit Descriptor(int fd);

  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] static Descriptor duplicate(std::string_view op, int fd);

  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

[[nodiscard]] std::int64_t file_size(std::string_view op, int fd);

}  // namespace hopstore
