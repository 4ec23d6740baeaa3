#include "kernels/cpu/subgraph.h"

#include "kernels/cpu/launcher.h"

namespace hopstore::cpu {

SampledEdges Subgraphs::induce(const InduceInput& in) {
  return subgraph::induce(Launcher{"sample"}, in);
}

SampledEdges Subgraphs::mirror(const MirrorInput& in) {
  return subgraph::mirror(Launcher{"sample"}, in);
}

SampledEdges Subgraphs::reversed(const SampledEdges& edges) {
  return subgraph::reversed(Launcher{"sample"}, edges);
}

}  // namespace hopstore::cpu
