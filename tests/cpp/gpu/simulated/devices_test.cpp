// A second GPU. The fixture checks that the first is current again after each test.
#include "support.h"

namespace hopstore::test {
namespace {

using SimulatedDevices = GpuTest;

constexpr Device kOther = Device::gpu(1);
constexpr Placement kOnOther = Placement::gpu(1);

Array to_host(const ArrayView& array) {
  return copy_to(array, Device::cpu());
}

TEST_F(SimulatedDevices, WorkGoesToTheGpuOfTheDataWhicheverIsCurrent) {
  const Ids src = random_ids(rng, 200, 20);
  const Ids dst = random_ids(rng, 200, 20);
  const Array seeds = copy_to(iota(5), kOther);
  const Graph graph = Graph::from_edges(copy_to(src, kOther), copy_to(dst, kOther));
  EXPECT_TRUE(graph.placement() == kOnOther);
  EXPECT_SAME(dump(to_host(sample_neighbors(graph, seeds, {{3, -1}}).edges)),
              dump(sample_neighbors(Graph::from_edges(src, dst), iota(5), {{3, -1}}).edges));
  const Table host = Table::copy_of(Ids(20));
  for (const Table& table :
       {host, host.to(kPinned), host.to(kOnOther), host.tiered(kOther, 3, Ids{4})}) {
    table.scatter(seeds, seeds);
    const Array rows = table.gather(seeds);
    EXPECT_EQ(simulator_locate(rows.data), 1);
    EXPECT_EQ(to_vector(to_host(rows)), iota(5));
    EXPECT_ERROR(std::out_of_range, table.gather(copy_to(Ids{20}, kOther)), "got 20");
    EXPECT_EQ(simulator_get_device(), 0);
  }
}

TEST_F(SimulatedDevices, ALoaderServesAGpuThatIsNotCurrent) {
  const Table ids = Table::copy_of(iota(30));
  const Graph graph = random_graph(30, 200);
  const Stream other{simulator_create_stream(1)};
  for (const Placement where : {kOnHost, kPinned, kOnOther}) {
    Pipeline pipeline({.sampler = {graph.to(where), {3}},
                       .node_tables = {{ids}, {ids.to(kPinned)}, {ids.to(kOnOther)}},
                       .device = kOther});
    pipeline.submit({iota(4)}, 0);
    const Batch batch = pipeline.next(other);
    for (const Array& rows : batch.node_rows) {
      EXPECT_EQ(simulator_locate(rows.data), 1);
      EXPECT_SAME(dump(copy_to(rows, Device::cpu(), other)),
                  dump(sample_neighbors(graph, iota(4), {{3}}).nodes));
    }
  }
}

TEST_F(SimulatedDevices, TablesAndGraphsMoveBetweenGpus) {
  const Table moved = table_of(iota(9), Home::kTieredInOrder).to(kOnOther);
  EXPECT_TRUE(moved.placement() == kOnOther);
  EXPECT_EQ(to_vector(to_host(moved.local())), iota(9));
  EXPECT_SAME(dump(moved.to(kOnGpu)), dump(iota(9)));
  const Graph graph = random_graph(9, 40);
  EXPECT_SAME(dump(graph.to(kOnOther).to(kOnGpu)), dump(graph));
}

TEST_F(SimulatedDevices, OneCallUsesOneGpu) {
  const Array here = copy_to(iota(4), kGpu);
  const Array there = copy_to(iota(4), kOther);
  const Table table = Table::copy_of(there);
  const Graph graph = Graph::from_edges(there, there);
  EXPECT_ERROR(std::invalid_argument, table.gather(here), "cuda:1");
  EXPECT_ERROR(std::invalid_argument, table.gather_into(there, here), "cuda:1");
  EXPECT_ERROR(std::invalid_argument, table.to(kOnHost).scatter(here, there), "cuda:1");
  EXPECT_ERROR(std::invalid_argument, Graph::from_edges(here, there), "cuda:1");
  EXPECT_ERROR(std::invalid_argument, sample_neighbors(graph, here, {{1}}), "cuda:1");
  EXPECT_ERROR(std::invalid_argument, Pipeline({.sampler = {graph, {1}}, .device = kGpu}),
               "cuda:1");
  EXPECT_ERROR(std::invalid_argument,
               Table::from_parts({table.parts()[0], Table::copy_of(here).parts()[0]}), "cuda:1");
}

}  // namespace
}  // namespace hopstore::test
