#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopstore/comm.h"
#include "hopstore/sampler.h"
#include "memory/gpu_queue.h"
#include "sample/start.h"

namespace hopstore {

/// Returns `type`, which is one of a `kind`: "node" or "edge".
/// @throws std::invalid_argument unless it is below `count`.
std::size_t checked_type(std::string_view op, std::string_view kind, std::size_t type,
                         std::size_t count);

/// Calls `visit(array, is_edge_ids)` for each of a sample's arrays that lie on its device.
template <typename AnySample, typename Visit>
void for_each_array(AnySample& sample, const Visit& visit) {
  for (auto& nodes : sample.nodes) {
    visit(nodes.ids, false);
    if (nodes.batch) visit(*nodes.batch, false);
  }
  for (auto& edges : sample.edges) {
    visit(edges.ends, false);
    visit(edges.ids, true);
  }
}

/// The steps of making a `Sampler` and of its `sample`.
struct SamplerInternals {
  /// The constructor, with errors that name `op`.
  [[nodiscard]] static Sampler make(std::string_view op, std::vector<std::int64_t> num_nodes,
                                    std::vector<EdgeType> edge_types, const SamplerOptions& options,
                                    const Stream& stream);

  /// @throws std::invalid_argument if the ids are on a GPU.
  [[nodiscard]] static CheckedSeeds check(std::string_view op, const Sampler& sampler,
                                          const Seeds& seeds);

  /// The graphs must be in host memory.
  [[nodiscard]] static TypedSample on_cpu(const Sampler& sampler, const Seeds& seeds,
                                          std::uint64_t seed, const Stream& stream);

  /// On the queue's GPU, which can read the graphs, with the result there wherever the seeds are.
  [[nodiscard]] static TypedSample on_gpu(gpu::Queue& queue, const Sampler& sampler,
                                          const Seeds& seeds, std::uint64_t seed);

  /// Those of a batch that has none.
  [[nodiscard]] static CheckedSeeds no_seeds(const Sampler& sampler);

  /// The communicator of a graph that is sharded across hosts, if there is one.
  [[nodiscard]] static const std::optional<Communicator>& hosts_of(const Sampler& sampler);

  /// Spells out all that decides which exchanges a sample takes, and so must agree between ranks.
  [[nodiscard]] static const std::string& exchanges_of(const Sampler& sampler);

  /// Whether a sample has a hop, and its edges are those that the hops took, by destination.
  [[nodiscard]] static bool keeps_hops(const Sampler& sampler);

  /// Whether the edge ids of a type may be -1, after `mirrors`.
  [[nodiscard]] static bool loses_edge_ids(const Sampler& sampler, std::size_t edge_type);
};

}  // namespace hopstore
