// Carries an exception from one rank to the others.
#pragma once

#include <exception>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "comm/link.h"

namespace hopstore::comm {

/// One whose text is whole already, and so gets no description of its code.
class RelayedSystemError : public std::system_error {
 public:
  RelayedSystemError(int code, const std::string& text)
      : std::system_error(code, std::generic_category()), text_(text) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;
};

struct Failure {
  std::exception_ptr error;  ///< Names the rank. Of the same type, or else a CommError.
  int depth = 0;             ///< Of the step that threw.
};

[[nodiscard]] std::string pack_failure(const std::exception_ptr& failure, int depth);

/// Among each rank's parcel, the first failure of the least depth, if there is one.
[[nodiscard]] std::optional<Failure> outermost_failure(std::string_view op,
                                                       std::span<const Parcel> parcels);

}  // namespace hopstore::comm
