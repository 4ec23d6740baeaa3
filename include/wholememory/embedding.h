// Embeddings, their cache policies and their sparse optimizers. Streams are as in wholememory_op.h,
// but passed as integers.
#pragma once

#include <wholememory/env_func_ptrs.h>
#include <wholememory/wholememory_tensor.h>

WHOLEMEMORY_BEGIN_C

typedef struct wholememory_embedding_* wholememory_embedding_t;
typedef struct wholememory_embedding_optimizer_* wholememory_embedding_optimizer_t;
typedef struct wholememory_embedding_cache_policy_* wholememory_embedding_cache_policy_t;

typedef enum wholememory_access_type_t WHOLEMEMORY_INT {
  WHOLEMEMORY_AT_NONE = 0,
  WHOLEMEMORY_AT_READONLY,
  WHOLEMEMORY_AT_READWRITE,
} wholememory_access_type_t;

typedef enum wholememory_optimizer_type_t WHOLEMEMORY_INT {
  WHOLEMEMORY_OPT_NONE = 0,
  WHOLEMEMORY_OPT_SGD,
  WHOLEMEMORY_OPT_LAZY_ADAM,
  WHOLEMEMORY_OPT_RMSPROP,
  WHOLEMEMORY_OPT_ADAGRAD,
} wholememory_optimizer_type_t;

/// An optimizer is parameters. The state belongs to each embedding that takes it.
wholememory_error_code_t wholememory_create_embedding_optimizer(
    wholememory_embedding_optimizer_t* optimizer, wholememory_optimizer_type_t optimizer_type);

/// `value` points to a float. All have weight_decay, and all but SGD epsilon. RMSPROP has alpha,
/// and LAZY_ADAM beta1, beta2 and adam_w. It holds from the next step on.
wholememory_error_code_t wholememory_optimizer_set_parameter(
    wholememory_embedding_optimizer_t optimizer, const char* parameter_name, void* value);

/// Embeddings that have it go on with its last parameters.
void wholememory_destroy_embedding_optimizer(wholememory_embedding_optimizer_t optimizer);

/// `cache_ratio` is in [1/512, 1]. A cache changes speed alone.
wholememory_error_code_t wholememory_create_embedding_cache_policy(
    wholememory_embedding_cache_policy_t* cache_policy, wholememory_comm_t cache_level_comm,
    wholememory_memory_type_t memory_type, wholememory_memory_location_t memory_location,
    wholememory_access_type_t access_type, float cache_ratio);

/// Embeddings that were made with it keep their caches. It takes NULL.
wholememory_error_code_t wholememory_destroy_embedding_cache_policy(
    wholememory_embedding_cache_policy_t cache_policy);

/// Collective. Zeros of a 2-D description, whose row stride is replaced by a multiple of 16 bytes.
/// `cache_policy` may be NULL, and else cancels the partition. A partition cancels round robin,
/// which deals blocks of that many ids to the ranks in turn.
wholememory_error_code_t wholememory_create_embedding(
    wholememory_embedding_t* wholememory_embedding,
    wholememory_tensor_description_t* embedding_tensor_description, wholememory_comm_t comm,
    wholememory_memory_type_t memory_type, wholememory_memory_location_t memory_location,
    wholememory_embedding_cache_policy_t cache_policy,
    size_t* embedding_entry_partition WHOLEMEMORY_DEFAULT(nullptr),
    int user_defined_sms WHOLEMEMORY_DEFAULT(-1), int round_robin_size WHOLEMEMORY_DEFAULT(0));

/// Collective. It frees the rows and the state at once.
wholememory_error_code_t wholememory_destroy_embedding(
    wholememory_embedding_t wholememory_embedding);

/// The rows as they are stored. With round robin that is another order, and some are spare. The
/// embedding owns the tensor.
wholememory_tensor_t wholememory_embedding_get_embedding_tensor(
    wholememory_embedding_t wholememory_embedding);

/// Collective, and once for an embedding. It allocates the state. The dtype is FLOAT, HALF or BF16,
/// and a cache must be READWRITE on the embedding's communicator.
wholememory_error_code_t wholememory_embedding_set_optimizer(
    wholememory_embedding_t wholememory_embedding, wholememory_embedding_optimizer_t optimizer);

/// As wholememory_gather. With `adjust_cache`, a cache learns from the indices.
wholememory_error_code_t wholememory_embedding_gather(wholememory_embedding_t wholememory_embedding,
                                                      wholememory_tensor_t indices,
                                                      wholememory_tensor_t output,
                                                      bool adjust_cache,
                                                      wholememory_env_func_t* p_env_fns,
                                                      int64_t stream_int);

/// Collective. Each row's owner updates it once, with the sum of its gradients over repeats and
/// ranks. Negative indices are passed over, and a rank may have none.
wholememory_error_code_t wholememory_embedding_gather_gradient_apply(
    wholememory_embedding_t wholememory_embedding, wholememory_tensor_t indices,
    wholememory_tensor_t grads, bool adjust_cache, float lr, wholememory_env_func_t* p_env_fns,
    int64_t stream_int);

/// A list that ends with NULL.
const char* const* wholememory_embedding_get_optimizer_state_names(
    wholememory_embedding_t wholememory_embedding);

/// A FLOAT tensor that the embedding owns, or NULL for an unknown name.
wholememory_tensor_t wholememory_embedding_get_optimizer_state(
    wholememory_embedding_t wholememory_embedding, const char* name);

/// It has nothing to do, since a step writes the rows themselves.
wholememory_error_code_t wholememory_embedding_writeback_cache(
    wholememory_embedding_t wholememory_embedding, int64_t stream_int);

/// Collective if there is a cache policy. Call it after writing the rows through a pointer.
wholememory_error_code_t wholememory_embedding_drop_all_cache(
    wholememory_embedding_t wholememory_embedding, int64_t stream_int);

WHOLEMEMORY_END_C
