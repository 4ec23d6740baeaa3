// WholeGraph's calls on a GPU, against the CPU's.
#include "fixture.h"

namespace hopstore::test {
namespace {

namespace wg = wholegraph;

struct GpuWholeGraph : GpuTest {
  /// Nodes of these degrees, with some weights of 0.
  wg::Csr csr_of(const Ids& degrees) {
    Ids offsets{0};
    for (const std::int64_t degree : degrees) offsets.push_back(offsets.back() + degree);
    return {Table::copy_of(offsets), Table::copy_of(noise({offsets.back()}, DType::kInt32)),
            Table::copy_of(typed(random_ids(rng, offsets.back(), 9), DType::kFloat32))};
  }

  std::string dump_all(const wg::Neighbors& found) {
    return dump(found.offsets) + dump(found.columns) + dump(found.centers) + dump(found.edges);
  }

  void expect_same_samples(const wg::Csr& graph, Placement where, std::int64_t count) {
    SCOPED_TRACE(concat("at most ", count));
    Ids centers = iota(graph.row_ptr.num_rows() - 1);
    centers.push_back(centers.back());
    const wg::NeighborOptions options{count, rng(), true, true};
    for (const auto& weights : {graph.weights, std::optional<Table>()}) {
      wg::Csr there{graph.row_ptr.to(where, stream), graph.columns.to(where, stream)};
      if (weights) there.weights = weights->to(where, stream);
      EXPECT_SAME(
          dump_all(wg::sample("test", there, put(centers), options, stream)),
          dump_all(wg::sample("test", {graph.row_ptr, graph.columns, weights}, centers, options)));
    }
  }

  void expect_same_unique(const Ids& targets, const Ids& neighbors) {
    const wg::Unique got = wg::append_unique("test", put(targets), put(neighbors), stream);
    const wg::Unique expected = wg::append_unique("test", targets, neighbors);
    EXPECT_SAME(dump(got.nodes) + dump(got.mapping), dump(expected.nodes) + dump(expected.mapping));
  }

  void expect_same_loops(const Ids& degrees) {
    const wg::Csr graph = csr_of(degrees);
    const Array row_ptr = graph.row_ptr.whole();
    const Array columns = graph.columns.whole();
    const Array offsets = noise(row_ptr.shape, row_ptr.dtype);
    const Array looped = noise({columns.size() + std::ssize(degrees)}, columns.dtype);
    const std::array out{put(offsets), put(looped)};
    wg::add_self_loops("test", {put(row_ptr), put(columns)}, {out[0], out[1]}, stream);
    wg::add_self_loops("test", {row_ptr, columns}, {offsets, looped});
    EXPECT_SAME(dump(out[0]) + dump(out[1]), dump(offsets) + dump(looped));
  }

  void expect_same_rows(Home home, DType from, DType to) {
    const Ids ids{4, -1, 0, 4, -7};
    const Array rows = typed(random_ids(rng, 9, 100), from);
    const Array values = typed(random_ids(rng, 5, 100), to, any_layout());
    const Table table = table_of(rows, home);
    const Table expected = Table::copy_of(rows);
    const Array out = put(values);
    wg::gather("test", table, put(ids), out, stream);
    wg::gather("test", expected, ids, values);
    EXPECT_SAME(dump(out), dump(values));
    EXPECT_SAME(dump(wg::gather_rows("test", table, put(ids), to, stream)),
                dump(wg::gather_rows("test", expected, ids, to)));
    const Ids targets{-1, 2, 8, 2, 3};
    wg::scatter("test", {}, table, put(targets), out, stream);
    wg::scatter("test", {}, expected, targets, values);
    EXPECT_SAME(dump(table), dump(expected));
  }
};

TEST_F(GpuWholeGraph, SamplesWhatTheCpuSamples) {
  const wg::Csr graph = csr_of({0, 1, 97, 400, 1100});
  for (const std::int64_t count : {-1, 1, 96, 257, 1024, 1025, 1 << 30}) {
    expect_same_samples(graph, kOnGpu, count);
  }
  for (const Placement where : {kOnHost, kPinned}) expect_same_samples(graph, where, 5);
}

TEST_F(GpuWholeGraph, RelabelsAnyValueAndAddsLoops) {
  expect_same_unique(random_ids(rng, 50, 300), random_ids(rng, 2000, 300));
  expect_same_unique({-1, kMax}, {5, -1, -kMax, kMax, 5});
  expect_same_unique({}, {3, 3});
  expect_same_unique({3}, {});
  for (const Ids& degrees : {Ids{}, {0, 0}, random_ids(rng, 500, 4)}) expect_same_loops(degrees);
}

TEST_F(GpuWholeGraph, SkipsNegativeIndices) {
  for (const Home home : {Home::kHost, Home::kPinned, Home::kGpu}) {
    expect_same_rows(home, DType::kFloat64, DType::kFloat16);
    expect_same_rows(home, DType::kFloat16, DType::kFloat64);
    expect_same_rows(home, DType::kInt8, DType::kInt64);
  }
}

using SmallWholeGraph = GpuWholeGraph;

TEST_F(SmallWholeGraph, RunsEachKernel) {
  const wg::Csr graph = csr_of({0, 2, 1030});
  for (const std::int64_t count : {3, 1025}) expect_same_samples(graph, kOnGpu, count);
  expect_same_unique({4, 2, 4}, {1, 4, 1, 9});
  expect_same_loops({2, 0, 3});
  expect_same_rows(Home::kGpu, DType::kFloat32, DType::kFloat32);
}

}  // namespace
}  // namespace hopstore::test
