// Runs on a GPU the passes that are written once for both backends.
#pragma once

#include "kernels/cuda/launch.h"

namespace hopstore::gpu {

struct Launcher {
  Queue& queue;

  [[nodiscard]] Array scratch(Shape shape) const { return queue.scratch(std::move(shape)); }
  [[nodiscard]] Array output(const Shape& shape) const { return queue.output(shape); }
  [[nodiscard]] Array download(const ArrayView& array) const { return queue.download(array, true); }
  void fill(const ArrayView& array, std::uint8_t value) const { queue.fill(array, value); }

  template <typename Item>
  void for_each(std::int64_t count, const Item& item) const {
    gpu::for_each(queue, count, item);
  }

  void sum_before(std::int64_t* counts, std::int64_t size) const {
    exclusive_sum(queue, counts, counts, size);
  }

  void sort_pairs(Buffers<std::uint64_t>& keys, Buffers<std::uint64_t>& values, std::int64_t count,
                  int bits) const {
    gpu::sort_pairs(queue, keys, values, count, bits);
  }
};

}  // namespace hopstore::gpu
