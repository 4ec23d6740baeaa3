// What code needs to compile for both the CPU and a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

/// Marks per-item logic. It must not allocate, throw or call the standard library's algorithms.
/// It is always inlined, so that it takes on the instruction set of the loop around it.
/// `HOPSTORE_ANYWHERE` leaves inlining to the compiler.
#ifdef __CUDACC__
#define HOPSTORE_KERNEL __host__ __device__ __forceinline__
#define HOPSTORE_ANYWHERE __host__ __device__
#else
#define HOPSTORE_ANYWHERE
#define HOPSTORE_KERNEL inline __attribute__((always_inline))
#endif

#if defined(__CUDA_ARCH__)
#define HOPSTORE_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define HOPSTORE_UNROLL
#else
#define HOPSTORE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace hopstore {

/// Reads a value from an address of any alignment.
template <typename T>
HOPSTORE_KERNEL T load(const void* from) {
  T value{};
  memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
HOPSTORE_KERNEL void store(void* to, T value) {
  memcpy(to, &value, sizeof(T));
}

/// An address that is aligned for what lies there. A GPU reads any other a byte at a time. In a
/// kernel it is never that of a local variable or an argument.
struct Aligned {
  std::byte* at;
};

template <typename T>
HOPSTORE_KERNEL T load(Aligned from) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(from.at));
#endif
  return *reinterpret_cast<const T*>(from.at);
}

template <typename T>
HOPSTORE_KERNEL void store(Aligned to, T value) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(to.at));
#endif
  *reinterpret_cast<T*>(to.at) = value;
}

/// Sums of counts stop here, where allocating them fails, rather than overflow.
inline constexpr std::int64_t kTooMany = std::int64_t{1} << 56;

/// Whether 0 <= value < limit, in one comparison. `limit` must not be negative.
HOPSTORE_KERNEL bool in_range(std::int64_t value, std::int64_t limit) {
  return static_cast<std::uint64_t>(value) < static_cast<std::uint64_t>(limit);
}

/// The upper half of the 128-bit product.
HOPSTORE_KERNEL std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<std::uint64_t>((static_cast<__uint128_t>(a) * b) >> 64);
#endif
}

/// The exclusive or of the two halves of the 128-bit product.
HOPSTORE_KERNEL std::uint64_t multiply_fold(std::uint64_t a, std::uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b) ^ (a * b);
#else
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<std::uint64_t>(product >> 64) ^ static_cast<std::uint64_t>(product);
#endif
}

HOPSTORE_KERNEL constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step;
}

HOPSTORE_KERNEL constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return ceil_div(value, step) * step;
}

/// The first index in [0, count) for which `reached` holds, or `count`. Once true, it must stay so.
template <typename Reached>
HOPSTORE_KERNEL std::int64_t first_index(std::int64_t count, const Reached& reached) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = low + ((count - low) / 2);
    if (reached(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace hopstore
