// Gather and scatter.
//
// In every operation a tensor may be on the host or on a GPU, and `stream` is a `cudaStream_t`.
// Inputs must be ready in that stream's order. A gather's output on a GPU is ready in that order,
// and all other outputs when the call returns.
#pragma once

#include <wholememory/env_func_ptrs.h>
#include <wholememory/wholememory_tensor.h>

WHOLEMEMORY_BEGIN_C

/// Sets row `i` of the output to row `indices[i]` of a 1-D or 2-D table, unless that is negative.
/// Indices are INT or INT64. Floats convert to floats and integers to integers. It is collective
/// only across hosts. A positive `gather_sms` caps a kernel's thread blocks. `p_env_fns` is not
/// used.
wholememory_error_code_t wholememory_gather(wholememory_tensor_t wholememory_tensor,
                                            wholememory_tensor_t indices_tensor,
                                            wholememory_tensor_t output_tensor,
                                            wholememory_env_func_t* p_env_fns, void* stream,
                                            int gather_sms WHOLEMEMORY_DEFAULT(-1));

/// The reverse, in which the last of repeated indices wins. It is collective for DISTRIBUTED and
/// HIERARCHY tables. For the others, ranks see the rows after a barrier.
wholememory_error_code_t wholememory_scatter(wholememory_tensor_t input_tensor,
                                             wholememory_tensor_t indices_tensor,
                                             wholememory_tensor_t wholememory_tensor,
                                             wholememory_env_func_t* p_env_fns, void* stream,
                                             int scatter_sms WHOLEMEMORY_DEFAULT(-1));

/// Exercises the callbacks. Row `i` of the fixed output, which has `output_variable_entry_count`
/// rows, becomes the 1-D input plus `i`, by way of one scratch buffer. Each context that is not
/// NULL gets the same rows with the same stride, as MA_DEVICE, MA_PINNED and MA_HOST.
wholememory_error_code_t wholememory_env_test_op(wholememory_tensor_t input_tensor,
                                                 wholememory_tensor_t output_fixed_tensor,
                                                 void* output_variable_device_tensor_handle,
                                                 void* output_variable_pinned_tensor_handle,
                                                 void* output_variable_host_tensor_handle,
                                                 int64_t output_variable_entry_count,
                                                 wholememory_env_func_t* p_env_fns, void* stream);

WHOLEMEMORY_END_C
