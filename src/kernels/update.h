// Sparse optimizers: the sort that brings a row's gradients together, and the update of a value.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

#include "core/portable.h"
#include "hopstore/embedding.h"
#include "kernels/buffers.h"
#include "kernels/rows.h"

namespace hopstore::update {

/// One look-up's gradients, on the backend.
struct Lookup {
  const std::int64_t* ids;  ///< Checked. A negative one has no row.
  FlatRows rows;            ///< Each is dense, aligned and float32.
  std::int64_t count;
};

/// The rows that a step may change, from the one with the id `first` on.
struct Target {
  FlatRows weights;
  FlatRows means;    ///< Adam's.
  FlatRows squares;  ///< Of all but SGD.
  FlatRows powers;   ///< Adam's betas, to the power of the row's steps.
  DType dtype = DType::kFloat32;
  std::int64_t dim = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The distinct ids in rising order, and each one's gradient.
struct Sums {
  Array ids;
  Array rows;
};

struct Rule {
  Optimizer kind;
  float lr;
  float shrink;
  float decay;
  float epsilon;
  float beta1;
  float beta2;  ///< RMSProp's alpha too.

  /// Returns the new weight. `debias1` and `debias2` are 1 less Adam's powers.
  template <Optimizer kKind>
  HOPSTORE_KERNEL float step(float weight, float gradient, float& mean, float& square,
                             float debias1, float debias2) const {
    weight -= shrink * weight;
    gradient += decay * weight;
    if constexpr (kKind == Optimizer::kSgd) {
      return weight - (lr * gradient);
    } else if constexpr (kKind == Optimizer::kAdagrad) {
      square += gradient * gradient;
    } else {
      square = (beta2 * square) + ((1 - beta2) * (gradient * gradient));
    }
    if constexpr (kKind == Optimizer::kAdam) {
      mean = (beta1 * mean) + ((1 - beta1) * gradient);
      return weight - (lr * (mean / debias1) / (sqrtf(square / debias2) + epsilon));
    } else {
      return weight - (lr * gradient / (sqrtf(square) + epsilon));
    }
  }

  HOPSTORE_KERNEL void count_step(float* powers) const {
    powers[0] *= beta1;
    powers[1] *= beta2;
  }
};

template <Optimizer kKind>
struct KindOf {
  static constexpr Optimizer kValue = kKind;
};

template <typename Visit>
void visit_kind(Optimizer kind, const Visit& visit) {
  if (kind == Optimizer::kSgd) return visit(KindOf<Optimizer::kSgd>{});
  if (kind == Optimizer::kAdagrad) return visit(KindOf<Optimizer::kAdagrad>{});
  if (kind == Optimizer::kRmsProp) return visit(KindOf<Optimizer::kRmsProp>{});
  visit(KindOf<Optimizer::kAdam>{});
}

HOPSTORE_KERNEL float* floats(std::byte* row) {
  return reinterpret_cast<float*>(row);
}

/// Gradients in the order of their rows, and within a row as they were given. A row's are a run.
struct Sorted {
  const std::uint64_t* rows;  ///< `limit` stands for none.
  const std::uint64_t* addresses;
  std::int64_t count;
  std::uint64_t limit;

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t row(std::int64_t i) const {
    return static_cast<std::int64_t>(rows[i]);
  }
  [[nodiscard]] HOPSTORE_KERNEL const float* gradient(std::int64_t i) const {
    return reinterpret_cast<const float*>(addresses[i]);  // NOLINT(*-no-int-to-ptr)
  }
  [[nodiscard]] HOPSTORE_KERNEL bool continues(std::int64_t i) const {
    return i > 0 && i < count && rows[i] == rows[i - 1];
  }
  [[nodiscard]] HOPSTORE_KERNEL bool starts_run(std::int64_t i) const {
    return rows[i] < limit && !continues(i);
  }
};

struct MakePair {
  Lookup lookup;
  std::int64_t first = 0;
  std::int64_t limit = 0;
  std::uint64_t* rows = nullptr;
  std::uint64_t* addresses = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    rows[i] = lookup.ids[i] < 0 ? limit : lookup.ids[i] - first;
    addresses[i] = reinterpret_cast<std::uint64_t>(lookup.rows(i));
  }
};

/// Sorts for the `limit` rows from the id `first` on, in `memory`, which it allocates.
template <typename Launcher>
Sorted sort(const Launcher& launcher, std::span<const Lookup> lookups, std::int64_t first,
            std::int64_t limit, Array& memory) {
  std::int64_t count = 0;
  for (const Lookup& lookup : lookups) count += lookup.count;
  const std::int64_t room = round_up(count, 64);
  memory = launcher.scratch({4, room});
  auto* words = reinterpret_cast<std::uint64_t*>(memory.data);
  Buffers<std::uint64_t> rows{words, words + room};
  Buffers<std::uint64_t> addresses{words + (2 * room), words + (3 * room)};
  std::int64_t at = 0;
  for (const Lookup& lookup : lookups) {
    launcher.for_each(lookup.count,
                      MakePair{lookup, first, limit, rows.current + at, addresses.current + at});
    at += lookup.count;
  }
  const auto most = static_cast<std::uint64_t>(limit);
  launcher.sort_pairs(rows, addresses, count, std::max(1, static_cast<int>(std::bit_width(most))));
  return {rows.current, addresses.current, count, most};
}

struct MarkRun {
  Sorted sorted;
  std::int64_t* marks;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    marks[i] = i < sorted.count && sorted.starts_run(i) ? 1 : 0;
  }
};

/// Returns the number of runs. `before` [count + 1] becomes the number that start before each
/// place.
template <typename Launcher>
std::int64_t number_runs(const Launcher& launcher, const Sorted& sorted, Array& before) {
  before = launcher.scratch({sorted.count + 1});
  auto* marks = reinterpret_cast<std::int64_t*>(before.data);
  launcher.for_each(sorted.count + 1, MarkRun{sorted, marks});
  launcher.sum_before(marks, sorted.count + 1);
  return load<std::int64_t>(launcher.download(before.rows(sorted.count, sorted.count + 1)).data);
}

}  // namespace hopstore::update
