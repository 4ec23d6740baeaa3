// Turns exceptions into WholeGraph's codes. Every C function that can fail runs within a guard.
#pragma once

#include <stdexcept>
#include <string_view>
#include <system_error>

#include "capi/log.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::capi {

/// The name of a C function.
using Op = const char*;

class NotImplemented : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Errors>
bool is_any(const std::exception& error) {
  return ((dynamic_cast<const Errors*>(&error) != nullptr) || ...);
}

inline wholememory_error_code_t code_of(const std::exception& error) noexcept {
  if (is_any<std::invalid_argument, std::out_of_range>(error)) return WHOLEMEMORY_INVALID_INPUT;
  if (is_any<std::domain_error>(error)) return WHOLEMEMORY_INVALID_VALUE;
  if (is_any<std::bad_alloc, std::length_error>(error)) return WHOLEMEMORY_OUT_OF_MEMORY;
  if (is_any<std::logic_error>(error)) return WHOLEMEMORY_LOGIC_ERROR;
  if (is_any<std::system_error>(error)) return WHOLEMEMORY_SYSTEM_ERROR;
  if (is_any<GpuError>(error)) return WHOLEMEMORY_CUDA_ERROR;
  if (is_any<CommError>(error)) return WHOLEMEMORY_COMMUNICATION_ERROR;
  if (is_any<Unsupported>(error)) return WHOLEMEMORY_NOT_SUPPORTED;
  if (is_any<NotImplemented>(error)) return WHOLEMEMORY_NOT_IMPLEMENTED;
  return WHOLEMEMORY_UNKNOW_ERROR;
}

/// Logs the exception that is being handled, and returns its code.
[[gnu::noinline]] inline wholememory_error_code_t report(Op op) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    const bool names_op = text.starts_with('[') && text.substr(1).starts_with(op);
    log(LEVEL_ERROR, names_op ? nullptr : op, error.what());
    return code_of(error);
  } catch (...) {
    log(LEVEL_ERROR, op, "A callback threw an exception of an unknown type.");
    return WHOLEMEMORY_UNKNOW_ERROR;
  }
}

/// Runs `body(op)`.
template <typename Body>
wholememory_error_code_t guarded(Op op, const Body& body) noexcept {
  try {
    body(op);
    return WHOLEMEMORY_SUCCESS;
  } catch (...) {
    return report(op);
  }
}

/// The result of `body(op)`, or else a zero of its type.
template <typename Body>
auto or_zero(Op op, const Body& body) noexcept {
  decltype(body(op)) result{};
  guarded(op, [&](Op) { result = body(op); });
  return result;
}

[[noreturn, gnu::noinline]] inline void throw_null(Op op, const char* name) {
  throw std::invalid_argument(message(op, "Expected ", name, ", got NULL."));
}

/// `pointer`, which may be a function's.
/// @throws std::invalid_argument if it is null.
template <typename T>
T* given(Op op, const char* name, T* pointer) {
  if (pointer == nullptr) throw_null(op, name);
  return pointer;
}

/// Where a result goes.
template <typename T>
T& output(Op op, T* pointer) {
  return *given(op, "a place for the result", pointer);
}

/// The same for a new object, which is NULL unless the call succeeds.
template <typename T>
void clear(T** pointer) noexcept {
  if (pointer != nullptr) *pointer = nullptr;
}

}  // namespace hopstore::capi
