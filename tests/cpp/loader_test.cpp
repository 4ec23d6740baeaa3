#include <chrono>
#include <map>

#include "support.h"

namespace hopstore::test {
namespace {

using namespace std::chrono_literals;

/// Each row of its tables is its own id.
BatchSpec random_spec() {
  std::mt19937_64 rng(0);
  const Graph graph =
      Graph::from_edges(random_ids(rng, 40'000, 4000), random_ids(rng, 40'000, 4000), 4000);
  return {{graph, {6, 4}}, {{Table::copy_of(iota(4000))}}, {{Table::copy_of(iota(40'000))}}};
}

TEST(Pipeline, HandsOverInOrderWhatMakeBatchGives) {
  const BatchSpec spec = random_spec();
  std::mt19937_64 rng(1);
  std::vector<Ids> seeds(60);
  for (Ids& ids : seeds) ids = random_ids(rng, static_cast<std::int64_t>(rng() % 300), 4000);
  for (const int threads : {1, 2, 8}) {
    Pipeline pipeline(spec, {.threads = threads, .depth = 9});
    std::size_t submitted = 0;
    for (std::size_t number = 0; number < seeds.size(); ++number) {
      for (; submitted < seeds.size() && !pipeline.full(); ++submitted) {
        pipeline.submit({seeds[submitted]}, submitted);
      }
      ASSERT_LE(pipeline.pending(), 9);
      const Batch batch = pipeline.next();
      const TypedSample expected = make_batch(spec, {seeds[number]}, number).sample;
      ASSERT_EQ(to_vector(batch.sample.edges[0].ends), to_vector(expected.edges[0].ends));
      ASSERT_EQ(to_vector(batch.node_rows[0]), to_vector(expected.nodes[0].ids));
      ASSERT_EQ(to_vector(batch.edge_rows[0]), to_vector(expected.edges[0].ids));
    }
    EXPECT_ERROR(std::logic_error, pipeline.next(), "got none");
  }
}

TEST(Pipeline, ReadsRowsAgainAfterAScatterByAnyProcess) {
  const BatchSpec spec = random_spec();
  Pipeline pipeline(spec);
  pipeline.submit({Ids{5}}, 0);
  ASSERT_TRUE(pipeline.wait(60s));
  ASSERT_TRUE(holds_in_child([&] {
    spec.node_tables[0].table.scatter(Ids{5}, Ids{-1});
    return true;
  }));
  EXPECT_EQ(to_vector(pipeline.next().node_rows[0])[0], -1);
}

TEST(Pipeline, RethrowsAFailureInItsPlace) {
  const Graph graph = Graph::from_tables(Table::copy_of(Ids{0, 1, 2}), Table::copy_of(Ids{0, 9}));
  Pipeline pipeline({Sampler(graph, {1})});
  for (const std::int64_t seed : {0, 1, 0}) pipeline.submit({Ids{seed}}, 0);
  EXPECT_ERROR(std::out_of_range, pipeline.submit({Ids{2}}, 0), "seeds in [0, 2)");
  EXPECT_EQ(to_vector(pipeline.next().sample.nodes[0].ids), Ids{0});
  EXPECT_ERROR(std::invalid_argument, pipeline.next(), "damaged");
  EXPECT_EQ(to_vector(pipeline.next().sample.nodes[0].ids), Ids{0});
}

TEST(Pipeline, StopsAtAnyMomentAndIsInertAfterAFork) {
  const BatchSpec spec = random_spec();
  for (int count = 0; count < 30; ++count) {
    Pipeline pipeline(spec, {.threads = 3});
    for (int i = 0; i < count; ++i) pipeline.submit({iota(200)}, i);
    if (count == 20) {
      EXPECT_TRUE(holds_in_child([&] {
        pipeline.stop();
        return error_of<std::logic_error>([&] {
                 static_cast<void>(pipeline.next());
               }).find("fork") != std::string::npos;
      }));
    }
    pipeline.stop();
    EXPECT_EQ(pipeline.pending(), 0);
    EXPECT_ERROR(std::logic_error, pipeline.submit({Ids{0}}, 0), "stopped");
  }
}

TEST(Batch, NarrowsIndicesAndChecksItsTables) {
  BatchSpec spec = random_spec();
  spec.index_dtype = DType::kInt32;
  const Batch batch = make_batch(spec, {Ids{3, 4}}, 0);
  const auto nodes = to_vector<std::int32_t>(batch.sample.nodes[0].ids);
  EXPECT_EQ(Ids(nodes.begin(), nodes.end()), to_vector(batch.node_rows[0]));
  spec.node_tables.push_back({Table::zeros({3999, 2}, DType::kFloat32)});
  EXPECT_ERROR(std::invalid_argument, Pipeline(spec), "per node (4000), got shape (3999, 2)");
}

TEST(EpochOrder, GivesEachPermutationEquallyOften) {
  std::map<Ids, int> counts;
  for (int epoch = 0; epoch < 24'000; ++epoch) ++counts[to_vector(epoch_order(4, 1, epoch))];
  ASSERT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 125);  // 4 deviations.
}

}  // namespace
}  // namespace hopstore::test
