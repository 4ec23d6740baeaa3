// hopstore reports every failure with an exception whose message names the operation, the rule and
// the value. Beside the types below it throws std::out_of_range for an id that is out of
// range, std::invalid_argument for other bad values and std::system_error when a system call fails.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace hopstore {

/// An argument has a dtype that the operation cannot take.
class TypeError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A GPU was asked for and is absent, or CUDA reported a failure.
class GpuError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A rank died, was late or made another call, or failed in a way that has no other type.
class CommError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The call is valid, but this release or this machine cannot make it.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// More memory was wanted than the machine, the cgroup or the GPU has left.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& text) : text_(text) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  // Unlike a string, it can be copied without throwing.
};

}  // namespace hopstore
