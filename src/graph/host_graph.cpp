#include "graph/host_graph.h"

#include <vector>

#include "core/parallel.h"

namespace hopstore {

void HostGraph::for_each_run(const std::function<void(std::int64_t, std::int64_t)>& visit) const {
  constexpr std::int64_t kRun = 1 << 16;
  std::vector<std::int64_t> starts{0};
  for (std::int64_t node = 0, work = 0; node < num_nodes(); ++node) {
    work += 1 + edges_of(node).degree;
    if (work < kRun && node + 1 < num_nodes()) continue;
    starts.push_back(node + 1);
    work = 0;
  }
  parallel_for(std::ssize(starts) - 1, [&](std::int64_t i) { visit(starts[i], starts[i + 1]); });
}

}  // namespace hopstore
