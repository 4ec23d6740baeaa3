// Builds a ring, and takes one epoch of batches from the background pipeline.
#include <hopstore/hopstore.h>

#include <cstdint>
#include <exception>
#include <iostream>
#include <vector>

namespace hs = hopstore;

namespace {

constexpr std::int64_t kNodes = 1000;
constexpr std::int64_t kBatchSize = 250;

int run() {
  std::vector<std::int64_t> src;
  std::vector<std::int64_t> dst;
  std::vector<float> features;
  for (std::int64_t node = 0; node < kNodes; ++node) {
    for (std::int64_t step = 1; step <= 8; ++step) {
      src.push_back((node + step) % kNodes);
      dst.push_back(node);
    }
    features.insert(features.end(), {static_cast<float>(node), 1});
  }
  const hs::Graph graph = hs::Graph::from_edges(src, dst);
  const hs::Table x = hs::Table::copy_of({features.data(), hs::DType::kFloat32, {kNodes, 2}});

  const std::uint64_t seed = 42;
  const std::uint64_t epoch = 0;
  const hs::Array order = hs::epoch_order(kNodes, seed, epoch);
  hs::Pipeline pipeline({.sampler = hs::Sampler(graph, {3, 2}), .node_tables = {{x}}});
  std::int64_t next = 0;
  while (next < kNodes || pipeline.pending() > 0) {
    for (; next < kNodes && !pipeline.full(); next += kBatchSize) {
      pipeline.submit({order.rows(next, next + kBatchSize)},
                      hs::batch_seed(seed, epoch, next / kBatchSize));
    }
    const hs::Batch batch = pipeline.next();
    const auto nodes = batch.sample.nodes[0].ids.values<const std::int64_t>();
    const auto rows = batch.node_rows[0].values<const float>();
    std::cout << nodes.size() << " nodes, " << batch.sample.edges[0].ids.size() << " edges\n";
    if (rows[0] != static_cast<float>(nodes[0])) return 1;
  }
  return 0;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
