#include "hopstore/graph.h"

#include "bindings.h"
#include "graph/compress.h"
#include "graph/internal.h"
#include "graph/values.h"

namespace hopstore::bindings {

void bind_graph(nb::module_& module) {
  using Count = std::optional<std::int64_t>;
  using MaybeArray = std::optional<Array>;
  using MaybeTable = std::optional<Table>;

  nb::class_<GraphTables>(module, "GraphTables")
      .def(nb::init<Table, Table, MaybeTable, Count, MaybeTable, MaybeTable, MaybeTable,
                    MaybeTable>(),
           "indptr"_a, "indices"_a, "edge_ids"_a = nb::none(), "num_sources"_a = nb::none(),
           "times"_a = nb::none(), "weights"_a = nb::none(), "aliases"_a = nb::none(),
           "positives"_a = nb::none())
      .def_ro("indptr", &GraphTables::indptr, nb::rv_policy::copy)
      .def_ro("indices", &GraphTables::indices, nb::rv_policy::copy)
      .def_ro("edge_ids", &GraphTables::edge_ids, nb::rv_policy::copy)
      .def_ro("times", &GraphTables::times, nb::rv_policy::copy)
      .def_ro("weights", &GraphTables::weights, nb::rv_policy::copy)
      .def_ro("aliases", &GraphTables::aliases, nb::rv_policy::copy)
      .def_ro("positives", &GraphTables::positives, nb::rv_policy::copy);

  nb::class_<OwnedEdges>(module, "EdgeList")
      .def(nb::init<Array, Array, Count, Count, MaybeArray, MaybeArray>(), "src"_a, "dst"_a,
           "num_nodes"_a.none(), "num_sources"_a.none(), "weights"_a.none(), "times"_a.none());

  nb::class_<Graph>(module, "Graph")
      .def_static(
          "from_edges",
          [](const OwnedEdges& edges, const Stream& stream) {
            return Graph::from_edges(edges.view(), stream);
          },
          "edges"_a, "stream"_a, WithoutGil())
      .def_static(
          "from_csc",
          [](const Array& indptr, const Array& indices, const Stream& stream) {
            return Graph::from_csc(indptr, indices, stream);
          },
          "indptr"_a, "indices"_a, "stream"_a, WithoutGil())
      .def_static("from_tables", nb::overload_cast<GraphTables>(&Graph::from_tables), "tables"_a,
                  WithoutGil())
      .def(
          "with_weights",
          [](const Graph& self, std::string_view op, std::string_view name, const Array& weights,
             const Stream& stream) { return with_weights(op, name, self, weights, stream); },
          "op"_a, "name"_a, "weights"_a, "stream"_a, WithoutGil())
      .def(
          "with_times",
          [](const Graph& self, std::string_view op, std::string_view name, const Array& times,
             bool of_sources, const Stream& stream) {
            return with_times(op, name, self, times, of_sources, stream);
          },
          "op"_a, "name"_a, "times"_a, "of_sources"_a, "stream"_a, WithoutGil())
      .def_prop_ro("num_nodes", &Graph::num_nodes)
      .def_prop_ro("num_sources", &Graph::num_sources)
      .def_prop_ro("num_edges", &Graph::num_edges)
      .def_prop_ro("tables", &Graph::tables, nb::rv_policy::copy)
      .def_prop_ro("placement", &Graph::placement)
      .def("to", &Graph::to, "where"_a, "stream"_a, WithoutGil())
      .def("validate", &Graph::validate, WithoutGil());

  module.def(
      "compress_pairs",
      [](std::string_view op, std::string_view major_name, const Array& major,
         std::string_view minor_name, const Array& minor) {
        return compress_pairs(op, IdReader(op, major_name, major), IdReader(op, minor_name, minor));
      },
      "op"_a, "major_name"_a, "major"_a, "minor_name"_a, "minor"_a, WithoutGil());
  module.def(
      "checked_times",
      [](std::string_view op, std::string_view name, std::string_view item, std::int64_t count,
         const Array& times,
         const Stream& stream) { return checked_times({op, name, item, count}, times, stream); },
      "op"_a, "name"_a, "item"_a, "count"_a, "times"_a, "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
