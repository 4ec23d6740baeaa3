// hopstore/embedding.h, and hopstore/wholegraph_embedding.h for pylibwholegraph.
#include "hopstore/embedding.h"

#include "bindings.h"
#include "hopstore/wholegraph_embedding.h"

namespace hopstore::bindings {
namespace {

using OwnedGradients = std::vector<std::pair<Array, Array>>;

std::vector<Gradients> views_of(const OwnedGradients& gradients) {
  std::vector<Gradients> views;
  for (const auto& [ids, rows] : gradients) views.push_back({ids, rows});
  return views;
}

void bind_optimizers(nb::module_& module) {
  nb::enum_<Optimizer>(module, "Optimizer")
      .value("sgd", Optimizer::kSgd)
      .value("adagrad", Optimizer::kAdagrad)
      .value("rmsprop", Optimizer::kRmsProp)
      .value("adam", Optimizer::kAdam);
  nb::class_<OptimizerOptions>(module, "OptimizerOptions")
      .def(nb::init<Optimizer>(), "kind"_a)
      .def_ro("kind", &OptimizerOptions::kind)
      .def(
          "set",
          [](OptimizerOptions& self, std::string_view op, std::string_view name, float value) {
            wholegraph::set_parameter(op, self, name, value);
          },
          "op"_a, "name"_a, "value"_a);
  nb::class_<StateLayout>(module, "StateLayout")
      .def_ro("name", &StateLayout::name)
      .def_ro("width", &StateLayout::width);
  module.def("state_layouts", &state_layouts, "kind"_a, "dim"_a);

  module.def(
      "fill_random",
      [](const Communicator& comm, const Table& table, bool is_uniform, float scale,
         std::uint64_t seed, const Stream& stream) {
        const auto shape = is_uniform ? Distribution::kUniform : Distribution::kBell;
        fill_random(comm, table, {shape, scale, seed}, stream);
      },
      "comm"_a, "table"_a, nb::kw_only(), "is_uniform"_a, "scale"_a, "seed"_a, "stream"_a,
      WithoutGil());
  module.def(
      "make_state",
      [](const Communicator& comm, const Table& weights, const OptimizerOptions& options,
         const Stream& stream) { return make_trainable(comm, weights, options, {}, stream).state; },
      "comm"_a, "weights"_a, "options"_a, "stream"_a, WithoutGil());
  module.def(
      "apply_gradients",
      [](const Communicator& comm, const Table& weights, const OptimizerOptions& options,
         const std::vector<Table>& state, const OwnedGradients& gradients, float lr,
         const Stream& stream) {
        apply_gradients(comm, {weights, options, state}, views_of(gradients), lr, stream);
      },
      "comm"_a, "weights"_a, "options"_a, "state"_a, "gradients"_a, "lr"_a, "stream"_a,
      WithoutGil());
}

void bind_whole_embedding(nb::module_& module) {
  using wholegraph::CachePolicy;
  using wholegraph::Embedding;
  using wholegraph::EmbeddingPlan;
  using wholegraph::Memory;

  nb::class_<CachePolicy>(module, "CachePolicy")
      .def(
          "__init__",
          [](CachePolicy* self, std::string_view op, const Memory& memory, std::uint8_t access,
             float ratio) {
            const CachePolicy policy{memory, wholegraph::Access{access}, ratio};
            policy.check(op);
            new (self) CachePolicy(policy);
          },
          "op"_a, "memory"_a, "access"_a, "ratio"_a);
  nb::class_<EmbeddingPlan>(module, "EmbeddingPlan")
      .def_static(
          "settled",
          [](std::string_view op, const Memory& memory, const Shape& shape,
             const std::optional<CachePolicy>& cache, const std::optional<Partition>& partition,
             std::int64_t round_robin) {
            return EmbeddingPlan{memory, shape, cache, partition, round_robin}.settled(op);
          },
          "op"_a, "memory"_a, "shape"_a, "cache"_a.none(), "partition"_a.none(), "round_robin"_a,
          WithoutGil())
      .def_ro("shape", &EmbeddingPlan::shape)
      .def_ro("partition", &EmbeddingPlan::partition)
      .def_ro("round_robin", &EmbeddingPlan::round_robin)
      .def_prop_ro("stored_rows", &EmbeddingPlan::stored_rows)
      .def(
          "row_stride",
          [](const EmbeddingPlan& self, std::string_view dtype) {
            return self.row_stride(parse_dtype("create_embedding", dtype));
          },
          "dtype"_a)
      .def(
          "rows_of",
          [](const EmbeddingPlan& self, std::string_view op, const Array& ids,
             const Stream& stream) { return self.rows_of(op, ids, stream); },
          "op"_a, "ids"_a, "stream"_a, WithoutGil());
  nb::class_<Embedding>(module, "WholeEmbedding")
      .def(nb::init<EmbeddingPlan, Table>(), "plan"_a, "table"_a)
      .def_prop_ro("cached_rows", &Embedding::cached_rows)
      .def(
          "gather",
          [](const Embedding& self, std::string_view op, const Array& ids, std::string_view dtype,
             bool adjust, const Stream& stream) {
            return self.gather_rows(op, ids, parse_dtype(op, dtype), adjust, stream);
          },
          "op"_a, "ids"_a, "dtype"_a, "adjust"_a, "stream"_a, WithoutGil())
      .def("require_trainable", &Embedding::require_trainable, "op"_a)
      .def(
          "set_optimizer",
          [](Embedding& self, std::string_view op, const OptimizerOptions& options,
             const std::vector<Table>& state, const Stream& stream) {
            self.set_optimizer(op, std::make_shared<OptimizerOptions>(options), state, stream);
          },
          "op"_a, "options"_a, "state"_a, "stream"_a, WithoutGil())
      .def(
          "apply",
          [](Embedding& self, std::string_view op, const OwnedGradients& gradients, float lr,
             const Stream& stream) { self.apply(op, views_of(gradients), lr, stream); },
          "op"_a, "gradients"_a, "lr"_a, "stream"_a, WithoutGil())
      .def("drop_cache", &Embedding::drop_cache, "op"_a, "stream"_a, WithoutGil());
}

}  // namespace

void bind_embedding(nb::module_& module) {
  bind_optimizers(module);
  bind_whole_embedding(module);
}

}  // namespace hopstore::bindings
