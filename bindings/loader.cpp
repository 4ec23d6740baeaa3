#include "hopstore/loader.h"

#include "bindings.h"

namespace hopstore::bindings {

void bind_loader(nb::module_& module) {
  module.def("batch_seed", &batch_seed, "seed"_a, "epoch"_a, "batch"_a);
  module.def("epoch_order", &epoch_order, "count"_a, "seed"_a, "epoch"_a, WithoutGil());

  // Copies, so that one array that is kept does not keep the whole batch.
  nb::class_<Batch>(module, "Batch")
      .def_ro("sample", &Batch::sample)
      .def_ro("node_rows", &Batch::node_rows, nb::rv_policy::copy)
      .def_ro("edge_rows", &Batch::edge_rows, nb::rv_policy::copy)
      .def_ro("means", &Batch::means, nb::rv_policy::copy)
      .def_ro("sample_seconds", &Batch::sample_seconds)
      .def_ro("gather_seconds", &Batch::gather_seconds)
      .def_ro("copy_seconds", &Batch::copy_seconds);

  nb::class_<TypedTable>(module, "TypedTable")
      .def(nb::init<Table, std::size_t, bool>(), "table"_a, "type"_a = 0, "is_fused"_a = false);

  nb::class_<TrafficMeter>(module, "TrafficMeter")
      .def(nb::init<>())
      .def("total", &TrafficMeter::total)
      .def("__getstate__",
           [](const TrafficMeter& self) {
             const Traffic total = self.total();
             return std::vector{total.bytes_sent, total.remote_rows, total.cached_rows};
           })
      .def("__setstate__", [](TrafficMeter& self, const std::vector<std::int64_t>& counts) {
        const Traffic total{counts.at(0), counts.at(1), counts.at(2)};
        (new (&self) TrafficMeter())->add(total);
      });

  nb::class_<Pipeline>(module, "Pipeline")
      .def(
          "__init__",
          [](Pipeline* self, const Sampler& sampler, std::vector<TypedTable> node_tables,
             std::vector<TypedTable> edge_tables, std::string_view index_dtype, int gpu,
             int threads, int depth, std::vector<std::vector<int>> cores) {
            // The last reference to a table may need the GIL, so a failure must not drop it.
            const BatchSpec spec{sampler,
                                 std::move(node_tables),
                                 std::move(edge_tables),
                                 parse_dtype("loader", index_dtype),
                                 {gpu}};
            const Unlocked unlocked;
            new (self) Pipeline(spec, {threads, depth, std::move(cores)});
          },
          "sampler"_a, nb::kw_only(), "node_tables"_a = nb::tuple(), "edge_tables"_a = nb::tuple(),
          "index_dtype"_a = "int64", "gpu"_a = -1, "threads"_a = 0, "depth"_a = 0,
          "cores"_a = nb::tuple())
      .def(
          "submit",
          [](Pipeline& self, const OwnedSeeds& seeds, std::uint64_t seed) {
            self.submit(seeds.view(), seed);
          },
          "seeds"_a, "seed"_a, WithoutGil())
      .def_prop_ro("spans_hosts", &Pipeline::spans_hosts)
      .def("count_in", &Pipeline::count_in, "meter"_a)
      .def("full", &Pipeline::full)
      .def(
          "wait",
          [](Pipeline& self, std::int64_t milliseconds) {
            return self.wait(std::chrono::milliseconds(milliseconds));
          },
          "milliseconds"_a, WithoutGil())
      .def("next", &Pipeline::next, "stream"_a, WithoutGil())
      .def("stop", &Pipeline::stop, WithoutGil());
}

}  // namespace hopstore::bindings
