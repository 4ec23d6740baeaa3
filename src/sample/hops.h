// The hop driver. It works on node types and edge types; a homogeneous graph has one of each.
#pragma once

#include <cstdint>
#include <vector>

#include "memory/gpu_queue.h"
#include "sample/types.h"

namespace hopstore {

/// All that a sample depends on. Its arrays are where the backend reads them.
struct HopPlan {
  std::vector<NodeTypeInput> node_types;
  std::vector<EdgeTypeInput> edge_types;
  const SamplerOptions& options;  ///< Those for seeds and links are not looked at.
  std::uint64_t seed = 0;
  Trees trees = {};
};

[[nodiscard]] TypedSample sample_hops(const HopPlan& plan);

/// The same on a GPU, where a negative seed has no edges. The graphs are `gpu_view`s, and the
/// result is the queue's `output`.
[[nodiscard]] TypedSample sample_hops(gpu::Queue& queue, const HopPlan& plan);

/// Applies `induced` and `mirrors` to a sample of the plan whose seeds were all nodes.
void reshape(TypedSample& sample, const HopPlan& plan);
void reshape(gpu::Queue& queue, TypedSample& sample, const HopPlan& plan);

}  // namespace hopstore
