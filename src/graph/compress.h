#pragma once

#include <string_view>

#include "hopstore/graph.h"
#include "table/ids.h"

namespace hopstore {

/// Sorts the pairs (`major[i]`, `minor[i]`), stably and in parallel, into int64 tables in shared
/// memory: `indptr` ends with the largest major id, `indices` are the minor ids, and `edge_ids` is
/// each pair's `i`.
/// @throws std::invalid_argument unless the readers are of one length.
/// @throws std::out_of_range if an id is negative.
[[nodiscard]] GraphTables compress_pairs(std::string_view op, const IdReader& major,
                                         const IdReader& minor);

}  // namespace hopstore
