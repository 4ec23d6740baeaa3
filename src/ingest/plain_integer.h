#pragma once

#include <bit>
#include <charconv>
#include <cstdint>

#include "core/portable.h"

namespace hopstore::ingest {

/// Reads an int64 that is spelled as it would be printed, so not 007, +7 or -0. Returns its end, or
/// null if the text does not start with one.
inline const char* read_plain_integer(const char* at, const char* end, std::int64_t& value) {
  if (std::endian::native == std::endian::little && end - at >= 8) {
    // Up to seven digits in one word, since a branch on each would often be mispredicted.
    std::uint64_t word = load<std::uint64_t>(at) ^ 0x3030303030303030;
    const std::uint64_t others = ((word + 0x0606060606060606) | word) & 0xF0F0F0F0F0F0F0F0;
    const int digits = std::countr_zero(others) / 8;
    if (digits > 0 && digits < 8 && (digits == 1 || *at != '0')) {
      word <<= 64 - (8 * digits);
      word = ((word * 10) + (word >> 8)) & 0x00FF00FF00FF00FF;
      word = ((word * 100) + (word >> 16)) & 0x0000FFFF0000FFFF;
      value = static_cast<std::int64_t>(((word * 10000) + (word >> 32)) & 0xFFFFFFFF);
      return at + digits;
    }
  }
  const auto [stop, error] = std::from_chars(at, end, value);
  if (error != std::errc{} || (stop - at > 1 && at[*at == '-' ? 1 : 0] == '0')) return nullptr;
  return stop;
}

}  // namespace hopstore::ingest
