#include <nanobind/stl/function.h>

#include "bindings.h"
#include "ingest/edge_sorter.h"
#include "ingest/id_map.h"
#include "ingest/plain_text.h"

namespace hopstore::bindings {
namespace {

std::string_view as_text(const Array& bytes) {
  const auto values = bytes.values<const std::uint8_t>();
  return {reinterpret_cast<const char*>(values.data()), values.size()};
}

template <typename T>
nb::bytes as_bytes(std::span<const T> values) {
  return nb::bytes(values.data(), values.size_bytes());
}

void bind_id_map(nb::module_& module) {
  using ingest::IdMap;
  // Integers alone, or offsets and bytes.
  using Column = std::pair<Array, std::optional<Array>>;

  module.attr("no_row") = ingest::kNoRow;
  nb::class_<IdMap>(module, "IdMap")
      .def(nb::init<std::shared_ptr<ingest::Allowance>>(), "allowance"_a)
      .def_prop_ro("size", &IdMap::size)
      .def_prop_ro("num_words", &IdMap::num_words)
      .def(
          "number",
          [](IdMap& self, const std::vector<Column>& columns, bool add, const Array& rows) {
            std::vector<ingest::IdColumn> views;
            views.reserve(columns.size());
            for (const auto& [values, bytes] : columns) {
              views.push_back({values.values<const std::int64_t>(), bytes.has_value(),
                               bytes ? as_text(*bytes) : std::string_view()});
            }
            self.number(views, add, rows.values<std::uint32_t>());
          },
          "columns"_a, "add"_a, "rows"_a, WithoutGil())
      .def(
          "integers",
          [](const IdMap& self, std::int64_t begin, std::int64_t end) {
            return as_bytes(self.integers(begin, end));
          },
          "begin"_a, "end"_a)
      .def(
          "spellings",
          [](const IdMap& self, std::int64_t begin, std::int64_t bytes) {
            const ingest::Spellings found = self.spellings(begin, bytes);
            return std::pair(as_bytes<std::int64_t>(found.offsets), as_bytes<char>(found.bytes));
          },
          "begin"_a, "nbytes"_a);
}

void bind_edge_sorter(nb::module_& module) {
  using ingest::EdgeSorter;
  using ingest::SortedEdges;

  nb::class_<SortedEdges>(module, "SortedEdges")
      .def_ro("nodes", &SortedEdges::nodes, nb::rv_policy::copy)
      .def_ro("degrees", &SortedEdges::degrees, nb::rv_policy::copy)
      .def_ro("sources", &SortedEdges::sources, nb::rv_policy::copy)
      .def_ro("ids", &SortedEdges::ids, nb::rv_policy::copy)
      .def_ro("times", &SortedEdges::times, nb::rv_policy::copy)
      .def_ro("payload", &SortedEdges::payload, nb::rv_policy::copy);

  nb::class_<EdgeSorter>(module, "EdgeSorter")
      .def(
          "__init__",
          [](EdgeSorter* self, std::shared_ptr<ingest::Allowance> allowance, std::int64_t memory,
             bool has_times, std::int64_t payload_bytes, bool undirected) {
            new (self)
                EdgeSorter(std::move(allowance), {memory, has_times, payload_bytes, undirected});
          },
          "allowance"_a, nb::kw_only(), "memory"_a, "has_times"_a, "payload_bytes"_a,
          "undirected"_a)
      .def(
          "add",
          [](EdgeSorter& self, const Array& sources, const Array& destinations, const Array& times,
             const Array& payload) {
            self.add({sources.values<const std::uint32_t>(),
                      destinations.values<const std::uint32_t>(),
                      times.values<const std::int64_t>(), payload.values<const std::uint8_t>()});
          },
          "sources"_a, "destinations"_a, "times"_a, "payload"_a, WithoutGil())
      .def("rest", &EdgeSorter::rest, WithoutGil())
      .def("drain", &EdgeSorter::drain, "take"_a, WithoutGil())
      .def_prop_ro("is_in_order", &EdgeSorter::is_in_order)
      .def_prop_ro("added", [](const EdgeSorter& self) { return self.counts().added; })
      .def_prop_ro("loops", [](const EdgeSorter& self) { return self.counts().loops; })
      .def_prop_ro("repeats", [](const EdgeSorter& self) { return self.counts().repeats; });
}

}  // namespace

void bind_ingest(nb::module_& module) {
  nb::class_<ingest::Allowance>(module, "Allowance")
      .def(
          "__init__",
          [](ingest::Allowance* self, const nb::bytes& folder, std::int64_t bytes) {
            new (self) ingest::Allowance({folder.c_str(), folder.size()}, bytes);
          },
          "folder"_a, "nbytes"_a)
      .def_prop_ro("was_exceeded", &ingest::Allowance::was_exceeded);
  bind_id_map(module);
  bind_edge_sorter(module);

  module.def(
      "parse_plain",
      [](const Array& text, char delimiter, std::string_view kinds, const Array& integers,
         const Array& reals) {
        return ingest::parse_plain(as_text(text), delimiter, kinds, integers, reals);
      },
      "text"_a, "delimiter"_a, "kinds"_a, "integers"_a, "reals"_a, WithoutGil());
  module.def(
      "count_lines", [](const Array& text) { return ingest::count_lines(as_text(text)); }, "text"_a,
      WithoutGil());
}

}  // namespace hopstore::bindings
