#include <array>
#include <tuple>

#include "comm/hosts.h"
#include "hopstore/hosts.h"
#include "hopstore/wholegraph_embedding.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/transfer.h"
#include "wholegraph/checks.h"
#include "wholegraph/embedding_cache.h"
#include "wholegraph/round_robin.h"

namespace hopstore::wholegraph {
namespace {

void require_suitable(std::string_view op, const CachePolicy& cache, const Memory& memory) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    throw std::invalid_argument(message(
        op, "Expected ", rule, ", got a cache of type ", static_cast<int>(cache.memory.type),
        ", location ", static_cast<int>(cache.memory.location), " and access ",
        static_cast<int>(cache.access), " for type ", static_cast<int>(memory.type), "."));
  };
  cache.check(op);
  require(memory.type != MemoryType::kHierarchy, "no cache with hierarchy memory");
  if (cache.memory.comm == memory.comm) {
    require(cache.memory.location == Location::kDevice && cache.memory.type >= memory.type,
            "a cache on the embedding's communicator to be on the GPU, and of a type that is not "
            "below the embedding's (continuous, chunked, distributed)");
  } else {
    require(cache.access == Access::kReadOnly && cache.memory.offers_chunks(),
            "a cache on another communicator to be read-only, and continuous or chunked");
  }
}

}  // namespace

void CachePolicy::check(std::string_view op) const {
  if (ratio >= 1.0F / 512 && ratio <= 1) return;
  throw std::domain_error(message(op, "Expected a cache ratio in [1/512, 1], got ", ratio, "."));
}

void set_parameter(std::string_view op, OptimizerOptions& options, std::string_view name,
                   float value) {
  OptimizerOptions changed = options;
  float decoupled = changed.decoupled ? 1 : 0;
  const bool is_adam = options.kind == Optimizer::kAdam;
  const std::array<std::tuple<std::string_view, float*, bool>, 6> known{{
      {"weight_decay", &changed.weight_decay, true},
      {"epsilon", &changed.epsilon, options.kind != Optimizer::kSgd},
      {"alpha", &changed.alpha, options.kind == Optimizer::kRmsProp},
      {"beta1", &changed.beta1, is_adam},
      {"beta2", &changed.beta2, is_adam},
      {"adam_w", &decoupled, is_adam},
  }};
  std::string names;
  for (const auto& [each, place, applies] : known) {
    if (!applies) continue;
    names.append(names.empty() ? "" : ", ") += each;
    if (each != name) continue;
    *place = value;
    changed.decoupled = decoupled > 0.5F;
    changed.check(op);
    options = changed;
    return;
  }
  throw std::invalid_argument(
      message(op, "Expected one of this optimizer's parameters (", names, "), got '", name, "'."));
}

EmbeddingPlan EmbeddingPlan::settled(std::string_view op) const {
  EmbeddingPlan plan = *this;
  memory.comm.together(op, [&] {
    if (shape.size() != 2 || !in_range(shape[0], kTooMany) || shape[1] < 1 || shape[1] > kTooMany) {
      throw std::invalid_argument(
          message(op, "Expected a 2-D shape with 1 or more columns, got ", describe(shape), "."));
    }
    if (!in_range(round_robin, std::int64_t{1} << 31)) {
      throw std::domain_error(
          message(op, "Expected round_robin_size in [0, 2^31), got ", round_robin, "."));
    }
    if (cache) require_suitable(op, *cache, memory);
    if (cache) plan.partition.reset();
    if (plan.partition) plan.round_robin = 0;
    memory.comm.require_same(op, "shape, round_robin_size and cache ratio",
                             describe(shape) + ", " + std::to_string(plan.round_robin) + " and " +
                                 (cache ? std::to_string(cache->ratio) : "none"));
  });
  return plan;
}

std::int64_t EmbeddingPlan::stored_rows() const {
  if (round_robin == 0) return shape[0];
  const int ranks = memory.comm.size();
  return ranks * dealt_rows(shape[0], round_robin, 0, ranks);
}

std::int64_t EmbeddingPlan::row_stride(DType dtype) const {
  return round_up(shape[1], 16 / size_of(dtype));
}

Array EmbeddingPlan::rows_of(std::string_view op, const ArrayView& ids,
                             const Stream& stream) const {
  require_ids<std::logic_error>(op, "indices", ids);
  Array rows = IdReader(op, "ids", on_host(op, ids, stream), true).read_all(shape[0]);
  const int ranks = memory.comm.size();
  const std::int64_t share = stored_rows() / ranks;
  for (std::int64_t& id : rows.values<std::int64_t>()) {
    if (id < 0 || round_robin == 0) continue;
    const std::int64_t block = id / round_robin;
    id = (block % ranks * share) + (block / ranks * round_robin) + (id % round_robin);
  }
  return rows;
}

Embedding::Embedding(EmbeddingPlan plan, Table table)
    : plan_(std::move(plan)),
      table_(std::move(table)),
      cache_(plan_.cache ? EmbeddingCache::make(table_, *plan_.cache) : nullptr) {}

Embedding::~Embedding() = default;

template <typename Read>
void Embedding::read(std::string_view op, const ArrayView& ids, bool adjust, const Stream& stream,
                     const Read& from) const {
  const auto step = [&] {
    Array rows(ids, nullptr);
    if (plan_.round_robin > 0) {
      rows = plan_.rows_of(op, ids, stream);
      if (ids.device.is_gpu())
        rows = copy_to(op, rows, ids.device, gpu::with_scratch_outputs(op, stream.handle));
    }
    if (cache_ != nullptr && adjust) {
      finish_work(op, table_, stream);
      cache_->watch(op, rows, stream);
    }
    from(cache_ != nullptr ? cache_->front() : table_, rows);
  };
  const std::optional<Communicator> hosts = hosts_of(table_);
  hosts ? across_hosts(*hosts, op, [&](const Communicator& /*comm*/) { step(); }) : step();
}

void Embedding::gather(std::string_view op, const ArrayView& ids, const ArrayView& out, bool adjust,
                       const Stream& stream) const {
  read(op, ids, adjust, stream, [&](const Table& table, const ArrayView& rows) {
    wholegraph::gather(op, table, rows, out, stream);
  });
}

Array Embedding::gather_rows(std::string_view op, const ArrayView& ids, DType dtype, bool adjust,
                             const Stream& stream) const {
  Array out;
  read(op, ids, adjust, stream, [&](const Table& table, const ArrayView& rows) {
    out = wholegraph::gather_rows(op, table, rows, dtype, stream);
  });
  return out;
}

void Embedding::require_trainable(std::string_view op) const {
  if (options_ != nullptr)
    throw Unsupported(message(op, "Expected an embedding without an optimizer, got one with."));
  if (!is_float(table_.dtype()) || size_of(table_.dtype()) > 4) {
    throw std::invalid_argument(
        message(op, "Expected float32, float16 or bfloat16 to train, got ", table_.dtype(), "."));
  }
  const std::optional<CachePolicy>& cache = plan_.cache;
  if (cache && (cache->access != Access::kReadWrite || cache->memory.comm != plan_.memory.comm)) {
    throw std::invalid_argument(
        message(op, "Expected no cache, or a read-write one on the ",
                "embedding's communicator, to train. Got a read-only one."));
  }
}

void Embedding::set_optimizer(std::string_view op, std::shared_ptr<const OptimizerOptions> options,
                              std::vector<Table> state, const Stream& stream) {
  const Communicator& comm = plan_.memory.comm;
  comm.together(op, [&] {
    require_trainable(op);
    state = make_trainable(comm, table_, *options, std::move(state), stream).state;
  });
  state_ = std::move(state);
  options_ = std::move(options);
  if (!spans_hosts(table_)) cache_ = nullptr;  // Each step would empty it.
}

void Embedding::apply(std::string_view op, std::span<const Gradients> gradients, float lr,
                      const Stream& stream) {
  const Communicator& comm = plan_.memory.comm;
  comm.together(op, [&] {
    if (options_ == nullptr) {
      throw std::invalid_argument(
          message(op, "Expected an embedding with an optimizer, got one without."));
    }
    std::vector<Array> rows;
    std::vector<Gradients> stored(gradients.begin(), gradients.end());
    for (Gradients& each : stored) {
      require_ids<std::logic_error>(op, "indices", each.ids);
      if (plan_.round_robin > 0) each.ids = rows.emplace_back(plan_.rows_of(op, each.ids, stream));
    }
    apply_gradients(comm, {cache_ != nullptr ? cache_->front() : table_, *options_, state_}, stored,
                    lr, stream, {.skip_negative = true});
  });
  if (cache_ != nullptr) cache_->note_written(op, stream);
}

void Embedding::drop_cache(std::string_view op, const Stream& stream) {
  if (!plan_.cache) return;
  plan_.memory.comm.together(op, [&] {
    finish_work(op, table_, stream);
    if (cache_ != nullptr) cache_->drop();
  });
}

std::int64_t Embedding::cached_rows() const {
  return cache_ != nullptr ? cache_->size() : 0;
}

}  // namespace hopstore::wholegraph
