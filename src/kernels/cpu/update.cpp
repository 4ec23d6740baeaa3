#include "kernels/cpu/update.h"

#include <vector>

#include "kernels/cpu/convert_run.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/launcher.h"
#include "kernels/cpu/prefetch.h"

namespace hopstore::cpu {
namespace {

using update::floats;
using update::Sorted;

constexpr std::int64_t kRunsAhead = 4;

std::int64_t places_per_task(std::int64_t dim) {
  return ceil_div(1 << 16, std::max<std::int64_t>(dim, 16));
}

/// The sum of the run that starts at `i`, which is in `room` unless the run has one gradient.
HOPSTORE_KERNEL const float* sum_run(const Sorted& sorted, std::int64_t i, std::int64_t dim,
                                     float* room) {
  const float* sum = sorted.gradient(i);
  for (; sorted.continues(++i); sum = room) {
    prefetch_row(sorted.gradient(std::min(i + kRunsAhead, sorted.count - 1)), 4 * dim);
    const float* next = sorted.gradient(i);
#pragma GCC ivdep
    for (std::int64_t k = 0; k < dim; ++k) room[k] = sum[k] + next[k];
  }
  return sum;
}

template <Optimizer kKind>
HOPSTORE_KERNEL void update_row(const update::Target& target, const update::Rule rule,
                                std::int64_t row, const float* gradient, float* weights) {
  float debias1 = 1;
  float debias2 = 1;
  if constexpr (kKind == Optimizer::kAdam) {
    float* powers = floats(target.powers(row));
    rule.count_step(powers);
    debias1 -= powers[0];
    debias2 -= powers[1];
  }
  // A rule never touches the state that it lacks.
  float* means = kKind == Optimizer::kAdam ? floats(target.means(row)) : weights;
  float* squares = kKind != Optimizer::kSgd ? floats(target.squares(row)) : weights;
  const std::int64_t dim = target.dim;
#pragma GCC ivdep
  for (std::int64_t k = 0; k < dim; ++k)
    weights[k] = rule.step<kKind>(weights[k], gradient[k], means[k], squares[k], debias1, debias2);
}

/// Updates the rows whose runs start in [begin, end).
template <Optimizer kKind>
HOPSTORE_KERNEL void update_block(const Sorted& sorted, std::int64_t begin, std::int64_t end,
                                  const update::Target& target, const update::Rule& rule) {
  const std::int64_t dim = target.dim;
  const std::int64_t size = size_of(target.dtype);
  const ConvertRun widen = convert_run(target.dtype, DType::kFloat32);
  const ConvertRun narrow = convert_run(DType::kFloat32, target.dtype);
  std::vector<float> room(2 * dim);
  auto* wide = reinterpret_cast<std::byte*>(room.data() + dim);
  for (std::int64_t i = begin; i < end; ++i) {
    if (const std::int64_t later = i + kRunsAhead; later < end && sorted.starts_run(later)) {
      const std::int64_t row = sorted.row(later);
      prefetch_row(sorted.gradient(later), 4 * dim);
      prefetch_row(target.weights(row), size * dim);
      if (kKind != Optimizer::kSgd) prefetch_row(target.squares(row), 4 * dim);
      if (kKind == Optimizer::kAdam) prefetch_row(target.means(row), 4 * dim);
      if (kKind == Optimizer::kAdam) prefetch_ends(target.powers(row), 1);
    }
    if (!sorted.starts_run(i)) continue;
    std::byte* stored = target.weights(sorted.row(i));
    if (size != 4) widen(stored, size, wide, 4, dim);
    update_row<kKind>(target, rule, sorted.row(i), sum_run(sorted, i, dim, room.data()),
                      floats(size != 4 ? wide : stored));
    if (size != 4) narrow(wide, 4, stored, size, dim);
  }
}

}  // namespace

update::Sums sum_gradients(std::string_view op, std::span<const update::Lookup> lookups,
                           std::int64_t limit, std::int64_t dim) {
  Array memory;
  Array before;
  const Sorted sorted = update::sort(Launcher{op}, lookups, 0, limit, memory);
  const std::int64_t runs = update::number_runs(Launcher{op}, sorted, before);
  update::Sums sums{allocate(op, {runs}, DType::kInt64),
                    allocate(op, {runs, dim}, DType::kFloat32)};
  const auto numbers = before.values<const std::int64_t>();
  const auto ids = sums.ids.values<std::int64_t>();
  parallel_blocks(sorted.count, places_per_task(dim), [&](std::int64_t begin, std::int64_t end) {
    run_native([&] {
      for (std::int64_t i = begin; i < end; ++i) {
        if (!sorted.starts_run(i)) continue;
        prefetch_row(sorted.gradient(std::min(i + kRunsAhead, end - 1)), 4 * dim);
        float* out = floats(sums.rows.data) + (numbers[i] * dim);
        if (const float* sum = sum_run(sorted, i, dim, out); sum != out) std::copy_n(sum, dim, out);
        ids[numbers[i]] = sorted.row(i);
      }
    });
  });
  return sums;
}

void update_rows(std::string_view op, std::span<const update::Lookup> lookups,
                 const update::Target& target, const update::Rule& rule) {
  Array memory;
  const Sorted sorted = update::sort(Launcher{op}, lookups, target.first, target.count, memory);
  update::visit_kind(rule.kind, [&](auto kind) {
    parallel_blocks(
        sorted.count, places_per_task(target.dim), [&](std::int64_t begin, std::int64_t end) {
          run_native(
              [&] { update_block<decltype(kind)::kValue>(sorted, begin, end, target, rule); });
        });
  });
}

}  // namespace hopstore::cpu
