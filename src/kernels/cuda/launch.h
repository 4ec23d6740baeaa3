// The few ways in which per-item code runs on a GPU. Items never talk to each other but through
// atomics, so they may run in any order, and a test build runs them on the host.
//
// Everything here is queued on the stream and returns at once. An empty job queues nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>

#include "core/portable.h"
#include "kernels/atomics.h"
#include "kernels/buffers.h"
#include "memory/gpu_queue.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#endif

namespace hopstore::gpu {

/// Consecutive items share a block of this many threads.
inline constexpr int kBlockSize = 256;
inline constexpr std::int64_t kMaxBlocks = 1 << 30;

/// `sums[i]` becomes the sum of `counts[:i]`, by `CappedSum`. The two may be the same array.
void exclusive_sum(const Queue& queue, const std::int64_t* counts, std::int64_t* sums,
                   std::int64_t count);

/// Adds counts in [0, kTooMany], and stops there rather than overflow.
struct CappedSum {
  HOPSTORE_KERNEL std::int64_t operator()(std::int64_t a, std::int64_t b) const {
    return a + b < kTooMany ? a + b : kTooMany;
  }
};

/// Sorts pairs stably by keys below 2^bits, where `bits` is at least 1. It overwrites all four
/// arrays, and may swap `current` and `spare`. `Word` is uint32_t or uint64_t.
template <typename Word>
void sort_pairs(const Queue& queue, Buffers<Word>& keys, Buffers<Word>& values, std::int64_t count,
                int bits);

#ifdef __CUDACC__

template <typename Item>
__global__ void __launch_bounds__(kBlockSize) run_items(std::int64_t count, const Item item) {
  const std::int64_t step = std::int64_t{gridDim.x} * kBlockSize;
#pragma unroll 1  // It runs once as a rule, and unrolling it would bring in a division.
  for (std::int64_t i = (std::int64_t{blockIdx.x} * kBlockSize) + threadIdx.x; i < count;
       i += step) {
    item(i);
  }
}

/// Runs `item(i)` for each i in [0, count). `item` is copied.
template <typename Item>
void for_each(const Queue& queue, std::int64_t count, Item item,
              std::int64_t max_blocks = kMaxBlocks) {
  if (count <= 0) return;
  if (queue.max_blocks() > 0 && queue.max_blocks() < max_blocks) max_blocks = queue.max_blocks();
  const std::int64_t blocks = ceil_div(count, kBlockSize);
  void* arguments[] = {&count, &item};
  check(
      queue.op(), "launch a kernel",
      cudaLaunchKernel(reinterpret_cast<const void*>(&run_items<Item>),
                       dim3(static_cast<unsigned>(blocks < max_blocks ? blocks : max_blocks)),
                       dim3(kBlockSize), arguments, 0, static_cast<cudaStream_t>(queue.stream())));
}

#else

/// The simulator queues the items. A build without CUDA never gets here.
void run_on_host(const Queue& queue, std::int64_t count, std::function<void(std::int64_t)> item);

template <typename Item>
void for_each(const Queue& queue, std::int64_t count, Item item,
              std::int64_t /*max_blocks*/ = kMaxBlocks) {
  static_assert(std::is_trivially_copyable_v<Item> && sizeof(Item) <= 4000, "A kernel's argument.");
  if (count > 0) run_on_host(queue, count, item);
}

#endif

}  // namespace hopstore::gpu
