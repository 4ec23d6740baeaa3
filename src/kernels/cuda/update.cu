// An item is one column at one place of the sorted gradients. That of a run's start walks the run,
// so the sum has the CPU's order, and neighbouring threads read neighbouring values.
#include "kernels/cuda/update.h"

#include "kernels/convert.h"
#include "kernels/cuda/launcher.h"

namespace hopstore::gpu {
namespace {

using update::floats;
using update::Sorted;

HOPSTORE_KERNEL float sum_column(const Sorted& sorted, std::int64_t i, std::int64_t column) {
  float sum = sorted.gradient(i)[column];
  while (sorted.continues(++i)) sum += sorted.gradient(i)[column];
  return sum;
}

struct WriteSum {
  Sorted sorted;
  const std::int64_t* numbers;
  std::int64_t dim;
  std::int64_t* ids;
  float* sums;

  HOPSTORE_KERNEL void operator()(std::int64_t item) const {
    const std::int64_t i = item / dim;
    const std::int64_t column = item - (i * dim);
    if (!sorted.starts_run(i)) return;
    sums[(numbers[i] * dim) + column] = sum_column(sorted, i, column);
    if (column == 0) ids[numbers[i]] = sorted.row(i);
  }
};

/// A pass of its own, as all of a row's columns read the result.
struct CountStep {
  Sorted sorted;
  FlatRows powers;
  update::Rule rule;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (sorted.starts_run(i)) rule.count_step(floats(powers(sorted.row(i))));
  }
};

template <Optimizer kKind>
struct UpdateValue {
  Sorted sorted = {};
  update::Target target;
  update::Rule rule = {};

  HOPSTORE_KERNEL void operator()(std::int64_t item) const {
    const std::int64_t i = item / target.dim;
    const std::int64_t column = item - (i * target.dim);
    if (!sorted.starts_run(i)) return;
    const float gradient = sum_column(sorted, i, column);
    if (target.dtype == DType::kFloat32) return change<float>(sorted.row(i), column, gradient);
    if (target.dtype == DType::kFloat16) return change<Float16>(sorted.row(i), column, gradient);
    change<BFloat16>(sorted.row(i), column, gradient);
  }

  template <typename Weight>
  HOPSTORE_KERNEL void change(std::int64_t row, std::int64_t column, float gradient) const {
    constexpr bool kIsAdam = kKind == Optimizer::kAdam;
    float unused = 0;
    float& mean = kIsAdam ? floats(target.means(row))[column] : unused;
    float& square = kKind != Optimizer::kSgd ? floats(target.squares(row))[column] : unused;
    const float debias1 = kIsAdam ? 1 - floats(target.powers(row))[0] : 1;
    const float debias2 = kIsAdam ? 1 - floats(target.powers(row))[1] : 1;
    const Aligned at{target.weights(row) + (column * sizeof(Weight))};
    const auto weight = convert<float>(load<Weight>(at));
    store(at, convert<Weight>(rule.step<kKind>(weight, gradient, mean, square, debias1, debias2)));
  }
};

}  // namespace

update::Sums sum_gradients(Queue& queue, std::span<const update::Lookup> lookups,
                           std::int64_t limit, std::int64_t dim) {
  Array memory;
  Array before;
  const Sorted sorted = update::sort(Launcher{queue}, lookups, 0, limit, memory);
  const std::int64_t runs = update::number_runs(Launcher{queue}, sorted, before);
  update::Sums sums{queue.scratch({runs}), queue.scratch({runs, dim}, DType::kFloat32)};
  for_each(queue, sorted.count * dim,
           WriteSum{sorted, first(before), dim, first(sums.ids), first<float>(sums.rows)});
  return sums;
}

void update_rows(Queue& queue, std::span<const update::Lookup> lookups,
                 const update::Target& target, const update::Rule& rule) {
  Array memory;
  const Sorted sorted = update::sort(Launcher{queue}, lookups, target.first, target.count, memory);
  if (rule.kind == Optimizer::kAdam)
    for_each(queue, sorted.count, CountStep{sorted, target.powers, rule});
  update::visit_kind(rule.kind, [&](auto kind) {
    for_each(queue, sorted.count * target.dim,
             UpdateValue<decltype(kind)::kValue>{sorted, target, rule});
  });
}

}  // namespace hopstore::gpu
