// Each kernel once, on little data, for compute-sanitizer: --gtest_filter='Small*'.
#include "fixture.h"

namespace hopstore::test {
namespace {

using Small = GpuTest;

TEST_F(Small, MovesRows) {
  struct Case {
    DType from;
    DType to;
    std::int64_t width;
  };
  const Ids ids{4, 0, 4, 8, 1};
  for (const Case& c : {Case{DType::kUInt8, DType::kUInt8, 400},
                        {DType::kUInt8, DType::kUInt8, 8},
                        {DType::kUInt8, DType::kUInt8, 4},
                        {DType::kUInt8, DType::kUInt8, 6},
                        {DType::kUInt8, DType::kUInt8, 3},
                        {DType::kFloat32, DType::kFloat16, 8},
                        {DType::kFloat32, DType::kBFloat16, 8},
                        {DType::kInt64, DType::kFloat64, 3}}) {
    const Array rows = noise({9, c.width}, c.from);
    const Array values = typed(Ids(5 * c.width, 3), c.to);
    const ArrayView written(values.data, c.to, {5, c.width});
    for (const Home home : {Home::kGpu, Home::kTieredInOrder}) {
      const Table expected = Table::copy_of(rows);
      const Table table = table_of(rows, home);
      EXPECT_SAME(dump(table.gather(put(ids), c.to, stream)), dump(expected.gather(ids, c.to)));
      table.scatter(put(ids), put(written), stream);
      expected.scatter(ids, written);
      EXPECT_SAME(dump(table), dump(expected));
      EXPECT_ERROR(std::out_of_range, table.gather(put(Ids{9}), {}, stream), "got 9");
    }
  }
}

TEST_F(Small, BuildsGraphs) {
  const Ids src = random_ids(rng, 700, 60);
  for (const Ids& dst : {random_ids(rng, 700, 60), iota(700)}) {
    EXPECT_SAME(dump(Graph::from_edges(put(src), put(dst), {}, stream)),
                dump(Graph::from_edges(src, dst)));
  }
}

TEST_F(Small, Samples) {
  const Graph graph = random_graph(30, 2400);
  const Ids seeds{3, 1, 3};
  for (const Placement where : {kOnGpu, kPinned}) {
    for (const SampleOptions& options : {SampleOptions{{3, 70, -1}}, {{2, 2}, true}}) {
      EXPECT_SAME(dump(sample_neighbors(graph.to(where, stream), put(seeds), options, stream)),
                  dump(sample_neighbors(graph, seeds, options)));
    }
  }
}

TEST_F(Small, SamplesInEveryOtherWay) {
  const Ids src = random_ids(rng, 1800, 6);
  const Ids dst = random_ids(rng, 1800, 6);
  const Ids times = random_ids(rng, 1800, 6);
  std::vector<double> weights(1800);  // So uneven that the tries run out.
  for (double& weight : weights)
    weight = std::array{0.0, 1.0, 1.0, 1e-9, 1e-9, 1e-9, 1e-9, 1e-9}[below(8)];
  const Graph graph = Graph::from_edges({src, dst, 6, 6, weights, times});
  const Ids ids{3, 1, 3};
  const LinkOptions links{.negatives = Negatives::kBinary, .hidden = {0}, .hidden_reversed = {1}};
  for (SamplerOptions options :
       {SamplerOptions{.weighted = true},
        {.replace = true, .weighted = true, .links = links},
        {.disjoint = true, .strategy = TimeStrategy::kLast, .links = links},
        {.induced = true, .links = links},
        {.mirrors = {{0, 0}, {0, 1, true}}}}) {
    options.num_hops = 2;
    const auto sample = [&](Placement where, const ArrayView& nodes) {
      const Graph placed = graph.to(where, stream);
      Seeds seeds{nodes};
      if (options.links) seeds.destinations = ids;
      if (options.disjoint) seeds.times = ids;
      const Sampler sampler({6}, {{placed, {90, 2}}, {placed, {2, 0}}}, options, stream);
      return dump(sampler.sample(seeds, 0, stream));
    };
    for (const Placement where : {kOnGpu, kPinned})
      EXPECT_SAME(sample(where, put(ids)), sample(kOnHost, ids));
  }
}

TEST_F(Small, LoadsBatches) {
  const Table features = Table::copy_of(noise({50, 4}, DType::kFloat32));
  const Graph graph = random_graph(50, 400);
  const BatchSpec cpu{{graph, {3, 2}}, {{features}, {features}, {features}}, {}, DType::kInt32};
  for (const Placement where : {kOnGpu, kOnHost}) {
    BatchSpec spec = cpu;
    spec.device = kGpu;
    spec.sampler = {graph.to(where, stream), {3, 2}};
    spec.node_tables = {{features}, {features.to(kPinned, stream)}, {features.to(kOnGpu, stream)}};
    Pipeline pipeline(spec);
    for (int i = 0; i < 3; ++i) pipeline.submit({iota(4)}, i);
    for (int i = 0; i < 3; ++i)
      EXPECT_SAME(dump(pipeline.next(stream)), dump(make_batch(cpu, {iota(4)}, i)));
  }
}

}  // namespace
}  // namespace hopstore::test
