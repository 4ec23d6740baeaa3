#include "sample/masses.h"

#include <algorithm>

#include "core/portable.h"

namespace hopstore {

Masses::Masses(std::span<const double> masses) : size_(std::ssize(masses)), tree_(2 * size_) {
  std::ranges::copy(masses, tree_.begin() + size_);
  for (std::int64_t i = size_ - 1; i > 0; --i) tree_[i] = tree_[2 * i] + tree_[(2 * i) + 1];
}

template <typename Visit>
void Masses::for_each_subtree(std::int64_t begin, std::int64_t end, const Visit& visit) const {
  for (begin += size_, end += size_; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) visit(begin++);
    if (end % 2 == 1) visit(--end);
  }
}

double Masses::sum(std::int64_t begin, std::int64_t end) const {
  if (tree_.empty()) return static_cast<double>(end - begin);
  double total = 0;
  for_each_subtree(begin, end, [&](std::int64_t root) { total += tree_[root]; });
  return total;
}

std::int64_t Masses::draw(std::int64_t begin, std::int64_t end, std::uint64_t bits) const {
  if (tree_.empty()) {
    return begin +
           static_cast<std::int64_t>(multiply_high(bits, static_cast<std::uint64_t>(end - begin)));
  }
  double target = static_cast<double>(bits >> 11) * 0x1p-53 * sum(begin, end);
  std::int64_t node = 0;
  for_each_subtree(begin, end, [&](std::int64_t root) {
    if (node > 0 && target < tree_[node]) return;
    if (node > 0) target -= tree_[node];
    node = root;
  });
  while (node < size_) {
    node *= 2;
    if (target >= tree_[node]) target -= tree_[node++];
  }
  return node - size_;
}

}  // namespace hopstore
