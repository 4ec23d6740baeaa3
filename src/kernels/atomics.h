// How items that run in any order talk to each other, on either backend.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace hopstore {

/// The word of CUDA's 64-bit atomics.
using Atom = unsigned long long;

/// Stores `value` if the word holds `expected`, and returns what it held.
HOPSTORE_KERNEL Atom atomic_swap_if(Atom* word, Atom expected, Atom value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(word, expected, value);
#else
  __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

HOPSTORE_KERNEL void atomic_min(Atom* word, Atom value) {
#ifdef __CUDA_ARCH__
  atomicMin(word, value);
#else
  Atom seen = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
#endif
}

/// Stores 1, which many items may do at once. Unlike an atomic, it works on pinned memory.
HOPSTORE_KERNEL void set_flag(std::int64_t* flag) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile std::int64_t*>(flag) = 1;
#else
  __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
#endif
}

HOPSTORE_KERNEL void atomic_add(Atom* word, Atom value) {
#ifdef __CUDA_ARCH__
  atomicAdd(word, value);
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

}  // namespace hopstore
