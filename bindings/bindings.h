// hopstore._core is private: it mirrors the C++ interface, and python/hopstore gives it its face.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "hopstore/sampler.h"

namespace hopstore::bindings {

namespace nb = nanobind;
using namespace nb::literals;

/// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Before 3.14, Python ends a daemon thread that wakes during interpreter exit by unwinding
      // it, which aborts the process at the first destructor. Like 3.14, wait for the end instead.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

using WithoutGil = nb::call_guard<Unlocked>;

/// An `EdgeList` that keeps its arrays alive.
struct OwnedEdges {
  Array src;
  Array dst;
  std::optional<std::int64_t> num_nodes;
  std::optional<std::int64_t> num_sources;
  std::optional<Array> weights;
  std::optional<Array> times;

  [[nodiscard]] EdgeList view() const { return {src, dst, num_nodes, num_sources, weights, times}; }
};

/// The same for `Seeds`.
struct OwnedSeeds {
  Array nodes;
  std::optional<Array> destinations;
  std::optional<Array> times;

  [[nodiscard]] Seeds view() const { return {nodes, destinations, times}; }
};

/// The Python object that `array` is, if a Python allocator made it, and else None.
nb::object allocated_object(const Array& array);

void bind_gpu(nb::module_& module);
void bind_array(nb::module_& module);
void bind_region(nb::module_& module);
void bind_table(nb::module_& module);
void bind_disk(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_sample(nb::module_& module);
void bind_loader(nb::module_& module);
void bind_comm(nb::module_& module);
void bind_relay(nb::module_& module);
void bind_files(nb::module_& module);
void bind_sharding(nb::module_& module);
void bind_hosts(nb::module_& module);
void bind_engines(nb::module_& module);
void bind_ingest(nb::module_& module);
void bind_wholegraph(nb::module_& module);
void bind_embedding(nb::module_& module);

}  // namespace hopstore::bindings
