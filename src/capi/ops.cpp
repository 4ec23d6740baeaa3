#include <algorithm>

#include "capi/call.h"
#include "wholegraph/checks.h"
#include "wholememory/graph_op.h"
#include "wholememory/wholegraph_op.h"
#include "wholememory/wholememory_op.h"

namespace hopstore::capi {
namespace {

wholememory_output_memory_func_t output_functions(Op op, const wholememory_env_func_t* env) {
  given(op, "output_fns.malloc_fn", given(op, "the env functions", env)->output_fns.malloc_fn);
  return env->output_fns;
}

/// `Error` is for a wrong dtype.
template <typename Error = TypeError>
void require_positions(Op op, const char* what, const ArrayView& array, std::int64_t size) {
  wholegraph::require_vector(op, what, array.shape);
  wholegraph::require_dtype<Error>(op, what, array.dtype, DType::kInt32, DType::kInt32);
  if (array.size() != size) {
    throw std::invalid_argument(
        message(op, "Expected ", what, " to have ", size, " entries, got ", array.size(), "."));
  }
}

/// Runs `use` on a context of scratch, which it must fill once.
void with_scratch(Op op, const wholememory_temp_memory_func_t& functions,
                  const std::function<void(void*)>& use) {
  given(op, "temporary_fns.create_memory_context_fn", functions.create_memory_context_fn);
  given(op, "temporary_fns.destroy_memory_context_fn", functions.destroy_memory_context_fn);
  given(op, "temporary_fns.malloc_fn", functions.malloc_fn);
  given(op, "temporary_fns.free_fn", functions.free_fn);
  void* context = nullptr;
  functions.create_memory_context_fn(&context, functions.global_context);
  std::exception_ptr failure;  // No destructor calls back, since a callback may throw.
  try {
    use(context);
  } catch (...) {
    failure = std::current_exception();
  }
  functions.free_fn(context, functions.global_context);
  functions.destroy_memory_context_fn(context, functions.global_context);
  if (failure) std::rethrow_exception(failure);
}

struct SampleArguments {
  wholememory_tensor_t row_ptr;
  wholememory_tensor_t columns;
  const wholememory_tensor_t* weights;  ///< Null for the unweighted sampler.
  wholememory_tensor_t centers;
  int max_count;
  wholememory_tensor_t offsets;
  void* columns_context;
  void* centers_context;
  void* edges_context;
  unsigned long long seed;
  wholememory_env_func_t* env;
  void* stream;
};

void deliver_sample(Op op, const SampleArguments& in) {
  Call call(op, in.stream);
  wholegraph::Csr graph{call.table(in.row_ptr, "the row pointer"),
                        call.table(in.columns, "the columns")};
  if (in.weights != nullptr) graph.weights = call.table(*in.weights, "the weights");
  const Array centers = call.array(in.centers, "the centre nodes");
  const Array offsets = call.array(in.offsets, "the offsets");
  wholegraph::require_vector(op, "the centre nodes", centers.shape);
  require_positions<std::logic_error>(op, "the offsets", offsets, centers.size() + 1);
  const wholememory_output_memory_func_t functions = output_functions(op, in.env);
  given(op, "a context for the neighbours", in.columns_context);
  const wholegraph::Neighbors sample = wholegraph::sample(
      op, graph, centers,
      {in.max_count, in.seed, in.centers_context != nullptr, in.edges_context != nullptr},
      call.stream());
  call.deliver(functions, in.columns_context, sample.columns);
  call.deliver(functions, in.centers_context, sample.centers);
  call.deliver(functions, in.edges_context, sample.edges);
  call.copy(sample.offsets, offsets);
}

void sample_into(Op op, const SampleArguments& in) {
  reading(op, {in.row_ptr, in.columns, in.weights != nullptr ? *in.weights : nullptr},
          [&] { deliver_sample(op, in); });
}

}  // namespace
}  // namespace hopstore::capi

using namespace hopstore;
using namespace hopstore::capi;

wholememory_error_code_t wholememory_gather(wholememory_tensor_t wholememory_tensor,
                                            wholememory_tensor_t indices_tensor,
                                            wholememory_tensor_t output_tensor,
                                            wholememory_env_func_t* /*p_env_fns*/, void* stream,
                                            int gather_sms) {
  return guarded(__func__, [&](Op op) {
    reading(op, {wholememory_tensor}, [&] {
      Call call(op, stream, gather_sms);
      const Table table = call.table(wholememory_tensor, "the table");
      const Array ids = call.array(indices_tensor, "the indices");
      const Array out = call.array(output_tensor, "the output");
      wholegraph::gather(op, table, ids, out, call.stream());
    });
  });
}

wholememory_error_code_t wholememory_scatter(wholememory_tensor_t input_tensor,
                                             wholememory_tensor_t indices_tensor,
                                             wholememory_tensor_t wholememory_tensor,
                                             wholememory_env_func_t* /*p_env_fns*/, void* stream,
                                             int scatter_sms) {
  return guarded(__func__, [&](Op op) {
    const auto tensor = tensors().get(op, wholememory_tensor, "the table");
    const wholegraph::Memory memory =
        tensor->kind == Tensor::Kind::kPointer
            ? wholegraph::Memory{}
            : handles().get(op, tensor->handle, "a tensor's handle")->memory;
    const auto write = [&] {
      Call call(op, stream, scatter_sms);
      const Table table = call.table(wholememory_tensor, "the table");
      const Array ids = call.array(indices_tensor, "the indices");
      const Array rows = call.array(input_tensor, "the input");
      wholegraph::scatter(op, memory, table, ids, rows, call.stream());
    };
    memory.scatters_together() ? memory.comm.together(op, write) : write();
  });
}

wholememory_error_code_t wholememory_env_test_op(wholememory_tensor_t input_tensor,
                                                 wholememory_tensor_t output_fixed_tensor,
                                                 void* output_variable_device_tensor_handle,
                                                 void* output_variable_pinned_tensor_handle,
                                                 void* output_variable_host_tensor_handle,
                                                 int64_t output_variable_entry_count,
                                                 wholememory_env_func_t* p_env_fns, void* stream) {
  return guarded(__func__, [&](Op op) {
    Call call(op, stream);
    const Array input = call.array(input_tensor, "the input");
    const Array fixed = call.array(output_fixed_tensor, "the fixed output");
    const Shape shape{output_variable_entry_count, input.size()};
    if (fixed.shape != shape || fixed.dtype != input.dtype) {
      throw std::invalid_argument(message(op, "Expected a fixed output of ", input.dtype, " ",
                                          describe(shape), ", got ", fixed.dtype, " ",
                                          describe(fixed.shape), "."));
    }
    const wholememory_output_memory_func_t functions = output_functions(op, p_env_fns);
    const Array rows = wholegraph::test_rows(op, input, shape[0], call.stream());
    with_scratch(op, p_env_fns->temporary_fns, [&](void* context) {
      const ArrayView flat =
          call.allocate(p_env_fns->temporary_fns, context, {nullptr, rows.dtype, {rows.size()}});
      const ArrayView scratch(flat.data, rows.dtype, shape, flat.device);
      call.copy(rows, scratch);
      call.copy(scratch, fixed);
      const int64_t stride = fixed.strides[0] / size_of(fixed.dtype);
      call.deliver(functions, output_variable_device_tensor_handle, scratch, WHOLEMEMORY_MA_DEVICE,
                   stride);
      call.deliver(functions, output_variable_pinned_tensor_handle, scratch, WHOLEMEMORY_MA_PINNED,
                   stride);
      call.deliver(functions, output_variable_host_tensor_handle, scratch, WHOLEMEMORY_MA_HOST,
                   stride);
    });
  });
}

wholememory_error_code_t graph_append_unique(
    wholememory_tensor_t target_nodes_tensor, wholememory_tensor_t neighbor_nodes_tensor,
    void* output_unique_node_memory_context,
    wholememory_tensor_t output_neighbor_raw_to_unique_mapping_tensor,
    wholememory_env_func_t* p_env_fns, void* stream) {
  return guarded(__func__, [&](Op op) {
    Call call(op, stream);
    const Array targets = call.array(target_nodes_tensor, "the target nodes");
    const Array neighbors = call.array(neighbor_nodes_tensor, "the neighbour nodes");
    std::optional<Array> mapping;
    if (const wholememory_tensor_t wanted = output_neighbor_raw_to_unique_mapping_tensor;
        wanted != nullptr && tensors().get(op, wanted, "the mapping")->description.dim != 0) {
      require_positions(op, "the mapping", mapping.emplace(call.array(wanted, "the mapping")),
                        neighbors.size());
    }
    const wholememory_output_memory_func_t functions = output_functions(op, p_env_fns);
    given(op, "a context for the nodes", output_unique_node_memory_context);
    const wholegraph::Unique unique =
        wholegraph::append_unique(op, targets, neighbors, call.stream());
    call.deliver(functions, output_unique_node_memory_context, unique.nodes);
    if (mapping) call.copy(unique.mapping, *mapping);
  });
}

wholememory_error_code_t csr_add_self_loop(wholememory_tensor_t csr_row_ptr_tensor,
                                           wholememory_tensor_t csr_col_ptr_tensor,
                                           wholememory_tensor_t output_csr_row_ptr_tensor,
                                           wholememory_tensor_t output_csr_col_ptr_tensor,
                                           void* stream) {
  return guarded(__func__, [&](Op op) {
    Call call(op, stream);
    const Array row_ptr = call.array(csr_row_ptr_tensor, "the row pointer");
    const Array columns = call.array(csr_col_ptr_tensor, "the columns");
    const Array new_row_ptr = call.array(output_csr_row_ptr_tensor, "the output's row pointer");
    const Array new_columns = call.array(output_csr_col_ptr_tensor, "the output's columns");
    wholegraph::add_self_loops(op, {row_ptr, columns}, {new_row_ptr, new_columns}, call.stream());
  });
}

wholememory_error_code_t wholegraph_csr_unweighted_sample_without_replacement(
    wholememory_tensor_t wm_csr_row_ptr_tensor, wholememory_tensor_t wm_csr_col_ptr_tensor,
    wholememory_tensor_t center_nodes_tensor, int max_sample_count,
    wholememory_tensor_t output_sample_offset_tensor, void* output_dest_memory_context,
    void* output_center_localid_memory_context, void* output_edge_gid_memory_context,
    unsigned long long random_seed, wholememory_env_func_t* p_env_fns, void* stream) {
  return guarded(__func__, [&](Op op) {
    sample_into(op, {wm_csr_row_ptr_tensor, wm_csr_col_ptr_tensor, nullptr, center_nodes_tensor,
                     max_sample_count, output_sample_offset_tensor, output_dest_memory_context,
                     output_center_localid_memory_context, output_edge_gid_memory_context,
                     random_seed, p_env_fns, stream});
  });
}

wholememory_error_code_t wholegraph_csr_weighted_sample_without_replacement(
    wholememory_tensor_t wm_csr_row_ptr_tensor, wholememory_tensor_t wm_csr_col_ptr_tensor,
    wholememory_tensor_t wm_csr_weight_ptr_tensor, wholememory_tensor_t center_nodes_tensor,
    int max_sample_count, wholememory_tensor_t output_sample_offset_tensor,
    void* output_dest_memory_context, void* output_center_localid_memory_context,
    void* output_edge_gid_memory_context, unsigned long long random_seed,
    wholememory_env_func_t* p_env_fns, void* stream) {
  return guarded(__func__, [&](Op op) {
    sample_into(op, {wm_csr_row_ptr_tensor, wm_csr_col_ptr_tensor, &wm_csr_weight_ptr_tensor,
                     center_nodes_tensor, max_sample_count, output_sample_offset_tensor,
                     output_dest_memory_context, output_center_localid_memory_context,
                     output_edge_gid_memory_context, random_seed, p_env_fns, stream});
  });
}

wholememory_error_code_t generate_random_positive_int_cpu(int64_t random_seed, int64_t subsequence,
                                                          wholememory_tensor_t output) {
  return guarded(__func__, [&](Op op) {
    wholegraph::random_integers(op, random_seed, subsequence, array_of(op, output, "the output"));
  });
}

wholememory_error_code_t generate_exponential_distribution_negative_float_cpu(
    int64_t random_seed, int64_t subsequence, wholememory_tensor_t output) {
  return guarded(__func__, [&](Op op) {
    wholegraph::random_exponentials(op, random_seed, subsequence,
                                    array_of(op, output, "the output"));
  });
}
