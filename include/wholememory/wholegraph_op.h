// Neighbour sampling, with WholeGraph's random numbers. wholememory_op.h has the rules for streams.
#pragma once

#include <wholememory/env_func_ptrs.h>
#include <wholememory/wholememory_tensor.h>

WHOLEMEMORY_BEGIN_C

/// Picks at most `max_sample_count` edges of each centre node, or all if that is 0 or less. All
/// tensors are 1-D: an INT64 row pointer, INT or INT64 columns and centres, and INT offsets, of one
/// entry more than the centres, that say where each centre's edges start. Never collective.
///
/// The contexts get, for each edge: its column, in the graph's dtype; its centre's position, as
/// INT; and its own position in the graph, as INT64. The last two may be NULL.
wholememory_error_code_t wholegraph_csr_unweighted_sample_without_replacement(
    wholememory_tensor_t wm_csr_row_ptr_tensor, wholememory_tensor_t wm_csr_col_ptr_tensor,
    wholememory_tensor_t center_nodes_tensor, int max_sample_count,
    wholememory_tensor_t output_sample_offset_tensor, void* output_dest_memory_context,
    void* output_center_localid_memory_context, void* output_edge_gid_memory_context,
    unsigned long long random_seed, wholememory_env_func_t* p_env_fns, void* stream);

/// The same, with successive draws in proportion to a FLOAT or DOUBLE weight for each edge. One
/// that enters a draw and is negative or NaN is an INVALID_VALUE.
wholememory_error_code_t wholegraph_csr_weighted_sample_without_replacement(
    wholememory_tensor_t wm_csr_row_ptr_tensor, wholememory_tensor_t wm_csr_col_ptr_tensor,
    wholememory_tensor_t wm_csr_weight_ptr_tensor, wholememory_tensor_t center_nodes_tensor,
    int max_sample_count, wholememory_tensor_t output_sample_offset_tensor,
    void* output_dest_memory_context, void* output_center_localid_memory_context,
    void* output_edge_gid_memory_context, unsigned long long random_seed,
    wholememory_env_func_t* p_env_fns, void* stream);

/// Fills a 1-D INT or INT64 tensor on the host with the start of a stream of integers of 0 or more.
wholememory_error_code_t generate_random_positive_int_cpu(int64_t random_seed, int64_t subsequence,
                                                          wholememory_tensor_t output);

/// The same for FLOAT, with base-2 logarithms of uniform numbers.
wholememory_error_code_t generate_exponential_distribution_negative_float_cpu(
    int64_t random_seed, int64_t subsequence, wholememory_tensor_t output);

WHOLEMEMORY_END_C
