#pragma once

#include "core/portable.h"
#include "kernels/convert.h"

namespace hopstore {

/// log2(1 + x) for x in [-1, 0], from basic operations alone, so that every backend rounds it
/// alike. It sums the series of 2 atanh(s), where (1 + s) / (1 - s) is within [0.7, 1.4].
HOPSTORE_KERNEL double log2_of_one_plus(double x) {
  if (x <= -1) return same_bits<float>(0xFF800000U);
  int exponent = 0;
  if (x < -0.25) {
    double rest = 1 + x;  // Exact for a multiple of 2^-53.
    for (; rest < 0.7; --exponent) rest *= 2;
    x = rest - 1;
  }
  const double s = x / (2 + x);
  double sum = 0;
  HOPSTORE_UNROLL
  for (int k = 21; k > 0; k -= 2) sum = (sum * (s * s)) + (1.0 / k);
  return exponent + (s * sum * 2.8853900817779268);  // 2 / ln 2
}

}  // namespace hopstore
