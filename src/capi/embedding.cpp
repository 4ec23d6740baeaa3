#include "wholememory/embedding.h"

#include <algorithm>
#include <array>

#include "capi/call.h"
#include "comm/internal.h"
#include "hopstore/wholegraph_embedding.h"

namespace hopstore::capi {
namespace {

struct Optimizing : OptimizerOptions {
  static constexpr const char* kWhat = "an optimizer";
};

struct Caching : wholegraph::CachePolicy {
  static constexpr const char* kWhat = "a cache policy";
};

auto& optimizers() {
  return Registry<wholememory_embedding_optimizer_t, Optimizing>::instance();
}
auto& policies() {
  return Registry<wholememory_embedding_cache_policy_t, Caching>::instance();
}

/// A tensor that goes with this object, without a wait for the other ranks.
class OwnedTensor {
 public:
  OwnedTensor(Op op, wholememory_comm_t comm, const wholegraph::EmbeddingPlan& plan,
              std::int64_t width, DType dtype, std::int64_t stride) {
    wholememory_tensor_description_t description =
        description_of({plan.stored_rows(), width}, dtype);
    description.strides[0] = stride;
    std::vector<std::size_t> counts;
    if (plan.partition) counts.assign(plan.partition->begin(), plan.partition->end());
    name_ = add_tensor(op, &description, comm, static_cast<int>(plan.memory.type),
                       static_cast<int>(plan.memory.location),
                       plan.partition ? counts.data() : nullptr);
    handle_ = tensors().get(op, name_)->handle;
  }
  OwnedTensor(const OwnedTensor&) = delete;
  OwnedTensor& operator=(const OwnedTensor&) = delete;

  ~OwnedTensor() {
    tensors().remove(name_);
    handles().remove(handle_);
  }

  [[nodiscard]] wholememory_tensor_t name() const { return name_; }

  /// With the owners of its handle.
  [[nodiscard]] Table table(Op op) const {
    return table_of(op, name_, "the embedding")
        .owned_as(handles().get(op, handle_)->entries.owners());
  }

 private:
  wholememory_tensor_t name_;
  wholememory_handle_t handle_;
};

struct Learner {
  static constexpr const char* kWhat = "an embedding";

  Learner(Op op, wholememory_comm_t comm, const wholegraph::EmbeddingPlan& plan, DType type,
          int sms)
      : group(comm),
        dtype(type),
        max_blocks(sms),
        rows(op, comm, plan, plan.shape[1], type, plan.row_stride(type)),
        embedding(plan, rows.table(op)) {}

  [[nodiscard]] const Communicator& comm() const { return embedding.plan().memory.comm; }

  wholememory_comm_t group;
  DType dtype;
  int max_blocks;
  OwnedTensor rows;
  wholegraph::Embedding embedding;
  std::vector<std::unique_ptr<OwnedTensor>> state;
  std::vector<const char*> state_names{nullptr};
};

auto& learners() {
  return Registry<wholememory_embedding_t, Learner>::instance();
}

void* stream_of(std::int64_t number) {
  return reinterpret_cast<void*>(number);  // NOLINT(*-no-int-to-ptr)
}

}  // namespace

void release_embeddings(wholememory_comm_t comm) {
  for (const wholememory_embedding_t name : learners().names()) {
    if (const auto found = learners().find(name); found && found->group == comm)
      learners().remove(name);
  }
}

}  // namespace hopstore::capi

using namespace hopstore;
using namespace hopstore::capi;

wholememory_error_code_t wholememory_create_embedding_optimizer(
    wholememory_embedding_optimizer_t* optimizer, wholememory_optimizer_type_t optimizer_type) {
  clear(optimizer);
  return guarded(__func__, [&](Op op) {
    constexpr std::array kKinds{Optimizer::kSgd, Optimizer::kAdam, Optimizer::kRmsProp,
                                Optimizer::kAdagrad};
    wholememory_embedding_optimizer_t& result = output(op, optimizer);
    if (optimizer_type < 1 || optimizer_type > std::ssize(kKinds))
      throw NotImplemented(message(op, "Expected a type of 1 to 4, got ", optimizer_type, "."));
    result =
        optimizers().add(std::make_shared<Optimizing>(Optimizing{{kKinds[optimizer_type - 1]}}));
  });
}

wholememory_error_code_t wholememory_optimizer_set_parameter(
    wholememory_embedding_optimizer_t optimizer, const char* parameter_name, void* value) {
  return guarded(__func__, [&](Op op) {
    wholegraph::set_parameter(op, *optimizers().get(op, optimizer),
                              given(op, "a name", parameter_name),
                              load<float>(given(op, "a value", value)));
  });
}

void wholememory_destroy_embedding_optimizer(wholememory_embedding_optimizer_t optimizer) {
  guarded(__func__, [&](Op) { optimizers().remove(optimizer); });
}

wholememory_error_code_t wholememory_create_embedding_cache_policy(
    wholememory_embedding_cache_policy_t* cache_policy, wholememory_comm_t cache_level_comm,
    wholememory_memory_type_t memory_type, wholememory_memory_location_t memory_location,
    wholememory_access_type_t access_type, float cache_ratio) {
  clear(cache_policy);
  return guarded(__func__, [&](Op op) {
    wholememory_embedding_cache_policy_t& result = output(op, cache_policy);
    const Caching policy{
        {memory_of(groups().get(op, cache_level_comm)->comm, memory_type, memory_location),
         static_cast<wholegraph::Access>(std::clamp<int>(access_type, 0, 255)), cache_ratio}};
    policy.check(op);
    result = policies().add(std::make_shared<Caching>(policy));
  });
}

wholememory_error_code_t wholememory_destroy_embedding_cache_policy(
    wholememory_embedding_cache_policy_t cache_policy) {
  return guarded(__func__, [&](Op op) {
    if (cache_policy != nullptr) policies().get(op, cache_policy);
    policies().remove(cache_policy);
  });
}

wholememory_error_code_t wholememory_create_embedding(
    wholememory_embedding_t* wholememory_embedding,
    wholememory_tensor_description_t* embedding_tensor_description, wholememory_comm_t comm,
    wholememory_memory_type_t memory_type, wholememory_memory_location_t memory_location,
    wholememory_embedding_cache_policy_t cache_policy, size_t* embedding_entry_partition,
    int user_defined_sms, int round_robin_size) {
  clear(wholememory_embedding);
  return guarded(__func__, [&](Op op) {
    const Communicator ranks = groups().get(op, comm)->comm;
    const auto learner = made_together(ranks, op, [&] {
      output(op, wholememory_embedding);
      const ArrayView model =
          model_of(op, *given(op, "a description", embedding_tensor_description));
      wholegraph::EmbeddingPlan plan{.memory = memory_of(ranks, memory_type, memory_location),
                                     .shape = model.shape,
                                     .round_robin = round_robin_size};
      if (cache_policy != nullptr) plan.cache = *policies().get(op, cache_policy);
      if (embedding_entry_partition != nullptr)
        plan.partition.emplace(embedding_entry_partition, embedding_entry_partition + ranks.size());
      return std::make_shared<Learner>(op, comm, plan.settled(op), model.dtype, user_defined_sms);
    });
    output(op, wholememory_embedding) = learners().add(learner);
  });
}

wholememory_error_code_t wholememory_destroy_embedding(
    wholememory_embedding_t wholememory_embedding) {
  return guarded(__func__, [&](Op op) {
    const auto found = learners().get(op, wholememory_embedding);
    learners().remove(wholememory_embedding);
    if (found->comm().is_open()) found->comm().barrier(op);
  });
}

wholememory_tensor_t wholememory_embedding_get_embedding_tensor(
    wholememory_embedding_t wholememory_embedding) {
  return or_zero(__func__,
                 [&](Op op) { return learners().get(op, wholememory_embedding)->rows.name(); });
}

wholememory_error_code_t wholememory_embedding_set_optimizer(
    wholememory_embedding_t wholememory_embedding, wholememory_embedding_optimizer_t optimizer) {
  return guarded(__func__, [&](Op op) {
    const auto found = learners().get(op, wholememory_embedding);
    if (!is_float(found->dtype) || size_of(found->dtype) > 4)
      throw NotImplemented(message(op, "Expected FLOAT, HALF or BF16, got ", found->dtype, "."));
    const wholegraph::EmbeddingPlan& plan = found->embedding.plan();
    std::vector<std::unique_ptr<OwnedTensor>> state;
    std::vector<const char*> names;
    found->comm().together(op, [&] {
      const auto options = optimizers().get(op, optimizer);
      found->embedding.require_trainable(op);
      std::vector<Table> tables;
      for (const auto& [name, width, start] : state_layouts(options->kind, plan.shape[1])) {
        state.push_back(
            std::make_unique<OwnedTensor>(op, found->group, plan, width, DType::kFloat32, width));
        tables.push_back(state.back()->table(op));
        names.push_back(name);
      }
      found->embedding.set_optimizer(op, options, std::move(tables));
    });
    found->state = std::move(state);
    found->state_names.insert(found->state_names.begin(), names.begin(), names.end());
  });
}

wholememory_error_code_t wholememory_embedding_gather(wholememory_embedding_t wholememory_embedding,
                                                      wholememory_tensor_t indices,
                                                      wholememory_tensor_t output,
                                                      bool adjust_cache,
                                                      wholememory_env_func_t* /*p_env_fns*/,
                                                      int64_t stream_int) {
  return guarded(__func__, [&](Op op) {
    const auto found = learners().get(op, wholememory_embedding);
    reading(op, {found->rows.name()}, [&] {
      Call call(op, stream_of(stream_int), found->max_blocks);
      call.table(found->rows.name(), "the embedding");
      const Array ids = call.array(indices, "the indices");
      const Array out = call.array(output, "the output");
      found->embedding.gather(op, ids, out, adjust_cache, call.stream());
    });
  });
}

wholememory_error_code_t wholememory_embedding_gather_gradient_apply(
    wholememory_embedding_t wholememory_embedding, wholememory_tensor_t indices,
    wholememory_tensor_t grads, bool /*adjust_cache*/, float lr,
    wholememory_env_func_t* /*p_env_fns*/, int64_t stream_int) {
  return guarded(__func__, [&](Op op) {
    const auto found = learners().get(op, wholememory_embedding);
    found->comm().together(op, [&] {
      Call call(op, stream_of(stream_int), found->max_blocks);
      call.table(found->rows.name(), "the embedding");
      const Array ids = call.array(indices, "the indices");
      const Array rows = call.array(grads, "the gradients");
      found->embedding.apply(op, std::array{Gradients{ids, rows}}, lr, call.stream());
    });
  });
}

const char* const* wholememory_embedding_get_optimizer_state_names(
    wholememory_embedding_t wholememory_embedding) {
  return or_zero(__func__, [&](Op op) {
    return learners().get(op, wholememory_embedding)->state_names.data();
  });
}

wholememory_tensor_t wholememory_embedding_get_optimizer_state(
    wholememory_embedding_t wholememory_embedding, const char* name) {
  return or_zero(__func__, [&](Op op) {
    const auto found = learners().get(op, wholememory_embedding);
    const std::string_view wanted = given(op, "a name", name);
    for (std::size_t i = 0; i < found->state.size(); ++i) {
      if (found->state_names[i] == wanted) return found->state[i]->name();
    }
    throw std::invalid_argument(
        message(op, "Expected the name of one of its optimizer's states, got '", wanted, "'."));
  });
}

wholememory_error_code_t wholememory_embedding_writeback_cache(
    wholememory_embedding_t wholememory_embedding, int64_t /*stream_int*/) {
  return guarded(__func__, [&](Op op) { learners().get(op, wholememory_embedding); });
}

wholememory_error_code_t wholememory_embedding_drop_all_cache(
    wholememory_embedding_t wholememory_embedding, int64_t stream_int) {
  return guarded(__func__, [&](Op op) {
    learners().get(op, wholememory_embedding)->embedding.drop_cache(op, {stream_of(stream_int)});
  });
}
