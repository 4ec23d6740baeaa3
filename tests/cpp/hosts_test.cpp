// Tables, graphs and pipelines across hosts.
#include <atomic>

#include "random_case.h"
#include "support.h"
#include "threads_as_hosts.h"

namespace hopstore::test {
namespace {

std::vector<Ids> arrays_in(const TypedSample& sample) {
  std::vector<Ids> all;
  for (const auto& [ids, per_hop, batch] : sample.nodes)
    all.insert(all.end(), {to_vector(ids), per_hop, batch ? to_vector(*batch) : Ids{}});
  for (const auto& [ends, ids, per_hop] : sample.edges)
    all.insert(all.end(), {to_vector(ends), to_vector(ids), per_hop});
  for (const auto& ends : {sample.link_src, sample.link_dst})
    all.push_back(ends ? to_vector(*ends) : Ids{});
  return all;
}

TEST(Hosts, EveryWayOfSamplingEqualsThatOfOneProcess) {
  std::uint64_t first = 0;
  for (const auto& hosts : {std::vector{0, 1}, {0, 1, 0}, {0, 0, 1, 2}}) {
    on_hosts(hosts, [&](const Communicator& comm) {
      for (std::uint64_t number = first; number < first + 25; ++number) {
        RandomCase given(number);
        if (comm.rank() == static_cast<int>(number % 5)) {
          for (Ids* list : {&given.nodes, &given.destinations, &given.times}) list->clear();
        }
        int placed = 0;
        const Sampler sharded = given.sampler([&](const Graph& graph) {
          return number % 4 == 3 && placed++ == 1 ? graph : shard(comm, graph);
        });
        const std::uint64_t seed = number + comm.rank();
        EXPECT_EQ(arrays_in(sharded.sample(given.seeds(), seed)),
                  arrays_in(given.sampler().sample(given.seeds(), seed)))
            << number;
      }
    });
    first += 25;
  }
}

TEST(Hosts, RanksBuildAGraphFromTheirOwnEdges) {
  std::mt19937_64 rng(0);
  const Ids src = random_ids(rng, 900, 50);
  const Ids dst = random_ids(rng, 900, 40);
  const Ids values = random_ids(rng, 900, 4);
  const Graph whole = Graph::from_edges({src, dst, std::nullopt, std::nullopt, values, values});
  const Ids seeds = iota(50);
  on_hosts({0, 0, 1}, [&](const Communicator& comm) {
    const int rank = comm.rank();
    const auto own = [&](const ArrayView& all) {
      return all.rows(rank == 2 ? 900 : 450 * rank, rank == 0 ? 450 : 900);
    };
    const Graph graph = join_edges(
        comm, {own(src), own(dst), std::nullopt, std::nullopt, own(values), own(values)});
    for (const SampleOptions& options : {SampleOptions{.fanouts = {3, 2}, .weighted = true},
                                         SampleOptions{.fanouts = {-1}, .seed_times = seeds}}) {
      EXPECT_EQ(to_vector(sample_neighbors(graph, seeds, options).edge_ids),
                to_vector(sample_neighbors(whole, seeds, options).edge_ids));
    }
    Ids broken = to_vector(whole.indptr().whole());
    std::swap(broken[20], broken[21]);
    EXPECT_ERROR(std::invalid_argument,
                 shard(comm, Graph::from_tables(Table::borrow(broken), whole.indices())),
                 "to rise");
  });
}

TEST(Hosts, PipelinesFollowScattersAndEndAtAnyTime) {
  std::mt19937_64 rng(0);
  const Graph whole =
      Graph::from_edges(random_ids(rng, 3000, 200), random_ids(rng, 3000, 200), 200);
  on_hosts({0, 1, 1}, [&](const Communicator& comm) {
    const Graph graph = shard(comm, whole);
    const Table table = shard(comm, Table::copy_of(iota(200)));
    cache_remote_rows(table, likeliest_remote_rows(table, {graph}, 30), 30);
    EXPECT_EQ(num_cached_rows(table), 30);
    for (int epoch = 0; epoch < 3; ++epoch) {
      Pipeline pipeline({Sampler(graph, {4, 4}), {{table}}});
      const int count = 6 * ((comm.rank() + epoch) % 3);
      for (int i = 0; i < count; ++i) pipeline.submit({Ids{i, 199 - i}}, i);
      static_cast<void>(pipeline.wait(std::chrono::seconds(60)));
      Ids rows = iota(200);
      for (std::int64_t& row : rows) row += 1000 * epoch;
      table.scatter(iota(200), rows);
      for (int i = 0; i < std::min(count, 9); ++i) {
        const Batch batch = pipeline.next();
        Ids expected = to_vector(
            sample_neighbors(whole, Ids{i, 199 - i}, {{4, 4}, false, static_cast<std::uint64_t>(i)})
                .nodes);
        for (std::int64_t& row : expected) row += 1000 * epoch;
        EXPECT_EQ(to_vector(batch.node_rows[0]), expected);
      }
    }
  });
}

// A changed row cannot be told from a true one. All else must end in an error, or in sound arrays.
TEST(Hosts, WhatAPeerSendsIsCheckedBeforeUse) {
  std::mt19937_64 rng(0);
  const Ids values = random_ids(rng, 2000, 3);
  const Graph whole = Graph::from_edges(
      {random_ids(rng, 2000, 100), random_ids(rng, 2000, 100), 100, std::nullopt, values, values});
  const Ids seeds = iota(100);
  std::atomic<int> refusals{0};
  for (int trial = 0; trial < 250; ++trial) {
    const auto mail = std::make_shared<Mailboxes>();
    mail->hosts = {0, 1};
    std::atomic<int> until_fault{-1};
    mail->tamper = [&](int sender, std::string& bytes) {
      if (sender == 0 || until_fault-- != 0) return;
      const std::size_t words = std::min<std::size_t>(bytes.size() / 8, rng() % 2 == 0 ? 4 : 500);
      bytes[(8 * (rng() % words)) + (rng() % 2 == 0 ? 7 : 3)] ^= static_cast<char>(0xC0);
    };
    on_mailboxes(mail, [&](const Communicator& comm) {
      const Graph graph = shard(comm, whole);
      const Table table = shard(comm, Table::copy_of(seeds));
      const Trainable learned =
          make_trainable(comm, sharded_zeros(comm, {100, 9}, DType::kFloat32), {Optimizer::kSgd});
      if (comm.rank() == 1) until_fault = trial % 25;
      try {
        if (trial % 2 == 0) {
          const Array sums =
              learned.weights.aggregate(seeds, Ids{0, 3, 100}, {Reduce::kSum, seeds});
          apply_gradients(comm, learned, std::array{Gradients{Ids{0, 99}, sums}}, 1);
          static_cast<void>(table.aggregate(seeds, iota(101)));
        }
        const Sample sample = sample_neighbors(graph, seeds, {.fanouts = {2}, .seed_times = seeds});
        EXPECT_LT(std::ranges::max(to_vector(sample.nodes)), 100);
        table.scatter(seeds, table.gather(seeds));
      } catch (const CommError&) {
        ++refusals;
      }
    });
  }
  EXPECT_GT(refusals, 50);
}

}  // namespace
}  // namespace hopstore::test

#ifdef __SANITIZE_THREAD__
/// A loader's thread may read rows while a scatter writes them. The table's version then shows
/// that, and the batch is made again.
extern "C" const char* __tsan_default_suppressions() {
  return "race:hopstore::scatter_remote\n";
}
#endif
