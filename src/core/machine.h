// What this process may use of the machine that it runs on.
#pragma once

#include <cstdint>
#include <string>

namespace hopstore {

/// The cores in the affinity mask, or fewer if a cgroup's CPU quota says so. `root` is prefixed to
/// /proc and /sys, for tests.
[[nodiscard]] int usable_cores(const std::string& root = "");

/// The memory that can still be had without swapping: the least of the machine's and of each
/// enclosing cgroup's (versions 1 and 2). File cache counts as free.
[[nodiscard]] std::int64_t available_memory(const std::string& root = "");

/// Whether the environment variable is "0", which is how a HOPSTORE_* feature is switched off.
[[nodiscard]] bool switched_off(const char* variable);

/// Whether the AVX2 kernels are in use. HOPSTORE_SIMD=0 selects the portable ones.
[[nodiscard]] bool use_avx2();

/// Whether stores that bypass the cache copy faster, as they do on Intel's processors from Ice Lake
/// on, but not on its Skylake or on AMD's. It implies `use_avx2()`.
[[nodiscard]] bool streams_stores();

}  // namespace hopstore

#ifdef __x86_64__
/// Marks a function that may only be called if `use_avx2()`.
#define HOPSTORE_AVX2 __attribute__((target("avx2,f16c,bmi,bmi2,popcnt")))
#endif
