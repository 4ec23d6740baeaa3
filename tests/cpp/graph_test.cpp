#include "graph/build.h"
#include "support.h"

namespace hopstore::test {
namespace {

Ids column(const Table& table) {
  return to_vector(table.gather(iota(table.num_rows()), DType::kInt64));
}

void expect_stable_sort(const GraphTables& csc, const Ids& src, const Ids& dst,
                        std::int64_t nodes) {
  Ids order = iota(std::ssize(src));
  std::ranges::stable_sort(order, {}, [&](std::int64_t edge) { return dst[edge]; });
  Ids indptr(nodes + 1);
  Ids indices;
  for (const std::int64_t edge : order) {
    ++indptr[dst[edge] + 1];
    indices.push_back(src[edge]);
  }
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  EXPECT_TRUE(column(csc.indptr) == indptr);
  EXPECT_TRUE(column(csc.indices) == indices);
  EXPECT_EQ(csc.edge_ids.has_value(), !std::ranges::is_sorted(dst));
  EXPECT_TRUE(!csc.edge_ids || column(*csc.edge_ids) == order);
}

TEST(Graph, BuildIsAStableSortByDestination) {
  std::mt19937_64 rng(0);
  for (const std::int64_t nodes : {1, 5, 1023, 1024, 1025, 70'001}) {
    for (const std::int64_t edges : {0, 1, 300, 150'000}) {
      const Threads threads(1 + static_cast<int>(rng() % 8));
      const Ids src = random_ids(rng, edges, nodes);
      Ids dst = random_ids(rng, edges, nodes);
      if (rng() % 3 == 0) std::ranges::sort(dst);
      const Graph graph = Graph::from_edges(src, dst, nodes);
      graph.validate();
      expect_stable_sort({graph.indptr(), graph.indices(), graph.edge_ids()}, src, dst, nodes);
    }
  }
}

TEST(Graph, BuildIsRightForHubsAndForWideIds) {
  std::mt19937_64 rng(1);
  const Ids src = random_ids(rng, 300'000, 50'000);
  Ids dst = random_ids(rng, 300'000, 50'000);
  for (std::int64_t& node : dst) node = rng() % 3 == 0 ? node : 49'999 * (node % 2);
  int count = 0;
  for (const DType index : {DType::kUInt32, DType::kInt64}) {
    for (const DType edge_id : {DType::kUInt32, DType::kInt64}) {
      const Threads threads(++count);
      const GraphTables csc =
          build_csc({"test", "src", src}, {"test", "dst", dst}, 50'000, {index, edge_id});
      expect_stable_sort(csc, src, dst, 50'000);
    }
  }
}

TEST(Graph, NoticesADescentBetweenTwoChunks) {
  Ids dst(1 << 17, 1);
  std::fill(dst.begin() + (1 << 16), dst.end(), 0);
  const Graph graph = Graph::from_edges(dst, dst);
  expect_stable_sort({graph.indptr(), graph.indices(), graph.edge_ids()}, dst, dst, 2);
}

TEST(Graph, RefusesBadInput) {
  EXPECT_ERROR(std::out_of_range, Graph::from_edges(Ids{0, 3}, Ids{1, 0}, 3),
               "src in [0, 3), got 3");
  EXPECT_ERROR(std::out_of_range, Graph::from_edges(Ids{0}, Ids{-1}), "got -1");
  EXPECT_ERROR(std::out_of_range, Graph::from_edges(Ids{0}, Ids{0}, 0), "dst in [0, 0)");
  EXPECT_ERROR(std::invalid_argument, Graph::from_edges(Ids{0}, Ids{}), "got 1 and 0");
  EXPECT_ERROR(OutOfMemory, Graph::from_edges(Ids{1L << 50}, Ids{0}), "[Graph.from_edges] Wanted");
  EXPECT_ERROR(std::invalid_argument, Graph::from_csc(Ids{0, 2, 1, 2}, Ids{0, 0}), "1 after 2");
  EXPECT_ERROR(std::invalid_argument, Graph::from_csc(Ids{0, 3}, Ids{0, 0}), "(2), got 0 to 3");
  EXPECT_ERROR(std::invalid_argument, Graph::from_csc(Ids{}, Ids{}), "got none");
  EXPECT_ERROR(std::out_of_range, Graph::from_csc(Ids{0, 1}, Ids{1}), "indices in [0, 1)");
}

TEST(Graph, ValidateNamesTheBrokenArray) {
  const auto graph = [](const Ids& indptr, const Ids& indices, const Ids& edge_ids) {
    return Graph::from_tables(Table::copy_of(indptr), Table::copy_of(indices),
                              Table::copy_of(edge_ids));
  };
  EXPECT_ERROR(std::invalid_argument, graph({0, 3, 2}, {0, 1}, {0, 1}).validate(), "indptr");
  EXPECT_ERROR(std::out_of_range, graph({0, 1, 2}, {0, 2}, {0, 1}).validate(), "indices");
  EXPECT_ERROR(std::invalid_argument, graph({0, 1, 2}, {0, 1}, {1, 1}).validate(), "edge_ids");
}

}  // namespace
}  // namespace hopstore::test
