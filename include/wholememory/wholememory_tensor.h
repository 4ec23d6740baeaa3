// A tensor is a description over a handle, or over a pointer to memory on the host or on a GPU.
// Each needs a `wholememory_destroy_tensor`, views too, in any order.
#pragma once

#include <wholememory/tensor_description.h>
#include <wholememory/wholememory.h>

#define WM_TENSOR_COUNT_DEBUG

WHOLEMEMORY_BEGIN_C

typedef struct wholememory_tensor_* wholememory_tensor_t;

/// Collective. A 1-D or 2-D tensor without an offset, which owns a new handle whose entries are its
/// rows. The partition is that of `wholememory_malloc`.
wholememory_error_code_t wholememory_create_tensor(
    wholememory_tensor_t* tensor, wholememory_tensor_description_t* description,
    wholememory_comm_t comm, wholememory_memory_type_t memory_type,
    wholememory_memory_location_t memory_location,
    size_t* tensor_entry_partition WHOLEMEMORY_DEFAULT(nullptr));

/// Borrows `pointer`. The last stride must be 1. Nothing is checked here for a NULL pointer or a
/// `dim` of 0, which stand for an empty and an absent tensor.
wholememory_error_code_t wholememory_make_tensor_from_pointer(
    wholememory_tensor_t* tensor, void* pointer, wholememory_tensor_description_t* description);

/// Borrows a handle that holds all that the 1-D or 2-D description reaches.
wholememory_error_code_t wholememory_make_tensor_from_handle(
    wholememory_tensor_t* tensor, wholememory_handle_t handle,
    wholememory_tensor_description_t* description);

/// For a tensor of `wholememory_create_tensor` it is collective, and frees the handle.
wholememory_error_code_t wholememory_destroy_tensor(wholememory_tensor_t tensor);

/// How many tensors have not been destroyed.
int64_t get_wholememory_tensor_count(void);

bool wholememory_tensor_has_handle(wholememory_tensor_t tensor);

/// NULL for a tensor over a pointer.
wholememory_handle_t wholememory_tensor_get_memory_handle(wholememory_tensor_t tensor);

/// The tensor's own copy. It may be changed, and is checked at each use.
wholememory_tensor_description_t* wholememory_tensor_get_tensor_description(
    wholememory_tensor_t tensor);

/// The tensor that this one is a view of, or itself.
wholememory_tensor_t wholememory_tensor_get_root(wholememory_tensor_t tensor);

/// The storage offset is not applied.
wholememory_error_code_t wholememory_tensor_get_global_reference(wholememory_tensor_t tensor,
                                                                 wholememory_gref_t* gref);

/// The first element, or NULL over a handle that is not CONTINUOUS.
void* wholememory_tensor_get_data_pointer(wholememory_tensor_t tensor);

/// A view of a 1-D or 2-D tensor, half-open and not empty in each dimension. -1 is the start or the
/// end.
wholememory_error_code_t wholememory_tensor_get_subtensor(wholememory_tensor_t tensor,
                                                          int64_t* starts, int64_t* ends,
                                                          wholememory_tensor_t* view);

/// A tensor over a pointer to this rank's rows. `tensor` must start at its handle's first row.
wholememory_error_code_t wholememory_tensor_map_local_tensor(wholememory_tensor_t tensor,
                                                             wholememory_tensor_t* local);

// The partition, in rows of the root. A tensor over a pointer has one rank.

/// Writes each rank's first row, and then the end.
wholememory_error_code_t wholememory_tensor_get_entry_offsets(size_t* offsets,
                                                              wholememory_tensor_t tensor);
wholememory_error_code_t wholememory_tensor_get_entry_partition_sizes(size_t* sizes,
                                                                      wholememory_tensor_t tensor);
wholememory_error_code_t wholememory_tensor_get_local_entry_count(size_t* count,
                                                                  wholememory_tensor_t tensor);
wholememory_error_code_t wholememory_tensor_get_local_entry_start(size_t* start,
                                                                  wholememory_tensor_t tensor);

WHOLEMEMORY_END_C
