#include "hopstore/disk.h"

#include "bindings.h"
#include "table/internal.h"
#include "table/on_disk.h"

namespace hopstore::bindings {

void bind_disk(nb::module_& module) {
  nb::class_<OnDisk>(module, "OnDisk")
      .def_prop_ro("stored", [](const OnDisk& self) { return self.stored; })
      .def_prop_ro("name", [](const OnDisk& self) { return self.rows.name(); })
      .def_prop_ro("cache_fd", [](const OnDisk& self) { return self.rows.cache().fd(); })
      .def(
          "offset_of",
          [](const OnDisk& self, const Table& view) {
            return view.parts()[0].rows.data - self.stored.parts()[0].rows.data;
          },
          "view"_a)
      .def("stats", [](const OnDisk& self) {
        const CacheStats now = self.rows.cache().stats();
        return Shape{now.hits, now.misses,   now.reads, now.bytes_read,
                     now.rows, now.capacity, now.bytes};
      });
  module.def("on_disk", &TableInternals::disk, "table"_a,
             nb::sig("def on_disk(table: Table) -> OnDisk | None"));
  module.def(
      "keep_on_disk",
      [](const std::vector<std::pair<Table, std::string>>& named, std::int64_t budget) {
        std::vector<StoredTable> tables;
        tables.reserve(named.size());
        for (const auto& [table, name] : named) tables.push_back({table, name});
        return keep_on_disk(tables, budget);
      },
      "tables"_a, "budget"_a, WithoutGil());
  module.def(
      "table_on_disk",
      [](std::string_view op, const Table& stored, const std::string& name, std::int64_t capacity,
         int cache_fd) { return table_on_disk(op, {stored, name}, capacity, cache_fd); },
      "op"_a, "stored"_a, "name"_a, "capacity"_a, "cache_fd"_a, WithoutGil());
  module.def(
      "copy_table",
      [](std::string_view op, const Table& table, Placement where, const Stream& stream) {
        Table copy = new_table(op, table.shape(), table.dtype(), where);
        copy_rows(op, table, 0, copy.whole(), stream);
        return copy;
      },
      "op"_a, "table"_a, "where"_a, "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
