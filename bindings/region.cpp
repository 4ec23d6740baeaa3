#include "hopstore/region.h"

#include <numeric>
#include <stdexcept>

#include "bindings.h"
#include "core/message.h"
#include "memory/shared_gpu.h"

namespace hopstore::bindings {
namespace {

std::shared_ptr<SharedGpuMemory> receive_gpu_memory(std::string_view op,
                                                    const std::vector<int>& fds,
                                                    const Shape& tile_bytes, std::int64_t bytes,
                                                    Region& counter) {
  if (fds.size() != tile_bytes.size() || bytes < 0 ||
      bytes > std::accumulate(tile_bytes.begin(), tile_bytes.end(), std::int64_t{0})) {
    throw std::invalid_argument(message(op, "Expected ", fds.size(), " tiles that hold ", bytes,
                                        " bytes, got the sizes ", describe(tile_bytes), "."));
  }
  auto memory = std::make_shared<SharedGpuMemory>();
  for (const int fd : fds) memory->tiles.push_back(Descriptor::duplicate(op, fd));
  memory->tile_bytes = tile_bytes;
  memory->bytes = bytes;
  memory->counter = counter.shared_from_this();
  return memory;
}

}  // namespace

void bind_region(nb::module_& module) {
  nb::class_<SharedGpuMemory>(module, "SharedGpuMemory")
      .def_static("receive", &receive_gpu_memory, "op"_a, "fds"_a, "tile_bytes"_a, "size"_a,
                  "counter"_a)
      .def_prop_ro("fds",
                   [](const SharedGpuMemory& self) {
                     std::vector<int> fds;
                     fds.reserve(self.tiles.size());
                     for (const Descriptor& tile : self.tiles) fds.push_back(tile.get());
                     return fds;
                   })
      .def_ro("tile_bytes", &SharedGpuMemory::tile_bytes)
      .def_ro("size", &SharedGpuMemory::bytes)
      .def_prop_ro("counter", [](const SharedGpuMemory& self) { return self.counter; })
      .def(
          "map",
          [](SharedGpuMemory& self, std::string_view op, int gpu) {
            return map_shared_gpu(op, self.shared_from_this(), {gpu});
          },
          "op"_a, "gpu"_a, WithoutGil());

  nb::class_<Region>(module, "Region")
      .def_prop_ro("gpu_memory",
                   [](const Region& self) {
                     return self.gpu_memory() ? std::optional(self.gpu_memory()) : std::nullopt;
                   })
      .def_static("attach_shared", &Region::attach_shared, "op"_a, "fd"_a, "size"_a, "pinned"_a,
                  WithoutGil())
      .def_static("map_file", &Region::map_file, "op"_a, "fd"_a, "name"_a, "size"_a)
      .def_prop_ro("is_file", [](const Region& self) { return self.kind() == Region::Kind::kFile; })
      .def_prop_ro("is_borrowed",
                   [](const Region& self) { return self.kind() == Region::Kind::kBorrowed; })
      .def_prop_ro("is_pinned", [](const Region& self) { return self.placement().is_pinned; })
      .def_prop_ro("writable", &Region::writable)
      .def_prop_ro("fd", &Region::fd)
      .def_prop_ro("size", &Region::size)
      .def("is_attachable", &Region::is_attachable, WithoutGil());
}

}  // namespace hopstore::bindings
