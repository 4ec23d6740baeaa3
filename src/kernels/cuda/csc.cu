#include "kernels/cuda/csc.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/move_rows.h"
#include "kernels/cuda/views.h"

namespace hopstore::gpu {
namespace {

/// A search for each node, so that neither hubs nor long gaps fall to one thread.
struct FindOffset {
  IdColumn dst;
  std::int64_t num_edges;
  std::int64_t* indptr;

  HOPSTORE_KERNEL void operator()(std::int64_t node) const {
    indptr[node] = first_index(num_edges, [&](std::int64_t edge) { return dst(edge) >= node; });
  }
};

template <typename Word>
struct MakePair {
  IdColumn dst;
  Word* keys;
  Word* edges;

  HOPSTORE_KERNEL void operator()(std::int64_t edge) const {
    keys[edge] = static_cast<Word>(dst(edge));
    edges[edge] = static_cast<Word>(edge);
  }
};

template <typename Word>
struct FetchSource {
  IdColumn src;
  const Word* edges;
  Word* sources;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    sources[i] = static_cast<Word>(src(static_cast<std::int64_t>(edges[i])));
  }
};

template <typename Word>
void sort_as(const Queue& queue, const ArrayView& src, const ArrayView& dst,
             const ArrayView& indptr, const ArrayView& indices, const ArrayView& edge_ids) {
  const std::int64_t count = dst.shape[0];
  const Array memory = queue.scratch({4, round_up(count, 64)}, dtype_of<Word>());
  const auto buffer = [&](int row) { return first<Word>(memory) + (row * memory.shape[1]); };
  const auto view = [&](Word* data) {
    return ArrayView(data, dtype_of<Word>(), {count}, queue.device());
  };
  Buffers<Word> keys{buffer(0), buffer(1)};
  Buffers<Word> edges{buffer(2), buffer(3)};
  for_each(queue, count, MakePair<Word>{IdColumn(dst), keys.current, edges.current});
  const auto largest = static_cast<std::uint64_t>(indptr.shape[0] - 2);
  sort_pairs(queue, keys, edges, count, std::max(1, static_cast<int>(std::bit_width(largest))));
  find_offsets(queue, view(keys.current), indptr);
  for_each(queue, count, FetchSource<Word>{IdColumn(src), edges.current, keys.spare});
  copy_array(queue, view(keys.spare), indices);
  copy_array(queue, view(edges.current), edge_ids);
}

/// An item for each node's offset and loop, and for each old edge.
struct AddSelfLoops {
  const std::int64_t* indptr;
  const std::int64_t* indices;
  std::int64_t num_nodes;
  std::int64_t* new_indptr;
  std::int64_t* new_indices;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (i <= num_nodes) new_indptr[i] = indptr[i] + i;
    if (i < num_nodes) new_indices[indptr[i] + i] = i;
    if (i >= indptr[num_nodes]) return;
    const std::int64_t node =
        first_index(num_nodes, [&](std::int64_t k) { return indptr[k + 1] > i; });
    new_indices[i + node + 1] = indices[i];
  }
};

}  // namespace

void find_offsets(const Queue& queue, const ArrayView& sorted_dst, const ArrayView& indptr) {
  for_each(queue, indptr.shape[0],
           FindOffset{IdColumn(sorted_dst), sorted_dst.shape[0], first(indptr)});
}

void sort_edges(const Queue& queue, const ArrayView& src, const ArrayView& dst,
                const ArrayView& indptr, const ArrayView& indices, const ArrayView& edge_ids) {
  if (indices.dtype == DType::kUInt32 && edge_ids.dtype == DType::kUInt32 &&
      indptr.size() <= std::int64_t{1} << 32) {
    sort_as<std::uint32_t>(queue, src, dst, indptr, indices, edge_ids);
  } else {
    sort_as<std::uint64_t>(queue, src, dst, indptr, indices, edge_ids);
  }
}

void add_self_loops(const Queue& queue, const ArrayView& indptr, const ArrayView& indices,
                    const ArrayView& new_indptr, const ArrayView& new_indices) {
  for_each(queue, std::max(indptr.size(), indices.size()),
           AddSelfLoops{first(indptr), first(indices), indptr.size() - 1, first(new_indptr),
                        first(new_indices)});
}

}  // namespace hopstore::gpu
