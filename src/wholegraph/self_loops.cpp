#include <algorithm>

#include "core/device.h"
#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/wholegraph.h"
#include "kernels/cuda/csc.h"
#include "kernels/cuda/ids.h"
#include "table/transfer.h"
#include "wholegraph/checks.h"

namespace hopstore::wholegraph {
namespace {

void check_arguments(std::string_view op, const CsrArrays& graph, const CsrArrays& out) {
  require_ids(op, "the row pointer", graph.row_ptr);
  require_ids(op, "the columns", graph.columns);
  require_dtype(op, "the output's row pointer", out.row_ptr.dtype, graph.row_ptr.dtype,
                graph.row_ptr.dtype);
  require_dtype(op, "the output's columns", out.columns.dtype, graph.columns.dtype,
                graph.columns.dtype);
  const std::int64_t rows = graph.row_ptr.size() - 1;
  const std::int64_t edges = graph.columns.size() + rows;
  if (rows < 0) {
    throw std::invalid_argument(message(op, "Expected a row pointer with an entry, got none."));
  }
  if (out.row_ptr.shape != graph.row_ptr.shape || out.columns.shape != Shape{edges}) {
    throw std::invalid_argument(message(op, "Expected outputs of ", rows + 1, " and ", edges,
                                        " entries, got the shapes ", describe(out.row_ptr.shape),
                                        " and ", describe(out.columns.shape), "."));
  }
  if (graph.row_ptr.dtype == DType::kInt32) require_int32(op, "edges with their loops", edges);
  if (graph.columns.dtype == DType::kInt32) require_int32(op, "rows", rows);
}

/// `offsets` is dense, int64 and on the host.
void require_rising(std::string_view op, const Array& offsets, std::int64_t edges) {
  const auto values = offsets.values<const std::int64_t>();
  auto bad = std::ranges::is_sorted_until(values);
  if (values.front() != 0) bad = values.begin();
  if (bad == values.end() && values.back() != edges) --bad;
  if (bad == values.end()) return;
  throw std::invalid_argument(message(op, "Expected a row pointer that rises from 0 to ", edges,
                                      ", got ", *bad, " at position ", bad - values.begin(), "."));
}

}  // namespace

void add_self_loops(std::string_view op, const CsrArrays& graph, const CsrArrays& out,
                    const Stream& stream) {
  check_arguments(op, graph, out);
  const Device device = device_of_call(
      op, {graph.row_ptr.device, graph.columns.device, out.row_ptr.device, out.columns.device});
  const Stream inside = gpu::with_scratch_outputs(op, stream.handle);
  // Working on dense copies also lets the outputs overlap the inputs.
  const Array offsets = copy_to(op, graph.row_ptr, device, inside, DType::kInt64);
  const Array columns = copy_to(op, graph.columns, device, inside, DType::kInt64);
  const std::int64_t rows = offsets.size() - 1;
  Array new_offsets;
  Array new_columns;
  if (device.is_gpu()) {
    gpu::Queue queue(op, device, inside);
    const gpu::IdSummary summary = gpu::summarize_ids(queue, offsets, columns.size() + 1);
    if (!summary.in_range || !summary.sorted || summary.count != columns.size() + 1 ||
        *gpu::first(queue.download(offsets.rows(0, 1), true)) != 0) {
      require_rising(op, queue.download(offsets), columns.size());
    }
    new_offsets = queue.scratch(offsets.shape);
    new_columns = queue.scratch(out.columns.shape);
    gpu::add_self_loops(queue, offsets, columns, new_offsets, new_columns);
  } else {
    require_rising(op, offsets, columns.size());
    new_offsets = hopstore::allocate(op, offsets.shape, DType::kInt64);
    new_columns = hopstore::allocate(op, out.columns.shape, DType::kInt64);
    const std::int64_t* starts = gpu::first(offsets);
    parallel_blocks(rows + 1, 1 << 12, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        gpu::first(new_offsets)[row] = starts[row] + row;
        if (row == rows) break;
        std::int64_t* to = gpu::first(new_columns) + starts[row] + row;
        *to = row;
        std::copy_n(gpu::first(columns) + starts[row], starts[row + 1] - starts[row], to + 1);
      }
    });
  }
  transfer(op, new_offsets, out.row_ptr, stream);
  transfer(op, new_columns, out.columns, stream);
}

}  // namespace hopstore::wholegraph
