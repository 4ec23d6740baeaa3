#include "hopstore/comm.h"

#include <algorithm>
#include <stdexcept>

#include "bindings.h"
#include "comm/failure.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::bindings {
namespace {

/// Lets Ctrl-C end a wait. Python runs signal handlers on its main thread alone.
void run_signal_handlers() {
  if (gettid() != getpid() || Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::string_view view_of(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

nb::bytes bytes_of(const UniqueId& id) {
  return nb::bytes(id.bytes.data(), id.bytes.size());
}

UniqueId id_of(const nb::bytes& bytes) {
  UniqueId id;
  if (bytes.size() != id.bytes.size()) {
    throw std::invalid_argument(message("Communicator", "Expected a unique id of ", id.bytes.size(),
                                        " bytes, got ", bytes.size(), "."));
  }
  view_of(bytes).copy(id.bytes.data(), id.bytes.size());
  return id;
}

template <typename Call>
std::vector<nb::bytes> received(const Call& call) {
  const std::vector<std::string> parts = (Unlocked(), call());
  std::vector<nb::bytes> list;
  list.reserve(parts.size());
  for (const std::string& part : parts) list.emplace_back(part.data(), part.size());
  return list;
}

/// That of an OSError, or else one for which Python picks the same subclass.
int errno_of(nb::handle error) {
  if (int code = 0; nb::try_cast(error.attr("errno"), code)) return code;
  for (const auto& [type, code] : {std::pair(PyExc_FileNotFoundError, ENOENT),
                                   {PyExc_FileExistsError, EEXIST},
                                   {PyExc_NotADirectoryError, ENOTDIR},
                                   {PyExc_IsADirectoryError, EISDIR},
                                   {PyExc_PermissionError, EACCES},
                                   {PyExc_TimeoutError, ETIMEDOUT}}) {
    if (nb::isinstance(error, type)) return code;
  }
  return EIO;
}

/// The core's exception that Python would see as the type of `error`.
std::exception_ptr exception_like(nb::handle error, const std::string& text, nb::handle gpu_error) {
  const auto is = [&](nb::handle type) { return nb::isinstance(error, type); };
  if (is(PyExc_TypeError)) return std::make_exception_ptr(TypeError(text));
  if (is(PyExc_IndexError)) return std::make_exception_ptr(std::out_of_range(text));
  if (is(PyExc_ValueError)) return std::make_exception_ptr(std::invalid_argument(text));
  if (is(PyExc_MemoryError)) return std::make_exception_ptr(OutOfMemory(text));
  if (is(PyExc_NotImplementedError)) return std::make_exception_ptr(Unsupported(text));
  if (is(gpu_error)) return std::make_exception_ptr(GpuError(text));
  if (is(PyExc_OSError)) {
    return std::make_exception_ptr(comm::RelayedSystemError(errno_of(error), text));
  }
  const nb::str name(error.type().attr("__name__"));
  return std::make_exception_ptr(std::runtime_error(name.c_str() + (": " + text)));
}

}  // namespace

void bind_comm(nb::module_& module) {
  set_interrupt_check(run_signal_handlers);
  module.def("default_timeout", [] { return default_timeout().count(); });
  module.def("host_name", &host_name);
  module.def("create_unique_id", [] { return bytes_of(UniqueId::create()); });
  module.def("unique_id_for_hosts", [] { return bytes_of(UniqueId::for_hosts()); });
  module.def(
      "named_unique_id", [](std::string_view name) { return bytes_of(UniqueId::named(name)); },
      "name"_a);

  nb::class_<Traffic>(module, "Traffic")
      .def_ro("bytes_sent", &Traffic::bytes_sent)
      .def_ro("remote_rows", &Traffic::remote_rows)
      .def_ro("cached_rows", &Traffic::cached_rows);

  nb::class_<Communicator>(module, "Communicator")
      .def(
          "__init__",
          [](Communicator* self, const nb::bytes& id, int rank, int size, double timeout) {
            const UniqueId unique = id_of(id);
            const Unlocked unlocked;
            new (self) Communicator(unique, rank, size, Seconds(timeout));
          },
          "id"_a, "rank"_a, "size"_a, "timeout"_a)
      .def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def_prop_ro("timeout", [](const Communicator& self) { return self.timeout().count(); })
      .def_prop_ro("hosts", &Communicator::hosts)
      .def_prop_ro("engine", &Communicator::engine)
      .def_prop_ro("traffic", &Communicator::traffic)
      .def_prop_ro("is_open", &Communicator::is_open)
      .def("barrier", &Communicator::barrier, "op"_a, WithoutGil())
      .def(
          "all_gather",
          [](const Communicator& self, const nb::bytes& data, std::string_view op) {
            return received([&, bytes = view_of(data)] { return self.all_gather(bytes, op); });
          },
          "data"_a, "op"_a)
      .def(
          "all_to_all",
          [](const Communicator& self, const std::vector<nb::bytes>& parts) {
            std::vector<std::string_view> views(parts.size());
            std::ranges::transform(parts, views.begin(), view_of);
            return received([&] { return self.all_to_all(views); });
          },
          "parts"_a)
      .def("split", &Communicator::split, "color"_a, "key"_a, WithoutGil())
      .def("require_same", &Communicator::require_same, "op"_a, "what"_a, "value"_a, WithoutGil())
      .def("begin_step", &Communicator::begin_step, "op"_a)
      .def(
          "end_step",
          [gpu_error = nb::handle(module.attr("GpuError"))](const Communicator& self,
                                                            std::string_view op, nb::handle error,
                                                            const std::string& text) {
            const auto failure = error.is_none() ? nullptr : exception_like(error, text, gpu_error);
            const Unlocked unlocked;
            self.end_step(op, failure);
          },
          "op"_a, "error"_a.none(), "text"_a)
      .def("close", &Communicator::close);
}

}  // namespace hopstore::bindings
