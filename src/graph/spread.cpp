// How a graph across hosts is laid out, and read.
#include "graph/spread.h"

#include <algorithm>
#include <stdexcept>

#include "core/message.h"
#include "graph/internal.h"
#include "hopstore/error.h"
#include "hopstore/hosts.h"
#include "table/internal.h"

namespace hopstore {
namespace {

/// The address that row 0 would have, if the whole table lay where the run's rows do.
std::byte* origin_of(const Table& table, std::size_t run) {
  const Spread& spread = *TableInternals::spread(table);
  const ArrayView& rows = spread.held.parts()[0].rows;
  const std::int64_t bytes = spread.runs[run].shift * rows.strides[0];
  // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer the sum could be out of bounds.
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::intptr_t>(rows.data) + bytes);
}

}  // namespace

bool spans_hosts(const Graph& graph) {
  return spans_hosts(graph.indptr());
}

std::optional<Communicator> hosts_of(const Graph& graph) {
  return hosts_of(graph.indptr());
}

std::string name_across_hosts(const Graph& graph) {
  std::string text = "graph";
  const auto add = [&](const Table& table, char separator) {
    const std::string& name = TableInternals::spread(table)->name;
    text += separator + name.substr(name.find(' ') + 1);  // An envelope has little room.
  };
  add(graph.indptr(), ' ');
  add(graph.indices(), '/');
  for_each_optional_table(graph.tables(),
                          [&](const std::optional<Table>& table, std::string_view /*name*/) {
                            if (table) add(*table, '/');
                          });
  return text;
}

void require_host_memory(std::string_view op, const Communicator& comm, Placement where) {
  if (comm.num_hosts() == 1 || !where.gpu_can_read()) return;
  throw Unsupported(message(op, "Expected a graph across hosts to be on the cpu, got ",
                            name_of(where),
                            ". To sample on GPUs, shard it over each host's ranks."));
}

void require_cut_alike(std::string_view op, const GraphTables& tables) {
  const auto& spread = TableInternals::spread(tables.indptr);
  if (spread == nullptr || spread->edge_offsets.empty()) {
    throw std::invalid_argument(message(op, "Expected tables across hosts to be those of a graph ",
                                        "that was sharded, got others. Use Graph.shard."));
  }
  std::vector<std::int64_t> node_offsets = tables.indptr.owners().offsets;
  --node_offsets.back();
  const auto require = [&](const Table& table, std::string_view name, bool of_nodes) {
    const auto& own = TableInternals::spread(table);
    const std::vector<std::int64_t>& wanted = of_nodes ? node_offsets : spread->edge_offsets;
    if (own != nullptr && own->comm.hosts() == spread->comm.hosts() &&
        table.owners().offsets == wanted) {
      return;
    }
    throw std::invalid_argument(message(op, "Expected ", name, " to be cut across the hosts at ",
                                        describe(wanted), ", got ",
                                        describe(table.owners().offsets), "."));
  };
  require(tables.indices, "indices", false);
  for_each_optional_table(tables, [&](const std::optional<Table>& table, std::string_view name) {
    if (table) require(*table, name, &table == &tables.positives);
  });
}

Table sealed_indptr(std::string_view op, const Table& indptr,
                    std::vector<std::int64_t> edge_offsets) {
  Spread spread = *TableInternals::spread(indptr);
  const int rank = spread.comm.rank();
  const auto own = indptr.local().values<const std::int64_t>();
  const std::int64_t first = edge_offsets[rank];
  const std::int64_t end = edge_offsets[rank + 1];
  const bool is_last = rank + 1 == spread.comm.size();
  // Kernels check offsets against the whole graph's edges, of which this host has only these.
  if (!own.empty() && (own.front() != first || !std::ranges::is_sorted(own) || own.back() > end ||
                       (is_last && own.back() != end))) {
    throw std::invalid_argument(message(op, "Expected indptr to rise from ", first, " to ", end,
                                        " from node ", indptr.owners().begin(),
                                        " on, got one that does not."));
  }
  if (const Run& run = spread.runs[spread.own_run()]; rank + 1 == run.first_rank + run.ranks)
    spread.held.whole().values<std::int64_t>()[indptr.owners().end() + run.shift] = end;
  spread.comm.barrier(op);
  spread.edge_offsets = std::move(edge_offsets);
  return TableInternals::with_spread(std::move(spread), indptr.owners());
}

RunView::RunView(const Graph& graph, std::size_t run) {
  const GraphTables& tables = graph.tables();
  const std::vector<std::int64_t>& nodes = TableInternals::spread(tables.indptr)->bounds;
  const std::vector<std::int64_t>& edges = TableInternals::spread(tables.indices)->bounds;
  first_node = nodes[run];
  end_node = std::min(nodes[run + 1], graph.num_nodes());
  first_edge = edges[run];
  end_edge = edges[run + 1];
  std::size_t used = 0;
  view = view_by(graph, [&](const Table& table) {
    Segment& segment = segments_.at(used++);
    segment = {origin_of(table, run), 0, table.parts()[0].rows.strides[0]};
    return TableView{&segment, 1, nullptr, table.num_rows()};
  });
}

}  // namespace hopstore
