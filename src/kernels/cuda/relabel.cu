// Each known node offers its position to a hash table, and each edge its own number plus a constant
// above any position. The least offer for a node is then where it first appears, whatever order the
// threads ran in, and a scan over the edges that won numbers the new nodes as the CPU does.
#include "kernels/cuda/relabel.h"

#include <algorithm>

#include "kernels/cuda/launch.h"
#include "kernels/id_map.h"

namespace hopstore::gpu {
namespace {

constexpr std::int64_t kFirstEdge = std::int64_t{1} << 60;

struct Arrays {
  IdMap map;
  const std::int64_t* known;
  Count known_size;
  std::int64_t* ids;  // From the offer on, each one's slot in the map.
  Count count;
  std::int64_t* ranks;  // [count.bound + 1]
  std::int64_t* nodes;
  std::int64_t* size;

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t slot(std::int64_t edge) const {
    return edge < count() ? ids[edge] : -1;
  }
};

struct Offer {
  Arrays a;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (i < a.known_size()) {
      const std::int64_t node = a.known[i];
      a.nodes[i] = node;
      if (node >= 0) a.map.offer(node, i);
    }
    if (i < a.count() && a.ids[i] >= 0) a.ids[i] = a.map.offer(a.ids[i], kFirstEdge + i);
  }
};

struct MarkFirst {
  Arrays a;

  HOPSTORE_KERNEL void operator()(std::int64_t edge) const {
    const std::int64_t slot = a.slot(edge);
    a.ranks[edge] = slot >= 0 && a.map.least(slot) == kFirstEdge + edge ? 1 : 0;
  }
};

struct Number {
  Arrays a;

  HOPSTORE_KERNEL void operator()(std::int64_t edge) const {
    if (edge == 0) *a.size = a.known_size() + a.ranks[a.count.bound];
    const std::int64_t slot = a.slot(edge);
    if (slot < 0) return;
    const std::int64_t least = a.map.least(slot);
    const std::int64_t position =
        least < kFirstEdge ? least : a.known_size() + a.ranks[least - kFirstEdge];
    if (least == kFirstEdge + edge) a.nodes[position] = a.map.id(slot);
    a.ids[edge] = position;
  }
};

}  // namespace

NodeList relabel(const Queue& queue, const NodeList& known, std::int64_t num_nodes,
                 std::int64_t* ids, Count count, std::int64_t* size) {
  const std::int64_t most = known.size.bound + std::min(count.bound, num_nodes);
  NodeList result{queue.scratch({most}), {most, size}};
  const ScratchMap map(queue, std::min(most, num_nodes));
  const Array ranks = queue.scratch({count.bound + 1});
  const Arrays arrays{map.view(), first(known.ids), known.size,        ids,
                      count,      first(ranks),     first(result.ids), size};
  for_each(queue, std::max(known.size.bound, count.bound), Offer{arrays});
  for_each(queue, count.bound + 1, MarkFirst{arrays});
  exclusive_sum(queue, first(ranks), first(ranks), count.bound + 1);
  for_each(queue, count.bound, Number{arrays});
  return result;
}

}  // namespace hopstore::gpu
