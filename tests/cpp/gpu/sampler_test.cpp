// Every way of sampling on a GPU, against the CPU's.
#include "../random_case.h"
#include "fixture.h"
#include "sample/internal.h"

namespace hopstore::test {
namespace {

struct GpuTypedSample : GpuTest {
  /// With `kOnGpu`, some graphs are pinned instead.
  Sampler sampler_at(const RandomCase& given, Placement where) {
    return given.sampler(
        [&](const Graph& graph) {
          return graph.to(where == kOnGpu && below(4) == 0 ? kPinned : where, stream);
        },
        stream);
  }
};

TEST_F(GpuTypedSample, EqualsTheCpuWithAnyOptions) {
  for (int round = 0; round < 110; ++round) {
    SCOPED_TRACE(round);
    const RandomCase given(round, round % 63 == 0 ? 10 : 1);
    const Sampler sampler =
        sampler_at(given, std::array{kOnGpu, kOnGpu, kPinned, kOnGpu, kOnHost}[round % 5]);
    const auto anywhere = [&](const Ids& ids) {
      return put(typed(ids, DType::kInt32, any_layout()), below(4) == 0 ? kOnHost : kOnGpu);
    };
    const std::array arrays{anywhere(given.nodes), anywhere(given.destinations),
                            anywhere(given.times)};
    Seeds seeds{arrays[0]};
    if (given.options.links) seeds.destinations = arrays[1];
    if (given.is_timed) seeds.times = arrays[2];
    const TypedSample sample =
        sampler.sample(seeds, round, round % 7 == 0 ? Stream{stream.handle} : stream);
    for_each_array(sample, [&](const Array& array, bool /*is_edge_ids*/) {
      EXPECT_TRUE(array.device == arrays[0].device);
    });
    ASSERT_SAME(dump(sample), dump(given.sampler().sample(given.seeds(), round)));
  }
}

TEST_F(GpuTypedSample, LoadsTheCpusBatchesWithAnyOptions) {
  for (int round = 0; round < 30; ++round) {
    SCOPED_TRACE(round);
    const RandomCase given(1000 + round);
    const bool is_vast = given.num_nodes.back() == RandomCase::kVast;
    BatchSpec cpu{
        given.sampler(), {}, {}, is_vast || below(2) == 0 ? DType::kInt64 : DType::kInt32};
    BatchSpec spec{sampler_at(given, kPlacements[round / 3 % 3]), {}, {}, cpu.index_dtype, kGpu};
    const auto add = [&](auto tables, std::size_t type, std::int64_t count) {
      (cpu.*tables).push_back({Table::copy_of(iota(count)), type});
      const Home home = count == 0 ? Home::kGpu : kHomes[below(4)];
      (spec.*tables).push_back({table_of(iota(count), home), type});
    };
    for (std::size_t type = 0; type < given.num_nodes.size() - (is_vast ? 1 : 0); ++type)
      add(&BatchSpec::node_tables, type, given.num_nodes[type]);
    for (std::size_t type = 0; type < given.types.size(); ++type) {
      if (!SamplerInternals::loses_edge_ids(cpu.sampler, type))
        add(&BatchSpec::edge_tables, type, std::ssize(given.types[type].src));
    }
    wait();
    Pipeline pipeline(spec, {.threads = 1});
    pipeline.submit(given.seeds(), round);
    const Batch expected = make_batch(cpu, given.seeds(), round);
    ASSERT_SAME(dump(pipeline.next(stream)), dump(expected));
    for (std::size_t i = 0; i < cpu.edge_tables.size(); ++i)
      EXPECT_SAME(dump(expected.edge_rows[i]),
                  dump(expected.sample.edges[cpu.edge_tables[i].type].ids));
  }
}

TEST_F(GpuTypedSample, BuildsTheCpusGraphs) {
  for (const std::int64_t edges : {0, 1, 500}) {
    const Ids src = random_ids(rng, edges, 40);
    const Ids dst = random_ids(rng, edges, 7);
    const Ids weights = random_ids(rng, edges, 4);
    const Ids times = random_ids(rng, edges, 9);
    const Graph graph =
        Graph::from_edges({put(src), put(dst), std::nullopt, 40, put(weights), times}, stream);
    EXPECT_TRUE(graph.placement() == kOnGpu);
    EXPECT_SAME(dump(graph), dump(Graph::from_edges({src, dst, std::nullopt, 40, weights, times})));
  }
  EXPECT_ERROR(std::out_of_range, Graph::from_edges({put(Ids{3}), put(Ids{0}), 9, 3}, stream),
               "src in [0, 3)");
}

TEST_F(GpuTypedSample, ChecksSeedsAndGraphsBeforeASubgraphUsesThem) {
  const Graph graph = Graph::from_tables(Table::copy_of(Ids{0, 1, 2}), Table::copy_of(Ids{0, 9}))
                          .to(kOnGpu, stream);
  for (const bool disjoint : {false, true}) {
    const Sampler sampler(
        {2}, {{graph, {disjoint ? 1 : 0}}},
        {.num_hops = 1, .disjoint = disjoint, .induced = !disjoint, .mirrors = {{0, 0}}});
    EXPECT_ERROR(std::out_of_range, sampler.sample({put(Ids{0, 2})}, 0, stream), "seeds in [0, 2)");
    EXPECT_ERROR(std::invalid_argument, sampler.sample({put(Ids{1})}, 0, stream), "damaged");
  }
}

}  // namespace
}  // namespace hopstore::test
