// hopstore/wholegraph.h, for pylibwholegraph.
#include "hopstore/wholegraph.h"

#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "table/same_files.h"

namespace hopstore::bindings {
namespace {

namespace wg = wholegraph;

void bind_memory(nb::module_& module) {
  nb::class_<wg::Memory>(module, "WholeMemory")
      .def(
          "__init__",
          [](wg::Memory* self, const Communicator& comm, std::uint8_t type, std::uint8_t location) {
            new (self) wg::Memory{comm, wg::MemoryType{type}, wg::Location{location}};
          },
          "comm"_a, "type"_a, "location"_a)
      .def_prop_ro("offers_whole", &wg::Memory::offers_whole)
      .def_prop_ro("offers_chunks", &wg::Memory::offers_chunks)
      .def_prop_ro("scatters_together", &wg::Memory::scatters_together)
      .def(
          "require_reachable",
          [](const wg::Memory& self, std::string_view op) { wg::require_reachable(op, self); },
          "op"_a)
      .def(
          "supports", [](const wg::Memory& self, int gpu) { return wg::supports(self, {gpu}); },
          "gpu"_a, WithoutGil())
      .def(
          "allocate",
          [](const wg::Memory& self, std::string_view op, int gpu, const Shape& shape,
             std::string_view dtype, const std::optional<Partition>& partition,
             const Stream& stream) {
            return wg::allocate(op, self, {gpu}, shape, parse_dtype(op, dtype), partition, stream);
          },
          "op"_a, "gpu"_a, "shape"_a, "dtype"_a, "partition"_a.none(), "stream"_a, WithoutGil())
      .def(
          "scatter",
          [](const wg::Memory& self, std::string_view op, const Table& table, const Array& ids,
             const Array& rows,
             const Stream& stream) { wg::scatter(op, self, table, ids, rows, stream); },
          "op"_a, "table"_a, "ids"_a, "rows"_a, "stream"_a, WithoutGil())
      .def(
          "load",
          [](const wg::Memory& self, std::string_view op, const Table& table,
             const std::vector<std::string>& paths, std::int64_t round_robin,
             const Stream& stream) { wg::load(op, self.comm, table, paths, round_robin, stream); },
          "op"_a, "table"_a, "paths"_a, "round_robin"_a, "stream"_a, WithoutGil())
      .def(
          "store",
          [](const wg::Memory& self, std::string_view op, const Table& table,
             const std::string& path,
             const Stream& stream) { wg::store(op, self.comm, table, path, stream); },
          "op"_a, "table"_a, "path"_a, "stream"_a, WithoutGil());
  module.def(
      "wholegraph_sub_table",
      [](std::string_view op, const Table& table, const Shape& starts, const Shape& ends) {
        return wg::sub_table(op, table, starts, ends);
      },
      "op"_a, "table"_a, "starts"_a, "ends"_a);
  module.def(
      "require_same_files",
      [](std::string_view op, const Communicator& comm, const std::vector<RowFile>& files) {
        require_same_files(op, comm, files);
      },
      "op"_a, "comm"_a, "files"_a, WithoutGil());
  module.def(
      "wholegraph_gather",
      [](std::string_view op, const Table& table, const Array& ids, std::string_view dtype,
         const Stream& stream) {
        return wg::gather_rows(op, table, ids, parse_dtype(op, dtype), stream);
      },
      "op"_a, "table"_a, "ids"_a, "dtype"_a, "stream"_a, WithoutGil());
}

void bind_graph_calls(nb::module_& module) {
  module.def(
      "wholegraph_sample",
      [](std::string_view op, const Table& row_ptr, const Table& columns,
         const std::optional<Table>& weights, const Array& centers, std::int64_t max_count,
         std::uint64_t seed, bool with_centers, bool with_edges, const Stream& stream) {
        const wg::Neighbors found = wg::sample(op, {row_ptr, columns, weights}, centers,
                                               {max_count, seed, with_centers, with_edges}, stream);
        std::vector<Array> wanted{found.offsets, found.columns};
        if (with_centers) wanted.push_back(found.centers);
        if (with_edges) wanted.push_back(found.edges);
        return wanted;
      },
      "op"_a, nb::kw_only(), "row_ptr"_a, "columns"_a, "weights"_a.none(), "centers"_a,
      "max_count"_a, "seed"_a, "with_centers"_a, "with_edges"_a, "stream"_a, WithoutGil());
  module.def(
      "wholegraph_append_unique",
      [](std::string_view op, const Array& targets, const Array& neighbors, const Stream& stream) {
        const wg::Unique unique = wg::append_unique(op, targets, neighbors, stream);
        return std::pair(unique.nodes, unique.mapping);
      },
      "op"_a, "targets"_a, "neighbors"_a, "stream"_a, WithoutGil());
  module.def(
      "wholegraph_add_self_loops",
      [](std::string_view op, const Array& row_ptr, const Array& columns, const Array& out_row_ptr,
         const Array& out_columns, const Stream& stream) {
        wg::add_self_loops(op, {row_ptr, columns}, {out_row_ptr, out_columns}, stream);
      },
      "op"_a, "row_ptr"_a, "columns"_a, "out_row_ptr"_a, "out_columns"_a, "stream"_a, WithoutGil());
  module.def(
      "wholegraph_random",
      [](std::string_view op, std::uint64_t seed, std::uint64_t subsequence, const Array& out) {
        (is_float(out.dtype) ? wg::random_exponentials : wg::random_integers)(op, seed, subsequence,
                                                                              out);
      },
      "op"_a, "seed"_a, "subsequence"_a, "out"_a, WithoutGil());
  module.def(
      "wholegraph_test_rows",
      [](std::string_view op, const Array& input, std::int64_t count, const Stream& stream) {
        return wg::test_rows(op, input, count, stream);
      },
      "op"_a, "input"_a, "count"_a, "stream"_a, WithoutGil());
}

}  // namespace

void bind_wholegraph(nb::module_& module) {
  bind_memory(module);
  bind_graph_calls(module);
}

}  // namespace hopstore::bindings
