// Handles, and the tensors over them.
#include <algorithm>
#include <wholememory/device_reference.cuh>

#include "support.h"

namespace test {
namespace {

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

}  // namespace
}  // namespace test
