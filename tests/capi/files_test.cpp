// Loading handles from files and storing them.
#include <cstdio>

#include "support.h"

namespace test {
namespace {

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

}  // namespace
}  // namespace test
