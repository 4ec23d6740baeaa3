// What calls wait for, which stream they use, and what they do when memory runs out.
#include <chrono>

#include "support.h"

namespace hopstore::test {
namespace {

using namespace std::chrono_literals;

struct SimulatedResources : GpuTest {
  BatchSpec spec_at(Placement graph) {
    const Array rows = noise({60, 3}, DType::kFloat32);
    return {.sampler = {random_graph(60, 500).to(graph, stream), {3, 2}},
            .node_tables = {{table_of(rows, Home::kHost)},
                            {table_of(rows, Home::kGpu)},
                            {table_of(rows, Home::kTieredInOrder)}},
            .index_dtype = DType::kInt32,
            .device = kGpu};
  }

  /// Runs `call` with memory running out at each of its allocations in turn.
  void expect_to_survive_each_failure(const std::function<std::string()>& call) {
    const std::string expected = call();
    const std::string resources = resources_in_use();
    for (std::int64_t n = 1;; ++n) {
      SCOPED_TRACE(concat("allocation ", n));
      std::string result;
      simulator_fail_allocation(n);
      const std::string failure = FAILURE_OF(result = call());
      simulator_fail_allocation(0);
      ASSERT_EQ(resources_in_use(), resources);
      if (failure.empty()) {
        EXPECT_SAME(result, expected);
        EXPECT_LE(2, n);
        return;
      }
      ASSERT_TRUE(failure.find("OutOfMemory") != std::string::npos) << failure;
    }
  }
};

TEST_F(SimulatedResources, AGatherOnTheGpuWaitsForTheCheckAndNotForTheRows) {
  const Table table = table_of(iota(50), Home::kGpu);
  const Array ids = put(iota(5));
  const Array out = put(Ids(5));
  EXPECT_EQ(GROWTH("syncs", table.gather(ids, {}, stream)), 1);
  EXPECT_EQ(GROWTH("syncs", table.gather_into(ids, out, stream)), 1);
  EXPECT_LE(1, simulator_counter("queued"));
}

TEST_F(SimulatedResources, OtherCallsAreCompleteWhenTheyReturn) {
  const Stream other{simulator_create_stream(0)};
  const auto seen_elsewhere = [&](const ArrayView& array) {
    return to_vector(copy_to(array, Device::cpu(), other));
  };
  const Table table = Table::zeros({3}, DType::kInt64, kOnGpu, stream);
  EXPECT_EQ(seen_elsewhere(table.local()), Ids(3));
  table.scatter(put(iota(3)), put(iota(3)), stream);
  EXPECT_EQ(seen_elsewhere(table.local()), iota(3));
  EXPECT_EQ(seen_elsewhere(Table::copy_of(put(iota(3)), {}, stream).local()), iota(3));
  EXPECT_EQ(seen_elsewhere(copy_to(iota(3), kGpu, stream)), iota(3));
  for (const Home home : {Home::kHost, Home::kPinned, Home::kTiered}) {
    EXPECT_EQ(seen_elsewhere(table_of(iota(3), home).gather(put(iota(3)), {}, stream)), iota(3));
  }
  const Graph graph = Graph::from_edges(put(Ids{0, 1}), put(Ids{1, 0}), {}, stream);
  EXPECT_EQ(seen_elsewhere(graph.indptr().local()), iota(3));
}

TEST_F(SimulatedResources, ASampleWaitsOnceAndOnceMoreForEachHopThatMustCount) {
  const Graph host = random_graph(500, 4000);
  const Array seeds = put(iota(10));
  for (const Placement where : {kOnGpu, kPinned}) {
    const Graph graph = host.to(where, stream);
    const auto syncs = [&](const Ids& fanouts) {
      return GROWTH("syncs", sample_neighbors(graph, seeds, {fanouts}, stream));
    };
    EXPECT_EQ(syncs({}), 1);
    EXPECT_EQ(syncs({15, 10, 5}), 1);
    EXPECT_EQ(syncs({64, 0}), 1);
    EXPECT_LE(syncs({5, -1}), 2);
    EXPECT_LE(syncs({-1, 5, -1}), 3);
    EXPECT_LE(syncs({5, 1'000'000}), 2);
  }
}

TEST_F(SimulatedResources, TakingABatchDoesNotWait) {
  for (const Placement graph : kPlacements) {
    Pipeline pipeline(spec_at(graph), {.threads = 1});
    pipeline.submit({iota(5)}, 0);
    ASSERT_TRUE(pipeline.wait(60s));
    EXPECT_EQ(GROWTH("syncs", pipeline.next(stream)), 0);
  }
}

TEST_F(SimulatedResources, ATrainingStepLeavesOtherStreamsAlone) {
  for (const Placement graph : kPlacements) {
    const BatchSpec spec = spec_at(graph);
    Pipeline pipeline(spec);
    const auto step = [&] {
      pipeline.submit({iota(5)}, 0);
      EXPECT_SAME(dump(pipeline.next(stream)), dump(make_batch(spec, {put(iota(5))}, 0, stream)));
      for (const auto& [table, type, is_fused] : spec.node_tables) {
        table.scatter(put(iota(5)), table.gather(put(iota(5)), {}, stream), stream);
      }
    };
    EXPECT_EQ(GROWTH("default_stream_work", step()), 0);
    EXPECT_EQ(GROWTH("device_syncs", step()), 0);
  }
}

TEST_F(SimulatedResources, AFullGpuGivesTheSizes) {
  const std::int64_t capacity = simulator_set_capacity(10'000);
  const Table table = Table::zeros({9000}, DType::kInt8, kOnGpu);
  EXPECT_EQ(gpu_free_bytes(kGpu), 1000);
  EXPECT_ERROR(OutOfMemory, Table::zeros({2000}, DType::kInt8, kOnGpu),
               "Wanted 2000 bytes on cuda:0, but only 1000 of its 10000");
  EXPECT_ERROR(OutOfMemory, table.gather(iota(500), {}, stream), "[gather] Wanted");
  EXPECT_SAME(dump(table.gather(iota(2), DType::kInt64, stream)), dump(Ids(2)));
  simulator_set_capacity(capacity);
}

TEST_F(SimulatedResources, ATieredTableKeepsToItsBudget) {
  const Table host = Table::zeros({1000, 25}, DType::kFloat32);
  std::optional<Table> table;
  const std::int64_t bytes =
      GROWTH("device_bytes",
             table = host.tiered(kGpu, host.hot_rows_within(20'000, true), Ids{7}, stream));
  EXPECT_LE(19'900, bytes);
  EXPECT_LE(bytes, 20'100);  // Where the parts lie takes a few bytes too.
}

TEST_F(SimulatedResources, BatchesMadeAheadTakeAnEighthOfTheFreeMemory) {
  const Table wide = Table::zeros({60, 10'000}, DType::kInt8);
  const std::int64_t capacity = simulator_set_capacity(8 << 20);
  {
    Pipeline pipeline(
        {.sampler = {random_graph(60, 0), {1}}, .node_tables = {{wide}}, .device = kGpu},
        {.threads = 1, .depth = 50});
    pipeline.submit({iota(30)}, 0);
    static_cast<void>(pipeline.next(stream));
    while (!pipeline.full()) pipeline.submit({iota(30)}, 0);
    EXPECT_LE(1, pipeline.pending());
    EXPECT_LE(pipeline.pending(), 3);
  }
  simulator_set_capacity(capacity);
}

TEST_F(SimulatedResources, TablesSurviveEachFailingAllocation) {
  const Array rows = noise({20, 3}, DType::kInt16, Layout::kPadded);
  const Ids ids{3, 9, 3};
  for (const Home home : {Home::kHost, Home::kGpu, Home::kTieredInOrder}) {
    SCOPED_TRACE(name_of(home));
    expect_to_survive_each_failure([&] {
      const Table table = table_of(rows, home);
      table.scatter(ids, table.gather(put(iota(3)), DType::kInt64, stream), stream);
      return dump(table.to(kPinned, stream));
    });
  }
}

TEST_F(SimulatedResources, GraphsAndSamplesSurviveEachFailingAllocation) {
  const Ids ends = random_ids(rng, 40, 8);
  expect_to_survive_each_failure([&] {
    const Graph graph = Graph::from_edges(put(iota(40)), put(ends), {}, stream);
    return dump(sample_neighbors(graph, iota(3), {{2, -1}}, stream));
  });
}

TEST_F(SimulatedResources, LinksAndSubgraphsSurviveEachFailingAllocation) {
  const Ids ends = random_ids(rng, 40, 8);
  const Graph graph = Graph::from_edges({put(iota(40)), put(ends), 40, 40, iota(40), ends}, stream);
  for (const bool disjoint : {false, true}) {
    const Sampler sampler({40}, {{graph, {2}}},
                          {.num_hops = 1,
                           .weighted = true,
                           .disjoint = disjoint,
                           .induced = !disjoint,
                           .mirrors = {{0, 0}},
                           .links = LinkOptions{.hidden = {0}}},
                          stream);
    expect_to_survive_each_failure(
        [&] { return dump(sampler.sample({put(iota(40)), ends}, 0, stream)); });
  }
}

TEST_F(SimulatedResources, ALoaderSurvivesEachFailingAllocation) {
  for (const Placement graph : {kOnHost, kOnGpu}) {
    const BatchSpec spec = spec_at(graph);
    expect_to_survive_each_failure([&] {
      Pipeline pipeline(spec, {.threads = 1});
      pipeline.submit({iota(3)}, 0);
      return dump(pipeline.next(stream));
    });
  }
}

TEST_F(SimulatedResources, AFailingOrWrongAllocatorLeaksNothing) {
  const BatchSpec spec = spec_at(kOnGpu);
  for (int good = 0; good < 6; ++good) {
    int calls = 0;
    const Stream failing{stream.handle, [&](const Shape& shape, DType dtype, Device device) {
                           if (calls++ == good) throw std::runtime_error("no more");
                           return stream.allocate(shape, dtype, device);
                         }};
    EXPECT_ERROR(std::runtime_error, make_batch(spec, {iota(3)}, 0, failing), "no more");
  }
  const Stream wrong{stream.handle, [&](const Shape&, DType dtype, Device device) {
                       return stream.allocate({1}, dtype, device);
                     }};
  EXPECT_ERROR(std::invalid_argument, spec.node_tables[1].table.gather(put(iota(2)), {}, wrong),
               "allocator");
}

}  // namespace
}  // namespace hopstore::test
