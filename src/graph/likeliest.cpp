// Ranks a table's rows by how many edges come from them.
//
// A node is in a batch about as often as it is a source: a hub is expanded more often than other
// nodes, but takes a smaller share of its edges.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <stdexcept>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/spread.h"

namespace hopstore {
namespace {

constexpr std::string_view kRanking = "likeliest_remote_rows";
constexpr std::int64_t kNodesAtOnce = std::int64_t{1} << 26;
constexpr std::int64_t kCountsAtOnce = std::int64_t{1} << 22;  // That arrive, from all ranks.

// Counts are compared by their exponent and the four bits after it.
constexpr std::int64_t kGrades = 64 << 4;
using Histogram = std::array<std::int64_t, kGrades>;

/// The best is 0.
std::int64_t grade_of(std::uint64_t count) {
  const int dropped = std::max(static_cast<int>(std::bit_width(count)) - 5, 0);
  return kGrades - 1 - ((dropped << 4) + static_cast<std::int64_t>(count >> dropped));
}

/// How often each node in [first, end) is a source of this rank's edges.
Array count_sources(const std::vector<Graph>& graphs, std::int64_t first, std::int64_t end) {
  Array counts = shared_table(kRanking, {end - first}, DType::kUInt32).whole();
  const auto of_node = counts.values<std::uint32_t>();
  for (const Graph& graph : graphs) {
    const Table indices = graph.indices().to(graph.placement().device.is_gpu() ? Placement::host()
                                                                               : graph.placement());
    const Owners& owners = graph.indices().owners();
    const IdReader sources(kRanking, "indices",
                           spans_hosts(indices)
                               ? indices.local()
                               : indices.whole().rows(owners.begin(), owners.end()));
    sources.for_each_block(0, sources.size(), graph.num_sources(),
                           [&](std::int64_t /*at*/, std::span<std::int64_t> block) {
                             for (const std::int64_t node : block) {
                               if (!in_range(node - first, end - first)) continue;
                               std::uint32_t& count = of_node[node - first];
                               count += count < UINT32_MAX ? 1 : 0;
                             }
                           });
  }
  return counts;
}

/// The same over all ranks' edges, for this rank's rows.
std::vector<std::uint64_t> count_own(const Communicator& comm, const Owners& owners,
                                     const std::vector<Graph>& graphs) {
  std::vector<std::uint64_t> totals(owners.end() - owners.begin());
  for (std::int64_t first = 0; first < owners.offsets.back(); first += kNodesAtOnce) {
    const std::int64_t end = std::min(first + kNodesAtOnce, owners.offsets.back());
    const Array counts = count_sources(graphs, first, end);
    const auto cut = [&](int rank) { return std::clamp(owners.offsets[rank], first, end); };
    std::int64_t longest = 0;
    for (int rank = 0; rank < comm.size(); ++rank)
      longest = std::max(longest, cut(rank + 1) - cut(rank));
    const std::int64_t step = kCountsAtOnce / comm.size();
    for (std::int64_t done = 0; done < longest; done += step) {
      const auto at = [&](int rank, std::int64_t rows) {
        return std::min(cut(rank) + rows, cut(rank + 1));
      };
      std::vector<Array> parts;
      parts.reserve(comm.size());
      for (int rank = 0; rank < comm.size(); ++rank) {
        parts.emplace_back(counts.rows(at(rank, done) - first, at(rank, done + step) - first),
                           counts.owner);
      }
      parts = HostsInternals::trade(comm, kRanking, parts);
      for (int rank = 0; rank < comm.size(); ++rank) {
        const Array sent = values_from(kRanking, rank, parts[rank], DType::kUInt32,
                                       at(owners.rank, done + step) - at(owners.rank, done));
        std::int64_t row = at(owners.rank, done) - owners.begin();
        for (const std::uint32_t count : sent.values<const std::uint32_t>()) totals[row++] += count;
      }
    }
  }
  return totals;
}

/// Calls `take(rank, rows)` for the best `count` rows of the hosts other than `host`, best first.
template <typename Take>
void walk_best(const Communicator& comm, const std::vector<Histogram>& histograms, int host,
               std::int64_t count, const Take& take) {
  for (std::int64_t grade = 0; grade < kGrades && count > 0; ++grade) {
    for (int rank = 0; rank < comm.size(); ++rank) {
      if (comm.hosts()[rank] == host) continue;
      const std::int64_t rows = std::clamp<std::int64_t>(histograms[rank][grade], 0, count);
      take(rank, rows);
      count -= rows;
    }
  }
}

}  // namespace

Array likeliest_remote_rows(const Table& table, const std::vector<Graph>& graphs,
                            std::int64_t count) {
  const std::optional<Communicator> hosts = hosts_of(table);
  if (!hosts) return allocate(kRanking, {0}, DType::kInt64);
  return made_across_hosts(*hosts, kRanking, [&](const Communicator& comm) {
    for (const Graph& graph : graphs) {
      if (graph.num_sources() == table.num_rows()) continue;
      throw std::invalid_argument(message(kRanking, "Expected graphs with a source for each row (",
                                          table.num_rows(), "), got ", graph.num_sources(), "."));
    }
    const Owners& owners = table.owners();
    const std::vector<std::uint64_t> totals = count_own(comm, owners, graphs);
    Histogram own{};
    for (const std::uint64_t total : totals) ++own[grade_of(total)];
    const std::vector<Histogram> histograms = gather_values(comm, kRanking, own);
    const Array ranked = shared_table(kRanking, {std::ssize(totals)}, DType::kInt64).whole();
    const auto rows = ranked.values<std::int64_t>();
    std::exclusive_scan(own.begin(), own.end(), own.begin(), std::int64_t{0});
    for (std::int64_t row = owners.begin(); const std::uint64_t total : totals)
      rows[own[grade_of(total)]++] = row++;

    const std::vector<std::int64_t> counts = gather_values(comm, kRanking, count);
    const auto shares_of = [&](int asker) {
      std::vector<std::int64_t> shares(comm.size());
      walk_best(comm, histograms, comm.hosts()[asker], counts[asker],
                [&](int rank, std::int64_t taken) { shares[rank] += taken; });
      return shares;
    };
    std::vector<Array> parts;
    parts.reserve(comm.size());
    for (int asker = 0; asker < comm.size(); ++asker)
      parts.emplace_back(ranked.rows(0, shares_of(asker)[comm.rank()]), ranked.owner);
    parts = HostsInternals::trade(comm, kRanking, parts);

    const std::vector<std::int64_t> shares = shares_of(comm.rank());
    std::vector<std::span<const std::int64_t>> left;
    for (int rank = 0; rank < comm.size(); ++rank) {
      left.push_back(values_from(kRanking, rank, parts[rank], DType::kInt64, shares[rank])
                         .values<const std::int64_t>());
      require_sent_within(kRanking, rank, left.back(), owners.offsets[rank],
                          owners.offsets[rank + 1]);
    }
    Array best = allocate(kRanking, {std::reduce(shares.begin(), shares.end())}, DType::kInt64);
    auto next = best.values<std::int64_t>().begin();
    walk_best(comm, histograms, comm.hosts()[comm.rank()], count,
              [&](int rank, std::int64_t taken) {
                next = std::ranges::copy(left[rank].first(taken), next).out;
                left[rank] = left[rank].subspan(taken);
              });
    return best;
  });
}

}  // namespace hopstore
