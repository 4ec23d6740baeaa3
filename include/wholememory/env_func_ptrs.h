// The callbacks through which an operation allocates. A context is a slot of the caller's design
// that holds at most one allocation.
#pragma once

#include <wholememory/tensor_description.h>

// Programs count on getting CUDA's header from this one.
#ifdef __has_include
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif

WHOLEMEMORY_BEGIN_C

typedef enum wholememory_memory_allocation_type_t WHOLEMEMORY_INT {
  WHOLEMEMORY_MA_NONE = 0,
  WHOLEMEMORY_MA_DEVICE,  ///< Without a GPU it is still asked for, and must be host memory.
  WHOLEMEMORY_MA_HOST,
  WHOLEMEMORY_MA_PINNED,
} wholememory_memory_allocation_type_t;

typedef void (*wholememory_create_memory_context_func_t)(void** memory_context,
                                                         void* global_context);
typedef void (*wholememory_destroy_memory_context_func_t)(void* memory_context,
                                                          void* global_context);

/// NULL for a description that is not empty makes the operation return OUT_OF_MEMORY.
typedef void* (*wholememory_malloc_func_t)(wholememory_tensor_description_t* desc,
                                           wholememory_memory_allocation_type_t allocation_type,
                                           void* memory_context, void* global_context);
typedef void (*wholememory_free_func_t)(void* memory_context, void* global_context);

/// For scratch. Only `wholememory_env_test_op` calls them.
typedef struct wholememory_temp_memory_func_t {
  wholememory_create_memory_context_func_t create_memory_context_fn;
  wholememory_destroy_memory_context_func_t destroy_memory_context_fn;
  wholememory_malloc_func_t malloc_fn;
  wholememory_free_func_t free_fn;
  void* global_context;
} wholememory_temp_memory_func_t;

/// An operation calls `malloc_fn` once for each context that it is given, also for an empty output,
/// and fills the result. The caller frees it, also if the operation fails afterwards.
typedef struct wholememory_output_memory_func_t {
  wholememory_malloc_func_t malloc_fn;
  wholememory_free_func_t free_fn;
  void* global_context;
} wholememory_output_memory_func_t;

typedef struct wholememory_env_func_t {
  wholememory_temp_memory_func_t temporary_fns;
  wholememory_output_memory_func_t output_fns;
} wholememory_env_func_t;

/// The context of the two sets of callbacks below. `malloc_fn` overwrites it, and `free_fn` empties
/// it.
typedef struct wholememory_default_memory_context_t {
  wholememory_tensor_description_t desc;
  wholememory_memory_allocation_type_t allocation_type;
  void* ptr;
} wholememory_default_memory_context_t;

/// Callbacks over CUDA's allocators and `malloc`, or over `malloc` alone without a GPU.
wholememory_env_func_t* wholememory_get_default_env_func(void);

/// The same, but freed memory is kept for reuse. So free it only after the work that uses it, or
/// use one stream.
wholememory_env_func_t* wholememory_get_cached_env_func(void);

/// Gives back what those have kept.
void wholememory_drop_cached_env_func_cache(void);

/// The properties of a GPU, or of the current one for -1. NULL if there is no such GPU.
struct cudaDeviceProp* get_device_prop(int dev_id);

WHOLEMEMORY_END_C
