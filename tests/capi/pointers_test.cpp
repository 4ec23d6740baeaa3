// Null pointers and unknown objects, given to every function.
#include <tuple>

#include "support.h"

namespace test {
namespace {

/// Calls `function` with each pointer among `arguments` NULL in turn, and with all objects stale.
/// Bit `i` of `optional` says that argument `i` may be NULL.
template <typename Result, typename... Parameters, typename... Arguments>
void refuses(int line, Result (*function)(Parameters...), unsigned optional,
             Arguments... arguments) {
  for (unsigned victim = 0; victim < 2 * sizeof...(Parameters); ++victim) {
    unsigned position = 0;
    bool is_spoilt = false;
    const auto spoil = [&]<typename T>(T value) {
      const unsigned at = position++;
      if constexpr (std::is_pointer_v<T>) {
        constexpr bool kIsObject = std::is_same_v<T, wholememory_comm_t> ||
                                   std::is_same_v<T, wholememory_handle_t> ||
                                   std::is_same_v<T, wholememory_tensor_t>;
        if (at == victim / 2 && (victim % 2 == 0 ? (optional >> at & 1) == 0 : kIsObject)) {
          is_spoilt = true;
          return victim % 2 == 0 ? nullptr : reinterpret_cast<T>(&is_spoilt);
        }
      }
      return value;
    };
    const std::tuple<Parameters...> spoilt{spoil(static_cast<Parameters>(arguments))...};
    if (!is_spoilt) continue;
    trace("line " + std::to_string(line) + ", argument " + std::to_string(victim / 2));
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, spoilt);
    } else if constexpr (std::is_same_v<Result, wholememory_error_code_t>) {
      CHECK(std::apply(function, spoilt) == WHOLEMEMORY_INVALID_INPUT);
    } else if constexpr (std::is_same_v<Result, int64_t>) {
      CHECK(std::apply(function, spoilt) == -1);
    } else {
      CHECK(std::apply(function, spoilt) == Result{});
    }
    CHECK(take_log().find(victim % 2 == 0 ? "got NULL" : "never made") != std::string::npos);
  }
}

#define REFUSES(...) refuses(__LINE__, __VA_ARGS__)

ON_ONE_RANK(no_function_follows_a_null_or_an_unknown_object) {
  const Shared table(describe(kInt, {2}), {});
  const wholememory_handle_t handle = wholememory_tensor_get_memory_handle(table);
  wholememory_comm_t comm = nullptr;
  wholememory_handle_t new_handle = nullptr;
  wholememory_tensor_t tensor = nullptr;
  wholememory_gref_t gref{};
  clique_info_t clique{};
  Description desc = describe(kInt, {2});
  wholememory_array_description_t array{};
  wholememory_matrix_description_t matrix{};
  Sizes sizes(2);
  void* pointer = nullptr;
  int number = 0;
  int64_t all = -1;
  for (auto* get : {wholememory_communicator_get_rank, wholememory_communicator_get_size,
                    wholememory_communicator_get_local_size})
    REFUSES(get, 0, &number, world);
  for (auto* get : {wholememory_get_local_size, wholememory_get_local_offset,
                    wholememory_get_rank_partition_sizes, wholememory_get_rank_partition_offsets})
    REFUSES(get, 0, sizes.data(), handle);
  for (auto* get :
       {wholememory_tensor_get_entry_offsets, wholememory_tensor_get_entry_partition_sizes,
        wholememory_tensor_get_local_entry_count, wholememory_tensor_get_local_entry_start})
    REFUSES(get, 0, sizes.data(), table.tensor);
  OK(wholememory_malloc(&new_handle, 8, world, WHOLEMEMORY_MT_HIERARCHY, kHost, 8));
  for (auto* get : {wholememory_get_communicator, wholememory_get_local_communicator,
                    wholememory_get_cross_communicator})
    REFUSES(get, 0, &comm, new_handle);
  OK(wholememory_free(new_handle));
  REFUSES(wholememory_create_unique_id, 0, &world_id);
  REFUSES(wholememory_split_communicator, 0, &comm, world, 0, 0);
  REFUSES(wholememory_destroy_communicator, 0, world);
  REFUSES(wholememory_communicator_barrier, 0, world);
  REFUSES(wholememory_communicator_get_clique_info, 0, &clique, world);
  REFUSES(wholememory_communicator_support_type_location, 0, world, 1, 1);
  REFUSES(wholememory_communicator_set_distributed_backend, 0, world, 1);
  REFUSES(wholememory_communicator_get_distributed_backend, 0, world);
  REFUSES(wholememory_is_intranode_communicator, 0, world);
  REFUSES(wholememory_malloc, 1 << 6, &new_handle, 8, world, 1, 2, 8, nullptr);
  REFUSES(wholememory_free, 0, handle);
  REFUSES(wholememory_equal_entry_partition_plan, 0, sizes.data(), 1, 1);
  FAILS(INVALID_INPUT, "got 0", wholememory_equal_entry_partition_plan(sizes.data(), 1, 0));
  REFUSES(wholememory_get_memory_type, 0, handle);
  REFUSES(wholememory_get_memory_location, 0, handle);
  REFUSES(wholememory_get_distributed_backend, 0, handle);
  REFUSES(wholememory_get_total_size, 0, handle);
  REFUSES(wholememory_get_data_granularity, 0, handle);
  REFUSES(wholememory_get_local_memory, 7, nullptr, nullptr, nullptr, handle);
  REFUSES(wholememory_get_rank_memory, 7, nullptr, nullptr, nullptr, 0, handle);
  REFUSES(wholememory_get_global_pointer, 0, &pointer, handle);
  REFUSES(wholememory_get_global_reference, 0, &gref, handle);
  REFUSES(wholememory_load_from_file, 0, handle, 0, 4, 4, &folder, 1, 0);
  REFUSES(wholememory_store_to_file, 1 << 4, handle, 0, 4, 4, nullptr);
  REFUSES(wholememory_create_tensor, 1 << 5, &tensor, &desc, world, 1, 2, nullptr);
  REFUSES(wholememory_make_tensor_from_pointer, 2, &tensor, &number, &desc);
  REFUSES(wholememory_make_tensor_from_handle, 0, &tensor, handle, &desc);
  REFUSES(wholememory_destroy_tensor, 0, table.tensor);
  REFUSES(wholememory_tensor_has_handle, 0, table.tensor);
  REFUSES(wholememory_tensor_get_memory_handle, 0, table.tensor);
  REFUSES(wholememory_tensor_get_tensor_description, 0, table.tensor);
  REFUSES(wholememory_tensor_get_root, 0, table.tensor);
  REFUSES(wholememory_tensor_get_data_pointer, 0, table.tensor);
  REFUSES(wholememory_tensor_get_global_reference, 0, table.tensor, &gref);
  REFUSES(wholememory_tensor_get_subtensor, 0, table.tensor, &all, &all, &tensor);
  REFUSES(wholememory_tensor_map_local_tensor, 0, table.tensor, &tensor);

  CHECK(wholememory_create_matrix_desc(nullptr, 1, 0, kInt).dtype == WHOLEMEMORY_DT_UNKNOWN);
  REFUSES(wholememory_initialize_tensor_desc, 0, &desc);
  REFUSES(wholememory_copy_array_desc_to_matrix, 0, &matrix, &array);
  REFUSES(wholememory_copy_array_desc_to_tensor, 0, &desc, &array);
  REFUSES(wholememory_copy_matrix_desc_to_tensor, 0, &desc, &matrix);
  REFUSES(wholememory_convert_tensor_desc_to_array, 0, &array, &desc);
  REFUSES(wholememory_convert_tensor_desc_to_matrix, 0, &matrix, &desc);
  for (auto* get :
       {wholememory_get_memory_element_count_from_array, wholememory_get_memory_size_from_array})
    REFUSES(get, 0, &array);
  for (auto* get :
       {wholememory_get_memory_element_count_from_matrix, wholememory_get_memory_size_from_matrix})
    REFUSES(get, 0, &matrix);
  for (auto* get :
       {wholememory_get_memory_element_count_from_tensor, wholememory_get_memory_size_from_tensor})
    REFUSES(get, 0, &desc);
  for (auto* change : {wholememory_squeeze_tensor, wholememory_unsqueeze_tensor})
    REFUSES(change, 0, &desc, 0);

  const Local one(kInt, {0});
  const Local two(kInt, {0, 1});
  const Local row_ptr(kLong, {0, 1});
  const Local weights(kFloat, {1});
  const Local square(describe(kInt, {1, 1}), {0});
  const wholememory_tensor_t ids = one;
  wholememory_env_func_t* env = wholememory::get_default_env_func();
  Output out;
  REFUSES(wholememory_gather, 3 << 3, table.tensor, ids, ids, env, stream, -1);
  REFUSES(wholememory_scatter, 3 << 3, ids, ids, table.tensor, env, stream, -1);
  REFUSES(wholememory_env_test_op, 0b10011100, ids, square.tensor, nullptr, nullptr, nullptr, 1,
          env, stream);
  REFUSES(graph_append_unique, 0b101000, ids, ids, &out, ids, env, stream);
  REFUSES(csr_add_self_loop, 1 << 4, two.tensor, ids, two.tensor, two.tensor, stream);
  REFUSES(wholegraph_csr_unweighted_sample_without_replacement, 0b10011000000, row_ptr.tensor, ids,
          ids, 1, two.tensor, &out, nullptr, nullptr, 0, env, stream);
  REFUSES(wholegraph_csr_weighted_sample_without_replacement, 0b100110000000, row_ptr.tensor, ids,
          weights.tensor, ids, 1, two.tensor, &out, nullptr, nullptr, 0, env, stream);
  REFUSES(generate_random_positive_int_cpu, 0, 0, 0, ids);
  REFUSES(generate_exponential_distribution_negative_float_cpu, 0, 0, 0, ids);
  CHECK(out.ptr == nullptr && comm == nullptr && new_handle == nullptr && tensor == nullptr);
}

}  // namespace
}  // namespace test
