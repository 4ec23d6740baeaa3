#include "table/spread.h"

#include <algorithm>
#include <atomic>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/hosts.h"
#include "table/internal.h"

namespace hopstore {
namespace {

std::atomic<std::int64_t> tables_made{0};

}  // namespace

std::size_t Spread::own_run() const {
  const auto is_own = [&](const Run& run) { return comm.rank() < run.first_rank + run.ranks; };
  return std::ranges::find_if(runs, is_own) - runs.begin();
}

std::string Spread::call(std::string_view op) const {
  return std::string(op) + " of " + name;
}

std::shared_ptr<const RemoteCache> Spread::current_cache() const {
  const std::scoped_lock lock(shared->mutex);
  return shared->cache;
}

std::vector<std::int64_t> held_offsets(const Communicator& comm,
                                       const std::vector<std::int64_t>& offsets) {
  const std::vector<int>& hosts = comm.hosts();
  std::vector<std::int64_t> held{0};
  for (int rank = 0; rank < comm.size(); ++rank) {
    const bool ends_run = rank + 1 == comm.size() || hosts[rank + 1] != hosts[rank];
    const std::int64_t rows = offsets[rank + 1] - offsets[rank] + (ends_run ? 1 : 0);
    held.push_back(held.back() + (hosts[rank] == hosts[comm.rank()] ? rows : 0));
  }
  return held;
}

Table spread_table(std::string_view op, const Communicator& comm, Table held,
                   const std::vector<std::int64_t>& offsets) {
  const std::int64_t number = std::ranges::max(gather_values(comm, op, tables_made.load())) + 1;
  tables_made = number;
  Spread spread{comm, "table " + std::to_string(number), {}, {}, std::move(held)};
  const std::vector<int>& hosts = comm.hosts();
  const std::vector<std::int64_t> places = held_offsets(comm, offsets);
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (rank == 0 || hosts[rank] != hosts[rank - 1]) {
      spread.runs.push_back(
          {rank, 0, hosts[rank] == hosts[comm.rank()], places[rank] - offsets[rank]});
      spread.bounds.push_back(offsets[rank]);
    }
    ++spread.runs.back().ranks;
  }
  spread.bounds.push_back(offsets.back());
  const Device device = spread.held.placement().device;
  spread.travels_on_gpus = device.is_gpu() && HostsInternals::connect_gpus(comm, op, device);
  return TableInternals::with_spread(std::move(spread), {offsets, comm.rank()});
}

Spread sliced(const std::shared_ptr<const Spread>& spread, int axis, std::int64_t begin,
              std::int64_t end) {
  Spread view = *spread;
  view.name += (axis == 0 ? "[" : "[:, ") + std::to_string(begin) + ":" + std::to_string(end) + "]";
  view.edge_offsets.clear();
  if (view.base == nullptr) view.base = spread;
  if (axis != 0) {
    view.held = view.held.slice(axis, begin, end);
    return view;
  }
  view.first_row += begin;
  for (std::int64_t& bound : view.bounds) bound = std::clamp(bound, begin, end) - begin;
  for (Run& run : view.runs) run.shift += begin;
  return view;
}

std::optional<Communicator> hosts_of(const Table& table) {
  const auto& spread = TableInternals::spread(table);
  return spread == nullptr ? std::nullopt : std::optional(spread->comm);
}

}  // namespace hopstore
