#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hopstore {

/// Items with a mass above 0 each, to draw from by range. Masses are summed in a tree and never
/// subtracted, so a range of light items is as exact beside heavy ones as it is alone.
class Masses {
 public:
  /// That many with the mass 1.
  explicit Masses(std::int64_t size = 0) : size_(size) {}
  explicit Masses(std::span<const double> masses);

  [[nodiscard]] std::int64_t size() const { return size_; }

  [[nodiscard]] double sum(std::int64_t begin, std::int64_t end) const;

  /// The item of [begin, end), which must hold one, that 64 random bits choose.
  [[nodiscard]] std::int64_t draw(std::int64_t begin, std::int64_t end, std::uint64_t bits) const;

 private:
  template <typename Visit>
  void for_each_subtree(std::int64_t begin, std::int64_t end, const Visit& visit) const;

  std::int64_t size_;
  std::vector<double> tree_;  // The children of `i` are `2 i` and `2 i + 1`; the items come last.
};

}  // namespace hopstore
