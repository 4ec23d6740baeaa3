// Runs on the CPU the passes that are written once for both backends.
#pragma once

#include <cstring>
#include <numeric>
#include <vector>

#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "kernels/buffers.h"

namespace hopstore::cpu {

struct Launcher {
  std::string_view op;

  [[nodiscard]] Array scratch(Shape shape) const {
    return allocate(op, std::move(shape), DType::kInt64);
  }
  [[nodiscard]] Array output(Shape shape) const { return scratch(std::move(shape)); }
  static ArrayView download(const ArrayView& array) { return array; }

  static void fill(const ArrayView& array, std::uint8_t value) {
    std::memset(array.data, value, array.nbytes());
  }

  template <typename Item>
  static void for_each(std::int64_t count, const Item& item) {
    parallel_blocks(count, 1 << 12, [&](std::int64_t begin, std::int64_t end) {
      for (const Item own = item; begin < end; ++begin) own(begin);
    });
  }

  static void sum_before(std::int64_t* counts, std::int64_t size) {
    std::exclusive_scan(counts, counts + size, counts, std::int64_t{0});
  }

  /// A radix sort, from the lowest digit up.
  static void sort_pairs(Buffers<std::uint64_t>& keys, Buffers<std::uint64_t>& values,
                         std::int64_t count, int bits) {
    const auto width = static_cast<int>(ceil_div(bits, ceil_div(bits, 10)));
    std::vector<std::int64_t> starts(std::size_t{1} << width);
    const std::uint64_t mask = starts.size() - 1;
    for (int shift = 0; shift < bits; shift += width) {
      std::ranges::fill(starts, 0);
      for (std::int64_t i = 0; i < count; ++i) ++starts[(keys.current[i] >> shift) & mask];
      sum_before(starts.data(), std::ssize(starts));
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t at = starts[(keys.current[i] >> shift) & mask]++;
        keys.spare[at] = keys.current[i];
        values.spare[at] = values.current[i];
      }
      std::swap(keys.current, keys.spare);
      std::swap(values.current, values.spare);
    }
  }
};

}  // namespace hopstore::cpu
