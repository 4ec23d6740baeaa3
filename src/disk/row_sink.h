#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/portable.h"
#include "hopstore/array.h"
#include "kernels/cpu/row_copier.h"

namespace hopstore::disk {

/// Asks for the start of a row. The hardware finds the rest of a long one.
HOPSTORE_KERNEL void prefetch_row(const std::byte* row, std::int64_t bytes) {
  const std::int64_t asked = std::min<std::int64_t>(bytes, 512);
  for (std::int64_t at = 0; at < asked; at += 64) __builtin_prefetch(row + at);
  __builtin_prefetch(row + asked - 1);
}

/// Puts a file's rows into a gather's output. `layout` describes the part of a row that is wanted,
/// which starts `skip` bytes into it.
class RowSink {
 public:
  RowSink(const ArrayView& layout, std::int64_t skip, const ArrayView& out)
      : copier_(layout, out), skip_(skip), out_(out.data), stride_(out.strides[0]) {}

  HOPSTORE_KERNEL void prefetch(std::int64_t position) const {
    if (copier_.moves_bytes()) prefetch_row(out_ + (position * stride_), copier_.to_bytes());
  }

  void put(std::int64_t position, const std::byte* row) const {
    std::byte* to = out_ + (position * stride_);
    if (!copier_.moves_bytes()) return copier_(row + skip_, to);
    std::memcpy(to, row + skip_, copier_.to_bytes());
  }

 private:
  cpu::RowCopier copier_;
  std::int64_t skip_;
  std::byte* out_;
  std::int64_t stride_;
};

}  // namespace hopstore::disk
