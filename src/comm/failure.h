// Carries an exception from one rank to the others.
#pragma once

#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "comm/link.h"

namespace hopstore::comm {

struct Failure {
  std::exception_ptr error;  ///< Names the rank. Of the same type, or else a CommError.
  int depth = 0;             ///< Of the step that threw.
};

[[nodiscard]] std::string pack_failure(const std::exception_ptr& failure, int depth);

/// Among each rank's parcel, the first failure of the least depth, if there is one.
[[nodiscard]] std::optional<Failure> outermost_failure(std::string_view op,
                                                       std::span<const Parcel> parcels);

}  // namespace hopstore::comm
