#include <algorithm>

#include "graph/build.h"
#include "kernels/cuda/csc.h"
#include "kernels/cuda/move_rows.h"
#include "table/gpu_ids.h"
#include "table/internal.h"

namespace hopstore {

GraphTables build_csc(gpu::Queue& queue, const EdgeList& list) {
  const ArrayView& src = list.src;
  const ArrayView& dst = list.dst;
  const std::int64_t limit = list.num_nodes.value_or(kMaxNodes);
  const gpu::IdSummary destinations = checked_summary(queue, "dst", dst, limit);
  const gpu::IdSummary sources =
      checked_summary(queue, "src", src, list.num_sources.value_or(limit));
  const std::int64_t nodes =
      list.num_nodes.value_or(std::max(list.num_sources ? 0 : sources.count, destinations.count));
  const std::int64_t num_sources = list.num_sources.value_or(nodes);
  const std::int64_t edges = dst.shape[0];
  const auto column = [&](std::int64_t rows, DType dtype) {
    return new_table(queue.op(), {rows}, dtype, {queue.device()});
  };

  GraphTables csc{column(nodes + 1, DType::kInt64), column(edges, id_dtype(num_sources)),
                  std::nullopt, num_sources};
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
