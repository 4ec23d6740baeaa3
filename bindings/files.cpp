// Files of raw rows, which fill tables.
#include "hopstore/files.h"

#include "bindings.h"

namespace hopstore::bindings {

void bind_files(nb::module_& module) {
  nb::class_<RowFile>(module, "RowFile")
      .def(nb::init<std::string, std::int64_t, std::int64_t>(), "path"_a, "rows"_a, "offset"_a)
      .def_ro("path", &RowFile::path)
      .def_ro("rows", &RowFile::rows);
  module.def("raw_file", &raw_file, "op"_a, "path"_a, "row_bytes"_a, WithoutGil());
  module.def(
      "read_rows",
      [](std::string_view op, const std::vector<RowFile>& files, std::int64_t first,
         const Table& target, const Stream& stream) {
        read_rows(op, files, {first}, target.whole(), stream);
        target.parts()[0].region->note_write();
      },
      "op"_a, "files"_a, "first"_a, "target"_a, "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
