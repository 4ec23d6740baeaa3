#pragma once

#include <cstdint>
#include <optional>

#include "hopstore/graph.h"
#include "memory/gpu_queue.h"
#include "table/ids.h"

namespace hopstore {

/// Keeps `num_nodes + 1` and the size of `indptr` from overflowing.
inline constexpr std::int64_t kMaxNodes = std::int64_t{1} << 56;

/// The dtype in which a graph stores ids below `count`.
[[nodiscard]] constexpr DType id_dtype(std::int64_t count) {
  return count <= std::int64_t{1} << 32 ? DType::kUInt32 : DType::kInt64;
}

struct BuildOptions {
  DType index_dtype = DType::kInt64;    ///< Of `indices`.
  DType edge_id_dtype = DType::kInt64;  ///< Of `edge_ids`.
  std::optional<std::int64_t> num_sources = std::nullopt;
};

/// Sorts edges by destination, stably and in parallel. The readers are of one length.
/// @throws std::out_of_range if an id is not below `num_nodes`.
[[nodiscard]] GraphTables build_csc(const IdReader& src, const IdReader& dst,
                                    std::int64_t num_nodes, const BuildOptions& options);

/// The same on the GPU that the edges are on, with the narrowest dtypes. It ignores weights and
/// times.
[[nodiscard]] GraphTables build_csc(gpu::Queue& queue, const EdgeList& list);

/// Checks that `ids` are below `limit`, and stores them in shared memory as `dtype`.
[[nodiscard]] Table store_ids(std::string_view op, const IdReader& ids, std::int64_t limit,
                              DType dtype);

}  // namespace hopstore
