#include "kernels/cuda/subgraph.h"

#include "kernels/cuda/launcher.h"

namespace hopstore::gpu {

SampledEdges Subgraphs::induce(const InduceInput& in) const {
  return subgraph::induce(Launcher{queue}, in);
}

SampledEdges Subgraphs::mirror(const MirrorInput& in) const {
  return subgraph::mirror(Launcher{queue}, in);
}

SampledEdges Subgraphs::reversed(const SampledEdges& edges) const {
  return subgraph::reversed(Launcher{queue}, edges);
}

}  // namespace hopstore::gpu
