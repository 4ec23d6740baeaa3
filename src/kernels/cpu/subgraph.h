#pragma once

#include "kernels/subgraph.h"

namespace hopstore::cpu {

/// kernels/subgraph.h on the CPU.
struct Subgraphs {
  [[nodiscard]] static SampledEdges induce(const InduceInput& in);
  [[nodiscard]] static SampledEdges mirror(const MirrorInput& in);
  [[nodiscard]] static SampledEdges reversed(const SampledEdges& edges);
};

}  // namespace hopstore::cpu
