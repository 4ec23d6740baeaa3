// `Table::aggregate`, for segments that are checked. Each fills a dense `out` of `aggregate_dtype`.
#pragma once

#include <string_view>

#include "hopstore/table.h"
#include "kernels/aggregate.h"
#include "memory/gpu_queue.h"

namespace hopstore {

/// With all arrays on the host. The table may be anywhere. Across hosts it is collective.
void aggregate_checked(std::string_view op, const Table& table, const Segments& segments,
                       const ArrayView& out, const Stream& stream);

/// Queues the same with all arrays on a GPU that can read the table. There are `num_ids`.
void aggregate_checked(const gpu::Queue& queue, const Table& table, const Segments& segments,
                       std::int64_t num_ids, const ArrayView& out);

/// The part of the first that is for a table across hosts.
void aggregate_remote(std::string_view op, const Table& table, const Segments& segments,
                      const ArrayView& out, const Stream& stream);

}  // namespace hopstore
