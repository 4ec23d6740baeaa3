// How a kernel finds the bytes of a handle. device_reference.cuh does the arithmetic.
#pragma once

#include <stddef.h>
#include <wholememory/c_or_cpp.h>

WHOLEMEMORY_BEGIN_C

/// With a `stride` of 0, `pointer` is flat memory. Otherwise it is an array of a chunk pointer per
/// rank, and both arrays lie where the memory does. Everything counts bytes.
typedef struct wholememory_gref_t {
  void* pointer;
  size_t* rank_memory_offsets;  ///< [world_size + 1] Where each chunk starts, and the end.
  int world_size;
  size_t stride;
  bool same_chunk;  ///< Whether byte `b` lies in chunk `b / stride`.
} wholememory_gref_t;

/// No function makes one.
typedef struct wholememory_nvshmem_ref_t {
  void* pointer;
  size_t* rank_memory_offsets;
  size_t stride;
  int world_rank;
  int world_size;
  bool same_chunk;
} wholememory_nvshmem_ref_t;

wholememory_gref_t wholememory_create_continuous_global_reference(void* pointer);

WHOLEMEMORY_END_C
