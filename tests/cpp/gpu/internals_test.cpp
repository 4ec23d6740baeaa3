// What the public calls reach only with billions of edges.
#include "fixture.h"
#include "kernels/cuda/csc.h"
#include "kernels/cuda/launch.h"

namespace hopstore::test {
namespace {

using GpuInternals = GpuTest;
using SmallInternals = GpuTest;

TEST_F(SmallInternals, SortsEdgesInto64BitArrays) {
  for (const std::int64_t nodes : {200, 300}) {
    const Ids src = random_ids(rng, 900, nodes);
    const Ids dst = random_ids(rng, 900, nodes);
    const Graph graph = Graph::from_edges(src, dst, nodes);
    const gpu::Queue queue("test", kGpu, stream);
    const Array indptr = queue.scratch({nodes + 1});
    const Array indices = queue.scratch({900});
    const Array ids = queue.scratch({900});
    gpu::sort_edges(queue, put(src), put(dst), indptr, indices, ids);
    EXPECT_SAME(dump(indptr), dump(graph.indptr()));
    EXPECT_SAME(dump(indices), dump(graph.indices().gather(iota(900), DType::kInt64)));
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    EXPECT_SAME(dump(ids), dump(graph.edge_ids()->gather(iota(900), DType::kInt64)));
  }
}

TEST_F(GpuInternals, ASumStopsAtItsCap) {
  const Array sums = put(Ids(5000, kTooMany));
  gpu::exclusive_sum(gpu::Queue("test", kGpu, stream), gpu::first(sums), gpu::first(sums), 5000);
  Ids expected(5000, kTooMany);
  expected[0] = 0;
  EXPECT_SAME(dump(sums), dump(expected));
}

}  // namespace
}  // namespace hopstore::test
