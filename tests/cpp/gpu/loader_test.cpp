// Batches for a GPU, against the CPU's.
#include <chrono>

#include "fixture.h"

namespace hopstore::test {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kNodes = 200;
constexpr std::int64_t kEdges = 1500;

struct GpuLoader : GpuTest {
  BatchSpec cpu_spec() {
    const Graph graph = random_graph(kNodes, kEdges);
    const Table features = Table::copy_of(noise({kNodes, 6}, DType::kFloat16));
    const Table weights = Table::copy_of(noise({kEdges}, DType::kFloat32));
    return {{graph, {4, 3}}, {{features}, {Table::copy_of(iota(kNodes))}}, {{weights}}};
  }

  /// The same for the GPU. The tables take their homes from `homes` in turn.
  BatchSpec gpu_spec(BatchSpec spec, Placement graph, const std::vector<Home>& homes) {
    spec.device = kGpu;
    const EdgeType type = spec.sampler.edge_types()[0];
    spec.sampler = {type.graph.to(graph, stream), type.fanouts};
    std::size_t next = 0;
    for (std::vector<TypedTable>* tables : {&spec.node_tables, &spec.edge_tables}) {
      for (TypedTable& each : *tables)
        each.table = table_of(each.table.local(), homes[next++ % homes.size()]);
    }
    wait();
    return spec;
  }

  void expect_like_the_cpu(const Batch& batch, const BatchSpec& cpu, const Ids& seeds,
                           std::uint64_t seed) {
    std::vector<Array> arrays{batch.sample.nodes[0].ids, batch.sample.edges[0].ends,
                              batch.sample.edges[0].ids};
    arrays.insert(arrays.end(), batch.node_rows.begin(), batch.node_rows.end());
    arrays.insert(arrays.end(), batch.edge_rows.begin(), batch.edge_rows.end());
    arrays.insert(arrays.end(), batch.means.begin(), batch.means.end());
    for (const Array& array : arrays) {
      EXPECT_TRUE(array.device == kGpu && (array.size() == 0 || is_callers(array)));
    }
    EXPECT_SAME(dump(batch), dump(make_batch(cpu, {seeds}, seed)));
  }
};

TEST_F(GpuLoader, EveryPlacementGivesTheCpusBatch) {
  BatchSpec cpu = cpu_spec();
  for (const Placement graph : kPlacements) {
    for (const Home home : kHomes) {
      SCOPED_TRACE(concat(name_of(graph), " graph, ", name_of(home), " tables"));
      const BatchSpec base = gpu_spec(cpu, graph, {home});
      for (const DType index : {DType::kInt64, DType::kInt32}) {
        BatchSpec spec = base;
        spec.index_dtype = cpu.index_dtype = index;
        spec.node_tables[1].is_fused = cpu.node_tables[1].is_fused = below(2) == 0;
        const Ids seeds = random_ids(rng, 5, kNodes);
        const Array given = put(seeds, below(2) == 0 ? kOnHost : kOnGpu);
        expect_like_the_cpu(make_batch(spec, {given}, 3, stream), cpu, seeds, 3);
        Pipeline pipeline(spec, {.threads = 1});
        pipeline.submit({seeds}, 4);
        expect_like_the_cpu(pipeline.next(stream), cpu, seeds, 4);
      }
    }
  }
}

TEST_F(GpuLoader, ManyBatchesStayValidUntilTheStreamIsWaitedFor) {
  const BatchSpec cpu = cpu_spec();
  std::vector<Ids> seeds(24);
  for (Ids& ids : seeds) ids = random_ids(rng, below(12), kNodes);
  seeds[5].clear();
  for (const Placement graph : kPlacements) {
    SCOPED_TRACE(name_of(graph));
    std::vector<Batch> batches;
    {
      Pipeline pipeline(gpu_spec(cpu, graph, {Home::kHost, Home::kGpu, Home::kTiered}),
                        {.threads = 3, .depth = 4});
      for (std::size_t submitted = 0; batches.size() < seeds.size();) {
        for (; submitted < seeds.size() && !pipeline.full(); ++submitted) {
          pipeline.submit({seeds[submitted]}, submitted);
        }
        batches.push_back(pipeline.next(stream));
      }
    }
    for (std::size_t i = 0; i < seeds.size(); ++i)
      expect_like_the_cpu(batches[i], cpu, seeds[i], i);
  }
}

TEST_F(GpuLoader, MakesBatchesWithoutHopsOrTables) {
  BatchSpec cpu = cpu_spec();
  const Graph host = cpu.sampler.edge_types()[0].graph;
  cpu.sampler = {host, {}};
  for (const Placement graph : {kOnHost, kOnGpu, kOnHost, kOnGpu}) {
    Pipeline pipeline(gpu_spec(cpu, graph, {Home::kGpu, Home::kPinned, Home::kHost}));
    pipeline.submit({iota(3)}, 0);
    expect_like_the_cpu(pipeline.next(stream), cpu, iota(3), 0);
    if (graph == kOnGpu) cpu = {Sampler(host, {2})};
  }
}

TEST_F(GpuLoader, SeesAScatterBetweenSubmitAndNext) {
  for (const Home home : kHomes) {
    SCOPED_TRACE(name_of(home));
    BatchSpec cpu = cpu_spec();
    cpu.index_dtype = below(2) == 0 ? DType::kInt32 : DType::kInt64;
    const BatchSpec spec = gpu_spec(cpu, below(2) == 0 ? kOnHost : kOnGpu, {home});
    Pipeline pipeline(spec, {.threads = 1});
    pipeline.submit({Ids{5}}, 0);
    ASSERT_TRUE(pipeline.wait(60s));
    const Array weights = noise({kEdges}, DType::kFloat32);
    for (const BatchSpec* each : {&spec, &std::as_const(cpu)}) {
      each->node_tables[1].table.scatter(put(Ids{5}), put(Ids{-1}), stream);
      each->edge_tables[0].table.scatter(iota(kEdges), weights, stream);
    }
    expect_like_the_cpu(pipeline.next(stream), cpu, {5}, 0);
  }
}

TEST_F(GpuLoader, ReadsATableOnTheGpuInTheStreamsOrder) {
  const BatchSpec cpu = cpu_spec();
  BatchSpec spec = gpu_spec(cpu, kOnGpu, {Home::kGpu});
  spec.node_tables[0].table = table_of(cpu.node_tables[0].table.local(), Home::kBorrowedOnGpu);
  Pipeline pipeline(spec);
  pipeline.submit({iota(4)}, 0);
  ASSERT_TRUE(pipeline.wait(60s));
  expect_like_the_cpu(pipeline.next(stream), cpu, iota(4), 0);
}

TEST_F(GpuLoader, StopsAtAnyMoment) {
  const BatchSpec cpu = cpu_spec();
  for (int count = 0; count < 12; ++count) {
    Pipeline pipeline(
        gpu_spec(cpu, count % 2 == 0 ? kOnHost : kOnGpu, {Home::kHost, Home::kPinned}),
        {.threads = 2});
    for (int i = 0; i <= count; ++i) pipeline.submit({iota(6)}, i);
    if (count % 3 == 0) {
      const Batch batch = pipeline.next(stream);
      pipeline.stop();
      expect_like_the_cpu(batch, cpu, iota(6), 0);
      EXPECT_EQ(pipeline.pending(), 0);
    }
  }
}

TEST_F(GpuLoader, RethrowsAFailureInItsPlace) {
  const BatchSpec cpu{
      Sampler(Graph::from_tables(Table::copy_of(Ids{0, 1, 2}), Table::copy_of(Ids{0, 9})), {1})};
  for (const Placement graph : {kOnHost, kOnGpu}) {
    const BatchSpec spec = gpu_spec(cpu, graph, {});
    Pipeline pipeline(spec);
    for (const std::int64_t seed : {0, 1, 0}) pipeline.submit({Ids{seed}}, 0);
    EXPECT_ERROR(std::out_of_range, pipeline.submit({Ids{2}}, 0), "seeds in [0, 2)");
    EXPECT_ERROR(std::out_of_range, make_batch(spec, {put(Ids{2})}, 0, stream), "seeds in [0, 2)");
    EXPECT_ERROR(std::invalid_argument, pipeline.submit({put(Ids{0})}, 0), "cuda:0");
    expect_like_the_cpu(pipeline.next(stream), cpu, {0}, 0);
    EXPECT_ERROR(std::invalid_argument, pipeline.next(stream), "damaged");
    expect_like_the_cpu(pipeline.next(stream), cpu, {0}, 0);
  }
}

TEST_F(GpuLoader, BatchesForTheCpuNeedHostMemory) {
  const BatchSpec cpu = cpu_spec();
  const auto for_cpu = [&](Placement graph, Home home) {
    BatchSpec spec = gpu_spec(cpu, graph, {home});
    spec.device = Device::cpu();
    return spec;
  };
  EXPECT_SAME(dump(make_batch(for_cpu(kPinned, Home::kPinned), {iota(3)}, 0)),
              dump(make_batch(cpu, {iota(3)}, 0)));
  EXPECT_ERROR(std::invalid_argument, Pipeline(for_cpu(kOnGpu, Home::kHost)), "cuda:0");
  EXPECT_ERROR(std::invalid_argument, make_batch(for_cpu(kOnHost, Home::kTiered), {iota(3)}, 0),
               "cuda:0");
}

}  // namespace
}  // namespace hopstore::test
