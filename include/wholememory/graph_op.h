// Operations on a sampled subgraph. None is collective. wholememory_op.h has the rules for streams.
#pragma once

#include <wholememory/env_func_ptrs.h>
#include <wholememory/wholememory_tensor.h>

WHOLEMEMORY_BEGIN_C

/// The context gets the targets, and then the other neighbours in order of first appearance. Both
/// inputs are 1-D, and both INT or both INT64. The mapping, of an INT for each neighbour, gets its
/// first position there; it may be NULL or have a `dim` of 0.
wholememory_error_code_t graph_append_unique(
    wholememory_tensor_t target_nodes_tensor, wholememory_tensor_t neighbor_nodes_tensor,
    void* output_unique_node_memory_context,
    wholememory_tensor_t output_neighbor_raw_to_unique_mapping_tensor,
    wholememory_env_func_t* p_env_fns, void* stream);

/// Puts the column `i` at the front of each row `i`. All tensors are 1-D and INT or INT64. The
/// outputs have their inputs' dtypes, and the columns one more entry for each row.
wholememory_error_code_t csr_add_self_loop(wholememory_tensor_t csr_row_ptr_tensor,
                                           wholememory_tensor_t csr_col_ptr_tensor,
                                           wholememory_tensor_t output_csr_row_ptr_tensor,
                                           wholememory_tensor_t output_csr_col_ptr_tensor,
                                           void* stream);

WHOLEMEMORY_END_C
