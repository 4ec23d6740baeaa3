// Reads arrays of ids that come from the user.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "hopstore/array.h"
#include "kernels/cpu/convert_run.h"

namespace hopstore {

/// The length of an array of ids on any device.
/// @throws TypeError unless `ids` holds integers, or nothing.
/// @throws std::invalid_argument unless it is 1-D.
[[nodiscard]] std::int64_t count_ids(std::string_view op, std::string_view name,
                                     const ArrayView& ids);

/// Reads a 1-D integer array of any dtype and stride as int64. Each value is read once and checked
/// in the copy, so a user who changes the array meanwhile cannot cause a stray access.
class IdReader {
 public:
  static constexpr std::int64_t kBlock = 1024;

  /// `op` and `name` say whose argument it is in errors, and must outlive the reader.
  /// Throws as `count_ids` does, and std::invalid_argument for an array on a GPU.
  /// With `skip_negative`, a negative id is read as -1.
  IdReader(std::string_view op, std::string_view name, const ArrayView& ids,
           bool skip_negative = false);

  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Fills `out` with the ids from position `begin` on.
  /// @throws std::out_of_range for the first that is not in [0, limit).
  void read(std::int64_t begin, std::span<std::int64_t> out, std::int64_t limit) const;

  /// Calls `visit(position, ids)` for the checked ids in [begin, end), at most `kBlock` at a time.
  template <typename Visit>
  void for_each_block(std::int64_t begin, std::int64_t end, std::int64_t limit,
                      const Visit& visit) const {
    std::array<std::int64_t, kBlock> buffer;  // NOLINT(*-member-init): `read` fills it.
    for (; begin < end; begin += kBlock) {
      const std::span<std::int64_t> block(buffer.data(), std::min(kBlock, end - begin));
      read(begin, block, limit);
      visit(begin, block);
    }
  }

  /// All ids, checked like that, as a dense int64 array.
  [[nodiscard]] Array read_all(std::int64_t limit) const;

  /// A hash of the ids and their order, checked like that.
  [[nodiscard]] std::uint64_t fingerprint(std::int64_t limit) const;

 private:
  std::string_view op_;
  std::string_view name_;
  const std::byte* data_;
  DType dtype_;
  std::int64_t size_ = 0;
  std::int64_t stride_ = 0;
  cpu::ConvertRun convert_;
  bool skip_negative_;
};

/// Checks that ids in [0, size), seen a block at a time, never repeat.
class RepeatCheck {
 public:
  RepeatCheck(std::string_view op, std::string_view name, std::int64_t size)
      : op_(op), name_(name), seen_(size) {}

  /// @throws std::invalid_argument for an id that was added before.
  void add(std::span<const std::int64_t> ids);

 private:
  std::string_view op_;
  std::string_view name_;
  std::vector<bool> seen_;
};

}  // namespace hopstore
