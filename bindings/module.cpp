#include <system_error>

#include "bindings.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "hopstore/system.h"
#include "hopstore/threads.h"

namespace hopstore::bindings {
namespace {

/// nanobind itself maps the standard exceptions to IndexError, ValueError and MemoryError.
void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const Unsupported& error) {
    PyErr_SetString(PyExc_NotImplementedError, error.what());
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  }
}

void bind_system(nb::module_& module) {
  nb::class_<SystemInfo>(module, "SystemInfo")
      .def_ro("compiler", &SystemInfo::compiler)
      .def_ro("vector_unit", &SystemInfo::vector_unit)
      .def_ro("usable_cores", &SystemInfo::usable_cores)
      .def_ro("available_bytes", &SystemInfo::available_bytes)
      .def_ro("private_huge_pages", &SystemInfo::private_huge_pages)
      .def_ro("shared_huge_pages", &SystemInfo::shared_huge_pages);
  module.def("num_threads", &num_threads);
  module.def("set_num_threads", &set_num_threads, "count"_a);
  module.def("pool_idle_bytes", &pool_idle_bytes);
  module.def("pool_limit", &pool_limit);
  module.def("set_pool_limit", &set_pool_limit, "nbytes"_a, WithoutGil());
  module.def("system_info", &system_info);
  module.attr("version") = HOPSTORE_VERSION;
}

}  // namespace
}  // namespace hopstore::bindings

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace hopstore;
  using namespace hopstore::bindings;
  nb::set_leak_warnings(false);  // Tables that a program holds until it exits are no leak.
  nb::register_exception_translator(translate);
  const nb::exception<GpuError> gpu_error(module, "GpuError", PyExc_RuntimeError);
  const nb::exception<CommError> comm_error(module, "CommError", PyExc_RuntimeError);
  bind_system(module);
  bind_gpu(module);
  bind_array(module);
  bind_region(module);
  bind_table(module);
  bind_disk(module);
  bind_graph(module);
  bind_sample(module);
  bind_comm(module);
  bind_loader(module);
  bind_relay(module);
  bind_hosts(module);
  bind_engines(module);
  bind_files(module);
  bind_sharding(module);
  bind_ingest(module);
  bind_wholegraph(module);
  bind_embedding(module);
}
