// Descriptions, handles, files and tensors.
#include <algorithm>
#include <tuple>
#include <wholememory/device_reference.cuh>

#include "support.h"

namespace test {
namespace {

static_assert(WHOLEMEMORY_SYSTEM_ERROR == 10 && WHOLEMEMORY_INVALID_INPUT == 6 &&
              WHOLEMEMORY_DT_BF16 == 4 && WHOLEMEMORY_DT_COUNT == 9 && WHOLEMEMORY_MA_PINNED == 3 &&
              WHOLEMEMORY_OPT_ADAGRAD == 4 && WHOLEMEMORY_AT_READWRITE == 2);
static_assert(sizeof(Description) == 144 && sizeof(wholememory_gref_t) == 40 &&
              sizeof(wholememory_env_func_t) == 64);

bool same_layout(const Description& a, const Description& b) {
  return a.dim == b.dim && a.dtype == b.dtype && a.storage_offset == b.storage_offset &&
         std::equal(a.sizes, a.sizes + a.dim, b.sizes) &&
         std::equal(a.strides, a.strides + a.dim, b.strides);
}

ON_ONE_RANK(descriptions_convert_and_measure) {
  const Sizes sizes{SIZE_MAX, 0, 4, 2, 8, 2, 4, 8, 2, 1, SIZE_MAX};
  for (int i = -1; i <= 9; ++i) {
    const auto dtype = static_cast<wholememory_dtype_t>(i);
    CHECK(wholememory_dtype_get_element_size(dtype) == sizes[i + 1]);
    CHECK(wholememory_dtype_is_floating_number(dtype) == (i >= 1 && i <= 4));
    CHECK(wholememory_dtype_is_integer_number(dtype) == (i >= 5 && i <= 8));
  }
  Description tensor;
  wholememory_initialize_tensor_desc(&tensor);
  CHECK(tensor.dim == 0 && tensor.sizes[7] == 1 && tensor.strides[7] == 1 && tensor.dtype == 0);
  CHECK(wholememory_get_memory_element_count_from_tensor(&tensor) == 1);

  auto array = wholememory_create_array_desc(5, 2, kLong);
  auto matrix = wholememory_create_matrix_desc(Ints{3, 4}.data(), 6, 1, kInt);
  CHECK(wholememory_get_memory_element_count_from_array(&array) == 5 &&
        wholememory_get_memory_size_from_array(&array) == 40);
  CHECK(wholememory_get_memory_element_count_from_matrix(&matrix) == 18 &&
        wholememory_get_memory_size_from_matrix(&matrix) == 72);
  wholememory_copy_matrix_desc_to_tensor(&tensor, &matrix);
  CHECK(same_layout(tensor, describe(kInt, {3, 4}, 6, 1)) &&
        wholememory_get_memory_size_from_tensor(&tensor) == 72);
  CHECK(!wholememory_convert_tensor_desc_to_array(&array, &tensor) &&
        !wholememory_squeeze_tensor(&tensor, 0));
  wholememory_copy_array_desc_to_matrix(&matrix, &array);
  CHECK(matrix.sizes[0] == 5 && matrix.sizes[1] == 1 && matrix.stride == 1 &&
        matrix.storage_offset == 2);
  CHECK(wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) && matrix.sizes[1] == 4 &&
        matrix.stride == 6);
  CHECK(wholememory_unsqueeze_tensor(&tensor, 0) &&
        same_layout(tensor, {{1, 3, 4}, {6, 6, 1}, 1, 3, kInt}));
  CHECK(!wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) &&
        !wholememory_unsqueeze_tensor(&tensor, 4));
  CHECK(wholememory_squeeze_tensor(&tensor, 0) &&
        same_layout(tensor, describe(kInt, {3, 4}, 6, 1)));

  wholememory_copy_array_desc_to_tensor(&tensor, &array);
  CHECK(same_layout(tensor, describe(kLong, {5}, 0, 2)));
  array = {};
  CHECK(wholememory_convert_tensor_desc_to_array(&array, &tensor) && array.size == 5 &&
        array.storage_offset == 2);
  CHECK(wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) && matrix.sizes[1] == 1 &&
        matrix.stride == 1);
  CHECK(wholememory_unsqueeze_tensor(&tensor, 1) &&
        same_layout(tensor, describe(kLong, {5, 1}, 1, 2)));
  tensor = {{5}, {3}, 0, 1, kInt};
  CHECK(!wholememory_convert_tensor_desc_to_array(&array, &tensor));
  CHECK(wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) && matrix.sizes[1] == 1 &&
        matrix.stride == 3);
  tensor = describe(kInt, {1, 4});
  CHECK(!wholememory_squeeze_tensor(&tensor, 0));
  tensor = describe(kInt, {INT64_MAX, 4});
  CHECK(wholememory_get_memory_size_from_tensor(&tensor) == -1);
  tensor.dim = 8;
  CHECK(!wholememory_unsqueeze_tensor(&tensor, 0));
  tensor.dim = 9;
  CHECK(wholememory_get_memory_element_count_from_tensor(&tensor) == -1 &&
        !wholememory_squeeze_tensor(&tensor, 8));
}

/// Reads through `device_reference`, with the reference's tables copied to the host.
Ints read_through(wholememory_gref_t gref, size_t count) {
  Sizes offsets(ranks + 1);
  std::vector<void*> chunks(ranks);
  if (gref.stride != 0) {
    const int kind = gpus > 0 ? WHOLEMEMORY_MA_DEVICE : WHOLEMEMORY_MA_HOST;
    CHECK(gref.world_size == ranks && kind_of(gref.pointer) == kind &&
          kind_of(gref.rank_memory_offsets) == kind);
    copy(offsets.data(), gref.rank_memory_offsets, offsets.size() * 8);
    copy(static_cast<void*>(chunks.data()), gref.pointer, chunks.size() * 8);
    gref.rank_memory_offsets = offsets.data();
    gref.pointer = static_cast<void*>(chunks.data());
  }
  const wholememory::device_reference<int> elements(gref);
  Ints values(count);
  for (size_t i = 0; i < count; ++i) values[i] = read(&elements[i], kInt, 1)[0];
  return values;
}

/// Entries are two ints, and rank `r` must own those from `cuts[r]` on.
void check_handle(wholememory_memory_type_t type, wholememory_memory_location_t location,
                  size_t* partition, const Sizes& cuts) {
  const size_t total = cuts[ranks] * 8;
  wholememory_handle_t handle = nullptr;
  wholememory_comm_t comm = nullptr;
  OK(wholememory_communicator_support_type_location(world, type, location));
  OK(wholememory_malloc(&handle, total, world, type, location, 8, partition));
  OK(wholememory_get_communicator(&comm, handle));
  CHECK(comm == world && wholememory_get_memory_type(handle) == type &&
        wholememory_get_memory_location(handle) == location);
  CHECK(wholememory_get_total_size(handle) == total &&
        wholememory_get_data_granularity(handle) == 8 &&
        wholememory_get_distributed_backend(handle) == WHOLEMEMORY_DB_NCCL);
  Sizes sizes(ranks);
  Sizes offsets(ranks + 1);
  OK(wholememory_get_rank_partition_sizes(sizes.data(), handle));
  OK(wholememory_get_rank_partition_offsets(offsets.data(), handle));
  for (int r = 0; r < ranks; ++r)
    CHECK(offsets[r + 1] == cuts[r + 1] * 8 && sizes[r] == offsets[r + 1] - offsets[r]);

  void* data = nullptr;
  size_t size = 1;
  size_t offset = 1;
  OK(wholememory_get_local_memory(&data, nullptr, nullptr, handle));
  OK(wholememory_get_local_size(&size, handle));
  OK(wholememory_get_local_offset(&offset, handle));
  CHECK(size == sizes[rank] && offset == offsets[rank] &&
        read(data, kInt, size / 4) == Ints(size / 4));
  const int kind = location == kHost ? WHOLEMEMORY_MA_PINNED : WHOLEMEMORY_MA_DEVICE;
  CHECK(gpus == 0 || size == 0 || kind_of(data) == kind);
  write(data, kInt, series(size / 4, offset / 4));
  barrier();

  wholememory_gref_t gref{};
  const bool is_flat = type == kContinuous || (type == WHOLEMEMORY_MT_CHUNKED && location == kHost);
  if (is_flat) {
    OK(wholememory_get_global_pointer(&data, handle));
    CHECK(read(data, kInt, total / 4) == series(total / 4));
  } else {
    FAILS(INVALID_INPUT, "CONTINUOUS", wholememory_get_global_pointer(&data, handle));
  }
  if (type < kDistributed) {
    const int next = (rank + 1) % ranks;
    OK(wholememory_get_rank_memory(&data, &size, &offset, next, handle));
    CHECK(size == sizes[next] &&
          read(data, kInt, size / 4) == series(size / 4, offsets[next] / 4) &&
          offset == offsets[next]);
    FAILS(INVALID_INPUT, "a rank",
          wholememory_get_rank_memory(&data, &size, &offset, ranks, handle));
    OK(wholememory_get_global_reference(&gref, handle));
    CHECK((gref.stride == 0) == (is_flat || total == 0) &&
          read_through(gref, total / 4) == series(total / 4));
  } else {
    FAILS(INVALID_INPUT, "CHUNKED",
          wholememory_get_rank_memory(&data, &size, &offset, rank, handle));
    FAILS(INVALID_INPUT, "CHUNKED", wholememory_get_global_reference(&gref, handle));
  }
  OK(wholememory_free(handle));
}

ALSO_ACROSS_HOSTS(handles_are_partitioned_and_mapped_by_their_type) {
  const Sizes even =
      std::vector<Sizes>{{0, 5}, {0, 3, 5}, {0, 2, 4, 5}, {0, 2, 4, 5, 5}}[ranks - 1];
  size_t share = 0;
  OK(wholememory_equal_entry_partition_plan(&share, 5, ranks));
  CHECK(share == even[1]);
  for_each_memory([&](auto type, auto location) { check_handle(type, location, nullptr, even); });
  if (is_across_hosts) {
    wholememory_handle_t handle = nullptr;
    for (const auto type : {kContinuous, WHOLEMEMORY_MT_CHUNKED}) {
      FAILS(NOT_SUPPORTED, nullptr,
            wholememory_communicator_support_type_location(world, type, kHost));
      FAILS(NOT_SUPPORTED, "hosts", wholememory_malloc(&handle, 64, world, type, kHost, 4));
    }
    return;
  }
  // All parts but the last are equal, which is not enough to find a chunk by division.
  Sizes partition(ranks, 1);
  Sizes cuts{0, 1, 2, 3, 4};
  partition.back() = 6;
  cuts[ranks] = ranks + 5;
  check_handle(WHOLEMEMORY_MT_CHUNKED, WHOLEMEMORY_ML_DEVICE, partition.data(), cuts);
  check_handle(WHOLEMEMORY_MT_CHUNKED, WHOLEMEMORY_ML_DEVICE, nullptr, Sizes(ranks + 1));
}

ON_ALL_SIZES(an_allocation_that_is_wrong_on_one_rank_fails_on_all) {
  const bool odd = rank == ranks - 1;
  wholememory_handle_t handle = nullptr;
  const auto allocate = [&](size_t size, size_t granularity, int type = 1, Sizes partition = {}) {
    if (!odd) return wholememory_malloc(&handle, 32, world, kContinuous, kHost, 4);
    return wholememory_malloc(&handle, size, world, static_cast<wholememory_memory_type_t>(type),
                              kHost, granularity, partition.empty() ? nullptr : partition.data());
  };
  FAILS(INVALID_VALUE, "got 30 and 4", allocate(30, 4));
  FAILS(INVALID_VALUE, "got 32 and 0", allocate(32, 0));
  FAILS(INVALID_VALUE, "partition", allocate(32, 4, 1, {0, 8, 0, 0}));
  FAILS(INVALID_VALUE, "partition", allocate(32, 4, 1, {9, SIZE_MAX, 1, 1}));
  FAILS(NOT_SUPPORTED, "type 0", allocate(32, 4, 0));
  FAILS(NOT_SUPPORTED, "memory type", allocate(32, 4, 257));
  FAILS(OUT_OF_MEMORY, "Wanted", allocate(SIZE_MAX, 1));
  FAILS(OUT_OF_MEMORY, "Wanted",
        wholememory_malloc(&handle, size_t{1} << 50, world, kContinuous, kHost, 8));
  FAILS(INVALID_INPUT, "NULL",
        wholememory_malloc(odd ? nullptr : &handle, 32, world, kContinuous, kHost, 4));
  if (ranks > 1) FAILS(INVALID_INPUT, "the same", allocate(64, 4));
  if (ranks > 1) FAILS(INVALID_INPUT, "the same", allocate(32, 4, 2));
  CHECK(handle == nullptr);

  const auto create = [&](Description description) {
    if (!odd) description = describe(kInt, {4, 2});
    auto tensor = reinterpret_cast<wholememory_tensor_t>(&description);
    const auto code = wholememory_create_tensor(&tensor, &description, world, kDistributed, kHost);
    CHECK(tensor == nullptr && get_wholememory_tensor_count() == 0);
    return code;
  };
  FAILS(INVALID_INPUT, "offset 1", create(describe(kInt, {4, 2}, 2, 1)));
  FAILS(INVALID_INPUT, "overlap", create(describe(kInt, {4, 2}, 1)));
  FAILS(INVALID_INPUT, "negative", create(describe(kInt, {-4, 2})));
  FAILS(INVALID_INPUT, "dtype", create(describe(WHOLEMEMORY_DT_COUNT, {4, 2})));
  FAILS(INVALID_INPUT, "dimensions", create({{4, 2, 1}, {2, 1, 1}, 0, 3, kInt}));
  FAILS(INVALID_INPUT, "last stride", create({{4, 2}, {4, 2}, 0, 2, kInt}));
  if (ranks > 1) FAILS(INVALID_INPUT, "float32", create(describe(kFloat, {4, 2})));
  barrier();
}

std::string path_of(const std::string& name) {
  return folder + ("/" + name);
}

/// Collective.
std::string shared_file(const char* name, const Ints& values) {
  const std::vector<int> ints(values.begin(), values.end());
  if (rank == 0) {
    FILE* file = fopen(path_of(name).c_str(), "w");
    CHECK(file && fwrite(ints.data(), 4, ints.size(), file) == ints.size() && fclose(file) == 0);
  }
  barrier();
  return path_of(name);
}

ALSO_ACROSS_HOSTS(files_fill_and_keep_columns) {
  const std::string first = shared_file("first", series(4));
  const std::string second = shared_file("second", series(6, 4));
  std::vector<const char*> names{first.c_str(), second.c_str()};
  const std::string own = path_of("part" + std::to_string(rank));
  const Ints loaded{99, 0, 1, 99, 2, 3, 99, 4, 5, 99, 6, 7, 99, 8, 9, 99, 99, 99};
  for_each_memory([&](auto type, auto location) {
    const Shared table(describe(kInt, {6, 3}), Ints(18, 99), type, location);
    const wholememory_handle_t handle = wholememory_tensor_get_memory_handle(table);
    OK(wholememory_load_from_file(handle, 4, 12, 8, names.data(), 2, 0));
    CHECK(table.holds(loaded));
    OK(wholememory_store_to_file(handle, 8, 12, 4, own.c_str()));
    size_t count = 0;
    size_t start = 0;
    OK(wholememory_tensor_get_local_entry_count(&count, table));
    OK(wholememory_tensor_get_local_entry_start(&start, table));
    std::vector<int> stored(7);
    FILE* file = fopen(own.c_str(), "r");
    CHECK(file && fread(stored.data(), 4, 7, file) == count && fclose(file) == 0);
    for (size_t i = 0; i < count; ++i) CHECK(stored[i] == loaded[(3 * (start + i)) + 2]);
  });

  // An entry of the handle holds two rows.
  const Shared table(describe(kInt, {6 * ranks, 2}), {}, kDistributed);
  const wholememory_handle_t handle = wholememory_tensor_get_memory_handle(table);
  OK(wholememory_load_from_file(handle, 0, 4, 4, names.data(), 2, 2));
  Ints dealt(12 * ranks);
  for (int row = 0; row < 10; ++row)
    dealt[(row / 2 % ranks * 12) + (row / 2 / ranks * 2) + (row % 2)] = row;
  CHECK(table.holds(dealt));

  const bool odd = rank == ranks - 1;
  const auto load = [&](size_t offset, size_t stride, size_t width, std::vector<const char*> files,
                        int block = 0) {
    if (!odd) return wholememory_load_from_file(handle, 0, 4, 4, names.data(), 2, 0);
    return wholememory_load_from_file(handle, offset, stride, width, files.data(),
                                      static_cast<int>(files.size()), block);
  };
  FAILS(INVALID_INPUT, "got 0 bytes", load(0, 4, 0, names));
  FAILS(INVALID_INPUT, "in each 0", load(0, 0, 4, names));
  FAILS(INVALID_INPUT, "in each 4", load(SIZE_MAX, 4, 4, names));
  FAILS(INVALID_INPUT, "in each 16", load(0, 16, 4, names));
  FAILS(INVALID_INPUT, "NULL", load(0, 4, 4, {names[0], nullptr}));
  FAILS(INVALID_INPUT, "absent", load(0, 4, 4, {path_of("absent").c_str()}));
  FAILS(INVALID_VALUE, "at most", load(0, 4, 4, std::vector(20, names[0])));
  FAILS(INVALID_VALUE, "round_robin_size", load(0, 4, 4, names, 1000));
  if (ranks > 1) FAILS(INVALID_INPUT, "the same", load(0, 8, 4, names));
  FAILS(INVALID_INPUT, "first", wholememory_load_from_file(handle, 0, 4, 3, names.data(), 2, 0));
  FAILS(INVALID_INPUT, "got -1",
        wholememory_load_from_file(handle, 0, 4, 4, names.data(), odd ? -1 : 2, 0));
  FAILS(INVALID_INPUT, "NULL",
        wholememory_load_from_file(handle, 0, 4, 4, odd ? nullptr : names.data(), 2, 0));
  OK(wholememory_load_from_file(handle, 0, 4, 4, nullptr, 0, 0));
  CHECK(table.holds(dealt));
  FAILS(INVALID_INPUT, "NULL",
        wholememory_store_to_file(handle, 0, 4, 4, odd ? nullptr : own.c_str()));
  FAILS(SYSTEM_ERROR, "absent",
        wholememory_store_to_file(handle, 0, 4, 4, (odd ? path_of("absent/x") : own).c_str()));
}

ALSO_ACROSS_HOSTS(tensors_have_views_and_a_partition) {
  Sizes partition{2, 1, 3, 2};
  const Sizes cuts{0, 2, 3, 6, 8};
  const auto rows = static_cast<int64_t>(cuts[ranks]);
  for_each_memory([&](auto type, auto location) {
    const Shared table(describe(kInt, {rows, 3}, 4), series(rows * 4), type, location,
                       partition.data());
    const View columns(table, {-1, 1}, {rows - 1, -1});
    const View corner(columns, {0, 1}, {1, 2});
    const View tail(table, {1, -1}, {-1, -1});
    CHECK(same_layout(columns.description(), describe(kInt, {rows - 1, 2}, 4, 1)) &&
          same_layout(corner.description(), describe(kInt, {1, 1}, 4, 2)));
    CHECK(wholememory_tensor_get_root(corner) == table &&
          wholememory_tensor_get_root(table) == table && get_wholememory_tensor_count() == 4);
    const void* first = wholememory_tensor_get_data_pointer(tail);
    CHECK(type == kContinuous ? read(first, kInt, 1)[0] == 4 : first == nullptr);
    wholememory_gref_t gref{};
    CHECK(wholememory_tensor_get_global_reference(tail, &gref) == (type < kDistributed ? 0 : 6));
    CHECK(type >= kDistributed || read_through(gref, 1)[0] == 0);

    Sizes found = cuts;
    OK(wholememory_tensor_get_entry_partition_sizes(found.data(), corner));
    CHECK(std::equal(found.begin(), found.begin() + ranks, partition.begin()));
    OK(wholememory_tensor_get_entry_offsets(found.data(), tail));
    CHECK(found == cuts);

    Owned local;
    FAILS(INVALID_VALUE, "row 0", wholememory_tensor_map_local_tensor(tail, &local.tensor));
    OK(wholememory_tensor_map_local_tensor(columns, &local.tensor));
    const auto own = static_cast<int64_t>(partition[rank] - (rank == ranks - 1 ? 1 : 0));
    CHECK(same_layout(local.description(), describe(kInt, {own, 2}, 4, 1)));
    CHECK(wholememory_tensor_has_handle(corner) && !wholememory_tensor_has_handle(local) &&
          wholememory_tensor_get_memory_handle(local) == nullptr);
    CHECK(own == 0 || read(wholememory_tensor_get_data_pointer(local), kInt, 2) ==
                          series(2, (4 * cuts[rank]) + 1));
  });
}

ON_ONE_RANK(tensors_stay_within_their_memory) {
  const Local array(describe(kInt, {5}, 0, 1), series(6));
  const View part(array, {2}, {4});
  CHECK(read(wholememory_tensor_get_data_pointer(part), kInt, 2) == Ints{3, 4});
  Sizes offsets(2);
  OK(wholememory_tensor_get_entry_offsets(offsets.data(), part));
  wholememory_gref_t gref{};
  OK(wholememory_tensor_get_global_reference(part, &gref));
  CHECK(offsets == Sizes{0, 5} && gref.pointer == array.memory.ptr && gref.stride == 0);
  Owned made;
  for (Ints range : {Ints{2, 2}, {3, 2}, {5, -1}, {0, 6}, {-2, 1}}) {
    FAILS(INVALID_INPUT, "range",
          wholememory_tensor_get_subtensor(array, &range[0], &range[1], &made.tensor));
  }
  FAILS(INVALID_VALUE, "pointer", wholememory_tensor_map_local_tensor(array, &made.tensor));
  const Local cube(Description{{1, 1, 2}, {2, 2, 1}, 0, 3, kInt}, {1, 2});
  Ints all(3, -1);
  FAILS(NOT_IMPLEMENTED, "got 3",
        wholememory_tensor_get_subtensor(cube, all.data(), all.data(), &made.tensor));

  wholememory_handle_t handle = nullptr;
  OK(wholememory_malloc(&handle, 40, world, kContinuous, kHost, 8));
  const auto over_handle = [&](Description description) {
    return wholememory_make_tensor_from_handle(&made.tensor, handle, &description);
  };
  FAILS(INVALID_INPUT, "byte 44", over_handle(describe(kInt, {3, 2}, 4, 1)));
  FAILS(INVALID_INPUT, "got -1", over_handle(describe(kInt, {3}, 0, -1)));
  FAILS(INVALID_INPUT, "2^62", over_handle(describe(kInt, {3, 2}, INT64_MAX)));
  OK(over_handle(describe(kInt, {3, 2}, 4)));
  FAILS(INVALID_INPUT, "whole rows", wholememory_tensor_get_entry_offsets(offsets.data(), made));
  made.description() = describe(kInt, {10});
  Owned local;
  OK(wholememory_tensor_map_local_tensor(made, &local.tensor));
  OK(generate_random_positive_int_cpu(0, 0, local));
  made.description().sizes[0] = 11;
  FAILS(INVALID_INPUT, "byte 44", generate_random_positive_int_cpu(0, 0, made));
  OK(wholememory_free(handle));
  FAILS(INVALID_INPUT, "destroyed", generate_random_positive_int_cpu(0, 0, local));
}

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
