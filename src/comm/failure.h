// Carries an exception from one rank to the others.
#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace hopstore::comm {

[[nodiscard]] std::string pack_failure(const std::exception_ptr& failure);

/// Throws one of the same type that also names `rank`, or a CommError if the type is unknown.
[[noreturn]] void throw_failure(std::string_view op, std::string_view packed, int rank);

}  // namespace hopstore::comm
