#include "hopstore/table.h"

#include <algorithm>
#include <stdexcept>

#include "bindings.h"
#include "core/message.h"
#include "table/internal.h"
#include "table/peers.h"

namespace hopstore::bindings {
namespace {

std::vector<Device> gpus_at(const std::vector<int>& indices) {
  std::vector<Device> gpus(indices.size());
  std::ranges::transform(indices, gpus.begin(), Device::gpu);
  return gpus;
}

Table join_tables(const std::vector<Table>& tables, const std::optional<Array>& row_map) {
  constexpr std::string_view kOp = "Table.from_parts";
  std::vector<Table::Part> parts;
  for (const Table& table : tables) {
    if (TableInternals::disk(table) || spans_hosts(table) || TableInternals::row_map(kOp, table)) {
      throw std::invalid_argument(
          message(kOp, "Expected plain rows, got a table with an order, a cache or other hosts."));
    }
    parts.insert(parts.end(), table.parts().begin(), table.parts().end());
  }
  return Table::from_parts(std::move(parts), row_map);
}

Table pin_rows(std::string_view op, const Array& rows) {
  if (rows.device.is_gpu() || !rows.is_dense()) {
    throw std::invalid_argument(message(op, "Expected dense rows on the host, got the strides ",
                                        describe(rows.strides), " on ", name_of(rows.device), "."));
  }
  return Table::from_parts({{Region::pin(op, rows.owner, rows.data, rows.nbytes()), rows}});
}

}  // namespace

void bind_table(nb::module_& module) {
  nb::enum_<Reduce>(module, "Reduce")
      .value("sum", Reduce::kSum)
      .value("mean", Reduce::kMean)
      .value("max", Reduce::kMax);
  nb::class_<Table>(module, "Table")
      .def_static(
          "zeros",
          [](const Shape& shape, std::string_view dtype, Placement where, const Stream& stream) {
            return Table::zeros(shape, parse_dtype("Table.zeros", dtype), where, stream);
          },
          "shape"_a, "dtype"_a, "where"_a, "stream"_a, WithoutGil())
      .def_static(
          "copy_of",
          [](const Array& rows, std::optional<Placement> where, const Stream& stream) {
            return Table::copy_of(rows, where, stream);
          },
          "rows"_a, "where"_a.none(), "stream"_a, WithoutGil())
      .def_static(
          "borrow",
          [](const Array& rows, bool writable, bool pinned) {
            return (pinned ? Table::borrow_pinned : Table::borrow)(rows, rows.owner, writable);
          },
          "rows"_a, "writable"_a, "pinned"_a)
      .def_static(
          "map_file",
          [](int fd, std::string_view name, std::int64_t offset, const Shape& shape,
             std::string_view dtype) {
            return Table::map_file(fd, name, offset, shape, parse_dtype("open", dtype));
          },
          "fd"_a, "name"_a, "offset"_a, "shape"_a, "dtype"_a)
      .def_static(
          "in_region",
          [](Region& region, std::int64_t offset, const Shape& shape, std::string_view dtype,
             const Shape& strides) {
            return Table::in_region(region.shared_from_this(), offset, shape,
                                    parse_dtype("Table.in_region", dtype), strides);
          },
          "region"_a, "offset"_a, "shape"_a, "dtype"_a, "strides"_a)
      .def_static("from_parts", &join_tables, "tables"_a, "row_map"_a = nb::none(), WithoutGil())
      .def_static("pin", &pin_rows, "op"_a, "rows"_a, WithoutGil())
      .def("parts",
           [](const Table& self) {
             std::vector<Table> tables;
             for (const Table::Part& part : self.parts()) {
               tables.push_back(Table::from_parts({part}));
             }
             return tables;
           })
      .def(
          "row_map",
          [](const Table& self, std::string_view op) { return TableInternals::row_map(op, self); },
          "op"_a, WithoutGil())
      .def_prop_ro("shape", &Table::shape)
      .def_prop_ro("dtype", [](const Table& self) { return name_of(self.dtype()); })
      .def_prop_ro(
          "nbytes",
          [](const Table& self) { return dense_bytes("Table", self.shape(), self.dtype()); })
      .def_prop_ro("region", [](const Table& self) { return self.parts()[0].region; })
      .def_prop_ro("offset",
                   [](const Table& self) {
                     return self.parts()[0].rows.data - self.parts()[0].region->data();
                   })
      .def_prop_ro("version", &Table::version)
      .def(
          "overlaps",
          [](const Table& self, const Table& other) {
            return std::ranges::any_of(
                self.parts(), [&](const Table::Part& part) { return overlaps(other, part.rows); });
          },
          "other"_a)
      .def_prop_ro("placement", &Table::placement)
      .def_prop_ro("rows_on_gpu", &Table::rows_on_gpu)
      .def_prop_ro("is_flat", &Table::is_flat)
      .def("to", &Table::to, "where"_a, "stream"_a, WithoutGil())
      .def("hot_rows_within", &Table::hot_rows_within, "nbytes"_a, "ordered"_a)
      .def(
          "tiered",
          [](const Table& self, int gpu, std::int64_t hot_rows, const std::optional<Array>& order,
             const Stream& stream) { return self.tiered({gpu}, hot_rows, order, stream); },
          "gpu"_a, "hot_rows"_a, "order"_a.none(), "stream"_a, WithoutGil())
      .def(
          "tiered_over",
          [](const Table& self, const std::vector<int>& gpus, std::int64_t hot_rows,
             const std::optional<Array>& order, const Stream& stream) {
            return self.tiered_over(gpus_at(gpus), hot_rows, order, stream);
          },
          "gpus"_a, "hot_rows"_a, "order"_a.none(), "stream"_a, WithoutGil())
      .def_prop_ro("gpus",
                   [](const Table& self) {
                     std::vector<int> indices;
                     for (const Device gpu : self.gpus()) indices.push_back(gpu.index);
                     return indices;
                   })
      .def(
          "seen_from", [](const Table& self, int gpu) { return self.seen_from({gpu}); }, "gpu"_a,
          WithoutGil())
      .def(
          "in_group",
          [](const Table& self, std::string_view op, const std::vector<int>& gpus) {
            return in_group(op, self, gpus_at(gpus));
          },
          "op"_a, "gpus"_a)
      .def("can_move", &can_move)
      .def(
          "shareable_copy",
          [](const Table& self, std::string_view op) { return shareable_copy(op, self); }, "op"_a,
          WithoutGil())
      .def("whole", &Table::whole)
      .def("own_rows",
           [](const Table& self) {
             return Table::from_parts({{self.parts()[0].region, self.local()}});
           })
      .def_prop_ro("strides", [](const Table& self) { return self.parts()[0].rows.strides; })
      .def_prop_ro("rank", [](const Table& self) { return self.owners().rank; })
      .def_prop_ro("rank_offsets", [](const Table& self) { return self.owners().offsets; })
      .def(
          "owned_as",
          [](const Table& self, const Shape& offsets, int rank) {
            return self.owned_as({offsets, rank});
          },
          "offsets"_a, "rank"_a)
      .def("slice", &Table::slice, "axis"_a, "begin"_a, "end"_a)
      .def(
          "gather",
          [](const Table& self, const Array& ids, std::optional<std::string_view> dtype,
             const Stream& stream) {
            return self.gather(ids, dtype ? parse_dtype("gather", *dtype) : self.dtype(), stream);
          },
          "ids"_a, "dtype"_a.none(), "stream"_a, WithoutGil())
      .def(
          "aggregate",
          [](const Table& self, const Array& ids, const Array& offsets, Reduce reduce,
             const std::optional<Array>& weights, const Stream& stream) {
            return self.aggregate(ids, offsets, {reduce, weights}, stream);
          },
          "ids"_a, "offsets"_a, "reduce"_a, "weights"_a.none(), "stream"_a, WithoutGil())
      .def(
          "gather_into",
          [](const Table& self, const Array& ids, const Array& out, const Stream& stream) {
            self.gather_into(ids, out, stream);
          },
          "ids"_a, "out"_a, "stream"_a, WithoutGil())
      .def(
          "scatter",
          [](const Table& self, const Array& ids, const Array& rows, const Stream& stream) {
            self.scatter(ids, rows, stream);
          },
          "ids"_a, "rows"_a, "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
