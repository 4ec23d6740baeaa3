// WholeGraph's random numbers: PCG32 (O'Neill, 2014), whose stream q also skips its first q draws.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "kernels/convert.h"
#include "kernels/log2.h"

namespace hopstore {

class Pcg {
 public:
  static constexpr std::uint64_t kMultiplier = 6364136223846793005ULL;

  HOPSTORE_KERNEL Pcg(std::uint64_t state, std::uint64_t increment)
      : state_(state), increment_(increment) {}

  HOPSTORE_KERNEL std::uint32_t bits32() {
    const std::uint64_t x = state_;
    state_ = (kMultiplier * x) + increment_;
    const auto word = static_cast<std::uint32_t>(((x >> 18) ^ x) >> 27);
    const auto turn = static_cast<std::uint32_t>(x >> 59);
    return (word >> turn) | (word << ((32 - turn) & 31));
  }

  HOPSTORE_KERNEL std::uint64_t bits64() {
    const std::uint64_t low = bits32();
    return low | (std::uint64_t{bits32()} << 32);
  }

  /// Uniform on [0, limit) as WholeGraph takes it: the remainder of 31 bits.
  HOPSTORE_KERNEL std::int64_t remainder(std::int64_t limit) {
    const std::uint32_t value = bits32() & 0x7FFFFFFF;
    return limit > value ? value : value % static_cast<std::uint32_t>(limit);
  }

  /// The base-2 logarithm of a uniform number whose distance from 1 has an exponent of its own
  /// draw.
  HOPSTORE_KERNEL float exponential() {
    double distance = static_cast<float>(0.5 + (static_cast<double>(bits32() >> 8) * 0x1p-25));
    std::uint64_t word = bits64();
    for (; word == 0; word = bits64()) distance *= 0x1p-64;
    return static_cast<float>(log2_of_one_plus(
        -distance *
        same_bits<double>(static_cast<std::uint64_t>(1023 - leading_zeros(word)) << 52)));
  }

 private:
  static HOPSTORE_KERNEL int leading_zeros(std::uint64_t word) {
#ifdef __CUDA_ARCH__
    return __clzll(static_cast<long long>(word));
#else
    return __builtin_clzll(word);
#endif
  }

  std::uint64_t state_;
  std::uint64_t increment_;
};

/// Consecutive streams of one seed. The first takes a time in the logarithm of its number (Brown,
/// "Random number generation with arbitrary strides", 1994), and each later one a constant time.
class PcgStreams {
 public:
  HOPSTORE_KERNEL PcgStreams(std::uint64_t seed, std::uint64_t first)
      : seed_(seed), number_(first) {
    std::uint64_t power = Pcg::kMultiplier;
    std::uint64_t sum = 1;
    for (; first != 0; first >>= 1) {
      if ((first & 1) != 0) skip(power, sum);
      sum *= power + 1;
      power *= power;
    }
  }

  HOPSTORE_KERNEL Pcg next() {
    const std::uint64_t increment = (2 * number_++) + 1;
    const std::uint64_t start = (Pcg::kMultiplier * (seed_ + increment)) + increment;
    const Pcg stream((power_ * start) + (increment * sum_), increment);
    skip(Pcg::kMultiplier, 1);
    return stream;
  }

 private:
  HOPSTORE_KERNEL void skip(std::uint64_t power, std::uint64_t sum) {
    power_ *= power;
    sum_ = (sum_ * power) + sum;
  }

  std::uint64_t seed_;
  std::uint64_t number_;
  // `number_` steps take a state x to `power_ * x + sum_ * increment`.
  std::uint64_t power_ = 1;
  std::uint64_t sum_ = 0;
};

}  // namespace hopstore
