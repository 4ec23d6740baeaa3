#include "sample/lists.h"

#include "graph/spread.h"
#include "sample/asking.h"
#include "sample/cpu_sampler.h"

namespace hopstore {

Lists::Lists(const Graph& graph, std::span<const std::int64_t> nodes) {
  if (!spans_hosts(graph)) {
    here_.emplace(graph);
    return;
  }
  const Answers answers = Answers::lists(graph, nodes);
  require_room_for_hop(answers.num_edges());
  nodes_.assign(nodes.begin(), nodes.end());
  offsets_ = answers.offsets();
  sources_.resize(answers.num_edges());
  positions_.resize(answers.num_edges());
  std::vector<std::int64_t> unused(answers.num_edges());
  answers.write({sources_.data(), unused.data(), positions_.data()}, 0);
}

}  // namespace hopstore
