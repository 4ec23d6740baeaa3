#pragma once

#include <optional>
#include <string_view>

#include "hopstore/array.h"
#include "hopstore/stream.h"

namespace hopstore {

/// Copies between arrays of one shape, on the host or one GPU, with any dtypes and strides. They
/// must not overlap. Complete on return, and takes bounded memory.
void transfer(std::string_view op, const ArrayView& from, const ArrayView& to,
              const Stream& stream);

/// `array` itself if it is on the host, and else a copy there.
[[nodiscard]] Array on_host(std::string_view op, const ArrayView& array, const Stream& stream);

/// `copy_to`, with errors that name `op`, which may also convert.
[[nodiscard]] Array copy_to(std::string_view op, const ArrayView& array, Device device,
                            const Stream& stream, std::optional<DType> dtype = std::nullopt);

/// How many rows of `array` to stage at a time.
[[nodiscard]] std::int64_t rows_per_stage(const ArrayView& array);

}  // namespace hopstore
