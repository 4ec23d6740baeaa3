#pragma once

#include "kernels/subgraph.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// kernels/subgraph.h on a GPU. The results are the queue's `output`, and their sizes are waited
/// for.
struct Subgraphs {
  Queue& queue;

  [[nodiscard]] SampledEdges induce(const InduceInput& in) const;
  [[nodiscard]] SampledEdges mirror(const MirrorInput& in) const;
  [[nodiscard]] SampledEdges reversed(const SampledEdges& edges) const;
};

}  // namespace hopstore::gpu
