// Launchers, and the engines that the library loads by itself.
#include "bindings.h"
#include "hopstore/comm.h"

namespace hopstore::bindings {

void bind_engines(nb::module_& module) {
  nb::class_<Launch>(module, "Launch")
      .def_prop_ro("is_torchrun",
                   [](const Launch& self) { return self.launcher == Launcher::kTorchrun; })
      .def_ro("rank", &Launch::rank)
      .def_ro("size", &Launch::size)
      .def_ro("may_span_hosts", &Launch::may_span_hosts);
  module.def("find_launch", &find_launch);
  module.def(
      "launched", [](double timeout) { return Communicator::launched(Seconds(timeout)); },
      "timeout"_a, WithoutGil());
  module.def(
      "meet_on_this_host",
      [](std::string_view name, int rank, int size, double timeout) {
        return Communicator::on_this_host(UniqueId::named(name), rank, size, Seconds(timeout));
      },
      "name"_a, "rank"_a, "size"_a, "timeout"_a, WithoutGil());

  nb::class_<EngineInfo>(module, "EngineInfo")
      .def_ro("name", &EngineInfo::name)
      .def_ro("version", &EngineInfo::version)
      .def_ro("path", &EngineInfo::path)
      .def_ro("absence", &EngineInfo::absence);
  module.def("find_engines", &find_engines);
}

}  // namespace hopstore::bindings
