#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cuda/hop.h"
#include "kernels/cuda/relabel.h"
#include "memory/gpu_queue.h"
#include "sample/types.h"

namespace hopstore {

/// A batch that grows on a GPU, with the calls of `CpuSampler`.
///
/// Sizes stay on the GPU, and the host works with their bounds. It waits for a size only where the
/// bound would waste too much, and for all of them in `finish`, to size the outputs.
class GpuSampler {
 public:
  GpuSampler(gpu::Queue& queue, std::vector<NodeTypeInput> node_types, std::size_t num_edge_types,
             std::size_t num_hops);

  void plant_trees();
  void expand(const HopStep& step);
  void advance();
  [[nodiscard]] TypedSample finish(const std::int64_t* labels) &&;

 private:
  struct Nodes {
    std::int64_t num_keys = 0;  // How many distinct ones there may be.
    gpu::NodeList found;
    std::vector<gpu::Count> ends = {{}};  // 0, and the list's size after the seeds and each hop.
  };

  struct HopEdges {
    Array arrays;  // [3, count.bound]
    gpu::Count count;
  };

  template <typename Picker>
  void expand_with(const HopStep& step, const Picker& picker);

  [[nodiscard]] std::int64_t* new_counter() { return gpu::first(report_) + used_++; }

  gpu::Queue& queue_;
  Array report_;  // A `Damage`, and then the counters, so that one copy fetches them all.
  std::int64_t used_;
  bool is_disjoint_ = false;
  gpu::Keys keys_;
  std::vector<Nodes> nodes_;
  std::vector<std::vector<HopEdges>> edges_;
};

}  // namespace hopstore
