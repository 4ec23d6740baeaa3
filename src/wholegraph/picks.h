// The edges that a sample chooses, before their columns are read.
#pragma once

#include <cstdint>
#include <string_view>

#include "hopstore/wholegraph.h"
#include "kernels/cpu/hop.h"

namespace hopstore::wholegraph {

/// Dense and int64.
struct Picks {
  Array offsets;
  Array centers;
  Array edges;
};

/// By weight if there are `weights`, which it borrows.
[[nodiscard]] WholeGraphPicker picker_of(std::string_view op, const std::optional<Table>& weights,
                                         const NeighborOptions& options);

/// `row_ptr` is flat and on the host, and counts up to `num_edges`.
[[nodiscard]] Picks pick_on_cpu(std::string_view op, const Table& row_ptr, std::int64_t num_edges,
                                const WholeGraphPicker& picker, const cpu::Frontier& frontier);

[[noreturn]] void throw_bad_weight(std::string_view op, double weight, std::int64_t edge);

/// Collective, inside `across_hosts`. The picks of one process, on the host. `nodes` are checked.
[[nodiscard]] Picks pick_across_hosts(std::string_view op, const Communicator& comm,
                                      const Csr& graph, std::span<const std::int64_t> nodes,
                                      const NeighborOptions& options, const Stream& stream);

}  // namespace hopstore::wholegraph
