#include "table/ids.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <string>

#include "core/message.h"
#include "core/parallel.h"
#include "core/random.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"

namespace hopstore {

std::int64_t count_ids(std::string_view op, std::string_view name, const ArrayView& ids) {
  if (ids.ndim() != 1) {
    throw std::invalid_argument(
        message(op, "Expected ", name, " to be 1-D, got shape ", describe(ids.shape), "."));
  }
  // NumPy and torch make an empty list an array of floats.
  if (!is_integer(ids.dtype) && ids.shape[0] > 0) {
    throw TypeError(message(op, "Expected ", name, " to hold integers, got ", ids.dtype, "."));
  }
  return ids.shape[0];
}

IdReader::IdReader(std::string_view op, std::string_view name, const ArrayView& ids,
                   bool skip_negative)
    : op_(op),
      name_(name),
      data_(ids.data),
      dtype_(ids.dtype),
      size_(count_ids(op, name, ids)),
      stride_(ids.strides[0]),
      convert_(cpu::convert_run(ids.dtype, DType::kInt64)),
      skip_negative_(skip_negative && ids.dtype != DType::kUInt64) {
  if (ids.device.is_gpu()) {
    throw std::invalid_argument(
        message(op, "Expected ", name, " on the host, got them on ", name_of(ids.device), "."));
  }
}

void IdReader::read(std::int64_t begin, std::span<std::int64_t> out, std::int64_t limit) const {
  if (out.empty()) return;
  convert_(data_ + (begin * stride_), stride_, reinterpret_cast<std::byte*>(out.data()), 8,
           std::ssize(out));
  // The top bit is set by a negative id or one above the last, and this loop vectorises.
  std::uint64_t bits = 0;
  for (const std::uint64_t id : out) bits |= id | (static_cast<std::uint64_t>(limit) - 1 - id);
  if (bits >> 63 == 0) return;
  if (skip_negative_) {
    for (std::int64_t& id : out) id = std::max<std::int64_t>(id, -1);
  }
  const auto bad = std::ranges::find_if(
      out, [&](std::int64_t id) { return id >= limit || (id < 0 && !skip_negative_); });
  if (bad == out.end()) return;
  const std::string value = dtype_ == DType::kUInt64
                                ? std::to_string(static_cast<std::uint64_t>(*bad))
                                : std::to_string(*bad);
  throw std::out_of_range(message(op_, "Expected ", name_, " in [0, ", limit, "), got ", value,
                                  " at position ", begin + (bad - out.begin()), "."));
}

Array IdReader::read_all(std::int64_t limit) const {
  Array all = allocate(op_, {size_}, DType::kInt64);
  const auto out = all.values<std::int64_t>();
  parallel_blocks(size_, 1 << 15, [&](std::int64_t begin, std::int64_t end) {
    read(begin, out.subspan(begin, end - begin), limit);
  });
  return all;
}

std::uint64_t IdReader::fingerprint(std::int64_t limit) const {
  std::atomic<std::uint64_t> total{0};
  parallel_blocks(size_, 1 << 18, [&](std::int64_t begin, std::int64_t end) {
    for_each_block(begin, end, limit, [&](std::int64_t first, std::span<std::int64_t> ids) {
      std::uint64_t key = RandomStream(0).bits(first);
      std::uint64_t sum = 0;
      for (const std::uint64_t id : ids) {
        key += 0x9E3779B97F4A7C15ULL;
        sum += multiply_fold(id ^ key, key);
      }
      total += sum;
    });
  });
  return total;
}

void RepeatCheck::add(std::span<const std::int64_t> ids) {
  for (const std::int64_t id : ids) {
    if (seen_[id]) {
      throw std::invalid_argument(
          message(op_, "Expected ", name_, " to be a permutation, got ", id, " twice."));
    }
    seen_[id] = true;
  }
}

}  // namespace hopstore
