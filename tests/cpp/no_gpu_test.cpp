#include "support.h"

namespace hopstore::test {
namespace {

/// In a child, since the other tests fork and so must not start CUDA.
TEST(NoGpu, AskingForOneSaysWhyThereIsNone) {
  const Threads threads(1);  // ThreadSanitizer cannot follow threads that a forked child starts.
  EXPECT_TRUE(holds_in_child([] {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    const Table table = Table::copy_of(iota(4));
    const Graph graph = Graph::from_edges(iota(4), iota(4));
    const ArrayView on_gpu(&table, DType::kInt64, {1}, Device::gpu());
    const BatchSpec spec{.sampler = {graph, {1}}, .device = Device::gpu()};
    EXPECT_FALSE(cuda_started());
    EXPECT_EQ(num_gpus(), 0);
    const std::string why = why_no_gpu();
    EXPECT_FALSE(why.empty());

    EXPECT_ERROR(GpuError, current_gpu("test"), why);
    EXPECT_ERROR(GpuError, gpu_info(Device::gpu()), why);
    EXPECT_ERROR(GpuError, Table::zeros({1}, DType::kInt8, Placement::gpu()), why);
    EXPECT_ERROR(GpuError, table.to(Placement::pinned()), why);
    EXPECT_ERROR(GpuError, table.tiered(Device::gpu(), 1), why);
    EXPECT_ERROR(GpuError, table.gather(on_gpu), why);
    EXPECT_ERROR(GpuError, graph.to(Placement::gpu()), why);
    EXPECT_ERROR(GpuError, Graph::from_edges(on_gpu, on_gpu), why);
    EXPECT_ERROR(GpuError, sample_neighbors(graph, on_gpu, {{1}}), why);
    EXPECT_ERROR(GpuError, make_batch(spec, {iota(1)}, 0), why);
    EXPECT_ERROR(GpuError, Pipeline(spec), why);
    EXPECT_EQ(to_vector(table.gather(Ids{3})), Ids{3});
    std::fflush(stdout);
    return !::testing::Test::HasFailure();
  }));
}

}  // namespace
}  // namespace hopstore::test
