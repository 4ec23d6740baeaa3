// What the layers above use of sharding, with errors that name `op`.
#pragma once

#include <string_view>

#include "hopstore/sharding.h"

namespace hopstore {

/// [ranks + 1] The first row of each rank, and the end.
/// @throws std::domain_error unless the partition has an entry per rank, and they sum to `rows`.
[[nodiscard]] std::vector<std::int64_t> partition_offsets(std::string_view op,
                                                          const std::optional<Partition>& partition,
                                                          std::int64_t rows, int ranks);

// These are collective, and for use inside `Communicator::together`, which fails all ranks alike.

/// Zeros that the ranks of this host share, with rows of the shape that `shape`'s have. Rank `r`
/// brings those from `offsets[r]` on. There must be one.
[[nodiscard]] Table zeros_on_host(std::string_view op, const Communicator& comm,
                                  const std::vector<std::int64_t>& offsets, Shape shape,
                                  DType dtype, Placement where, const Stream& stream);

[[nodiscard]] Table zeros_on_ranks(std::string_view op, const Communicator& comm,
                                   const Shape& shape, DType dtype, const ShardOptions& options,
                                   const Stream& stream);

/// Other ranks see the rows after the next barrier, as they do those of `copy_to_ranks`. Errors
/// call them `name`, if the caller has several arrays.
[[nodiscard]] Table join_on_ranks(std::string_view op, const Communicator& comm,
                                  const ArrayView& rows, Placement where, const Stream& stream,
                                  std::string_view name = {});

[[nodiscard]] Table copy_to_ranks(std::string_view op, const Communicator& comm, const Table& table,
                                  const ShardOptions& options, const Stream& stream);

/// Maps on every rank the 1-D table in shared host memory that rank 0 passes, if it does.
[[nodiscard]] std::optional<Table> share_column(std::string_view op, const Communicator& comm,
                                                const std::optional<Table>& column);

}  // namespace hopstore
