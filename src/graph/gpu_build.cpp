#include <algorithm>

#include "graph/build.h"
#include "kernels/cuda/csc.h"
#include "kernels/cuda/move_rows.h"
#include "table/gpu_ids.h"
#include "table/internal.h"

namespace hopstore {

CscTables build_csc(gpu::Queue& queue, const ArrayView& src, const ArrayView& dst,
                    std::optional<std::int64_t> num_nodes) {
  const std::int64_t limit = num_nodes.value_or(kMaxNodes);
  const gpu::IdSummary destinations = checked_summary(queue, "dst", dst, limit);
  const gpu::IdSummary sources = checked_summary(queue, "src", src, limit);
  const std::int64_t nodes = num_nodes.value_or(std::max(sources.count, destinations.count));
  const std::int64_t edges = dst.shape[0];
  const auto column = [&](std::int64_t rows, DType dtype) {
    return new_table(queue.op(), {rows}, dtype, {queue.device()});
  };

  CscTables csc{column(nodes + 1, DType::kInt64), column(edges, id_dtype(nodes)), std::nullopt};
  if (destinations.sorted) {
    gpu::find_offsets(queue, dst, csc.indptr.whole());
    gpu::copy_array(queue, src, csc.indices.whole());
  } else {
    const Table& edge_ids = csc.edge_ids.emplace(column(edges, id_dtype(edges)));
    gpu::sort_edges(queue, src, dst, csc.indptr.whole(), csc.indices.whole(), edge_ids.whole());
  }
  queue.wait();
  gpu::trim_pool(queue.device());
  return csc;
}

}  // namespace hopstore
