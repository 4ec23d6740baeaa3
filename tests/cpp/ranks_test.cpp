// Communicators, sharding and files. The ranks are threads, so the sanitizers see all of them.
#include <array>
#include <filesystem>
#include <thread>

#include "support.h"

namespace hopstore::test {
namespace {

namespace wg = wholegraph;

using Comm = const Communicator&;

void on_ranks(int size, const std::function<void(Comm)>& work) {
  const UniqueId id = UniqueId::create();
  std::vector<std::jthread> ranks(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks[rank] = std::jthread([&, rank] { work(Communicator(id, rank, size, Seconds(60))); });
  }
}

struct Folder {
  std::string path = testing::TempDir() + "hopstore-rows-" + std::to_string(getpid()) + "/";

  Folder() { std::filesystem::create_directory(path); }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
};

TEST(Communicator, TradesLongMessagesAndSplits) {
  on_ranks(3, [](Comm comm) {
    const auto letter = [](int from, int to) { return std::string(from * 300'000, 'a' + to); };
    const int rank = comm.rank();
    EXPECT_TRUE(comm.all_to_all({letter(rank, 0), letter(rank, 1), letter(rank, 2)}) ==
                std::vector({letter(0, rank), letter(1, rank), letter(2, rank)}));
    const std::optional<Communicator> pair = comm.split(rank == 1 ? -1 : 0, -rank);
    EXPECT_EQ(pair.has_value(), rank != 1);
    if (pair) {
      EXPECT_EQ(pair->all_gather(std::to_string(rank)), std::vector<std::string>({"2", "0"}));
    }
  });
}

template <typename Seen, typename Thrown>
void expect_delivered(Comm comm, const Thrown& error) {
  const auto step = [&] {
    if (comm.rank() == 1) throw error;
    comm.together("inner", [&] { comm.barrier(); });
  };
  if (comm.rank() == 1) {
    EXPECT_THROW(comm.together("outer", step), Thrown);
  } else {
    EXPECT_ERROR(Seen, comm.together("outer", step), "failed on rank 1");
  }
}

TEST(Communicator, DeliversFailuresAndNamesWhoHasLeft) {
  on_ranks(2, [](Comm comm) {
    expect_delivered<std::domain_error>(comm, std::domain_error("no"));
    expect_delivered<std::system_error>(comm, std::system_error(ENOENT, std::generic_category()));
    expect_delivered<OutOfMemory>(comm, std::bad_alloc());
    expect_delivered<CommError>(comm, std::bad_cast());
    const Communicator twin = comm.split(0).value_or(comm);
    EXPECT_ERROR(CommError, twin.barrier(comm.rank() == 0 ? "a" : "b"), "b on rank 1");
    if (comm.rank() == 1) return;
    EXPECT_ERROR(CommError, comm.barrier(), "rank 1 closed");
  });
  EXPECT_ERROR(CommError, Communicator(UniqueId::create(), 1, 3, Seconds(0.01)), "ranks 0, 2");
}

TEST(Sharding, RanksShareTablesAndGraphs) {
  std::mt19937_64 rng(0);
  const Ids values = iota(600'000);
  const Ids src = random_ids(rng, 900, 50);
  const Ids dst = random_ids(rng, 900, 50);
  const Graph whole = Graph::from_edges(src, dst, 50);
  const Ids seeds = iota(9);
  const Ids expected = to_vector(sample_neighbors(whole, seeds, {{3, 2}}).edge_ids);
  on_ranks(3, [&](Comm comm) {
    const int rank = comm.rank();
    const Table table = shard(comm, Table::borrow(values), {{}, Partition{599'999, 0, 1}});
    EXPECT_TRUE(to_vector(table.whole()) == values);
    EXPECT_EQ(table.slice(0, 599'997, 600'000).owners().offsets, (Ids{0, 2, 2, 3}));
    EXPECT_EQ(to_vector(join_shards(comm, Ids(rank, rank)).whole()), (Ids{1, 2, 2}));
    EXPECT_ERROR(std::invalid_argument, sharded_zeros(comm, {rank}, DType::kInt8), "the same");
    const auto own = [&](const ArrayView& ids) { return ids.rows(300 * rank, 300 * (rank + 1)); };
    for (const Graph& graph : {shard(comm, whole), join_edges(comm, own(src), own(dst), 50)}) {
      EXPECT_EQ(to_vector(sample_neighbors(graph, seeds, {{3, 2}}).edge_ids), expected);
    }
  });
}

TEST(Sharding, GraphsKeepTheirWeightsAndTimes) {
  std::mt19937_64 rng(0);
  for (const std::int64_t edges : {900, 1, 0}) {
    const std::array columns{random_ids(rng, edges, 50), random_ids(rng, edges, 50),
                             random_ids(rng, edges, 3), random_ids(rng, edges, 20)};
    const auto list = [&](std::int64_t begin, std::int64_t end) {
      const auto part = [&](int i) { return ArrayView(columns[i]).rows(begin, end); };
      return EdgeList{part(0), part(1), 50, std::nullopt, part(2), part(3)};
    };
    const auto picks = [ids = iota(50)](const Graph& graph) {
      return std::pair(
          to_vector(sample_neighbors(graph, ids, {.fanouts = {3}, .weighted = true}).edge_ids),
          to_vector(sample_neighbors(graph, ids, {.fanouts = {3}, .seed_times = ids}).edge_ids));
    };
    const Graph whole = Graph::from_edges(list(0, edges));
    on_ranks(3, [&](Comm comm) {
      const EdgeList own = list(edges * comm.rank() / 3, edges * (comm.rank() + 1) / 3);
      EXPECT_EQ(picks(shard(comm, whole)), picks(whole));
      EXPECT_EQ(picks(join_edges(comm, own)), picks(whole));
      const Graph bare = Graph::from_edges(columns[0], columns[1], 50);
      EXPECT_ERROR(std::invalid_argument, shard(comm, comm.rank() == 1 ? bare : whole), "weights");
    });
  }
}

TEST(RowFiles, ReadsAnyPatternAcrossFiles) {
  const Folder folder;
  const Ids values = iota(5000);
  std::vector<RowFile> files;
  for (const auto& [begin, end] : {std::pair(0, 1001), {1001, 1001}, {1001, 5000}}) {
    const std::string path = folder.path + std::to_string(files.size());
    write_rows("test", path, ArrayView(values).rows(begin, end));
    files.push_back(raw_file("test", path, 8));
  }
  for (const RowPattern pattern : {RowPattern{998}, {990, 2, 5}, {1, 3, 999}}) {
    const Table table = Table::zeros({12, 2}, DType::kInt64);
    read_rows("test", files, pattern, table.slice(1, 1, 2).whole());
    Ids expected(24);
    for (int i = 0; i < 12; ++i) {
      expected[(2 * i) + 1] = pattern.first + (i / pattern.run * pattern.period) + i % pattern.run;
    }
    EXPECT_EQ(to_vector(table.whole()), expected);
  }
  Ids two(2);
  EXPECT_ERROR(std::invalid_argument, read_rows("test", files, {4999}, two), "5000 rows in all");
  std::filesystem::resize_file(files[0].path, 11);
  EXPECT_ERROR(std::invalid_argument, read_rows("test", files, {}, two), "0 is incomplete");
  EXPECT_ERROR(std::invalid_argument, raw_file("test", files[0].path, 8), "0 is incomplete");
  EXPECT_ERROR(std::invalid_argument, raw_file("test", folder.path, 8), "a regular file");
  EXPECT_ERROR(std::system_error, write_rows("test", folder.path + "no/file", two), "no/file");
}

TEST(RowFiles, RanksLoadInTurnAndStoreTheirOwnRows) {
  const Folder folder;
  const std::vector<std::string> all{folder.path + "all"};
  const std::vector<std::string> parts{folder.path + "0", folder.path + "1"};
  write_rows("test", all[0], Ids{1, 2, 3, 4, 5, 6, 7});
  on_ranks(2, [&](Comm comm) {
    const wg::Memory memory{comm, wg::MemoryType::kDistributed, wg::Location::kHost};
    const Table table = wg::allocate("test", memory, {}, {8}, DType::kInt64, {});
    wg::load("test", comm, table, all, 2);
    wg::store("test", comm, table, parts[comm.rank()]);
    wg::scatter("test", memory, table, Ids{-1, comm.rank()}, Ids{9, 9});
    wg::load("test", comm, table, parts, 0);
    EXPECT_EQ(to_vector(table.whole()), (Ids{1, 2, 5, 6, 3, 4, 7, 0}));
  });
}

}  // namespace
}  // namespace hopstore::test
