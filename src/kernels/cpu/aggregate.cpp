// A segment's row of the output stays in the level 1 cache while the table's rows are folded into
// it, so the time goes to reading those.
#include "kernels/cpu/aggregate.h"

#include <algorithm>
#include <vector>

#include "core/parallel.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/row_copier.h"
#include "kernels/rows.h"

namespace hopstore::cpu {
namespace {

constexpr std::int64_t kFoldedPerTask = 512 << 10;  // Bytes.

struct Job {
  RowFinder rows;
  Segments segments;
  const RowCopier* copier;  // Null if the table's rows can be read as they are.
  std::int64_t row_bytes;
  std::int64_t width;
  std::byte* out;
};

template <typename Real, bool kIsMax>
HOPSTORE_KERNEL void fold_segments(const Job& job, std::int64_t begin, std::int64_t end) {
  const auto [ids, offsets, given_weights, count, reduce, counted] = job.segments;
  const auto* weights = reinterpret_cast<const Real*>(given_weights);
  const std::int64_t width = job.width;
  const std::int64_t last = offsets[end] - 1;
  const std::int64_t lead = std::clamp<std::int64_t>(4096 / job.row_bytes, 2, 16);
  std::vector<Real> converted(job.copier != nullptr ? width : 0);
  for (std::int64_t segment = begin; segment < end; ++segment) {
    Real* out = reinterpret_cast<Real*>(job.out) + (segment * width);
    const std::int64_t first = offsets[segment];
    const std::int64_t size = offsets[segment + 1] - first;
    if (segment + 2 < end) prefetch_row(out + (2 * width), width * sizeof(Real));
    if (size == 0) std::fill_n(out, width, Real{0});
    for (std::int64_t i = first; i < first + size; ++i) {
      prefetch_row(job.rows(ids[std::min(i + lead, last)]).at, job.row_bytes);
      const std::byte* stored = job.rows(ids[i]).at;
      const Real* row = reinterpret_cast<const Real*>(stored);
      if (job.copier != nullptr) {
        (*job.copier)(stored, reinterpret_cast<std::byte*>(converted.data()));
        row = converted.data();
      }
      const Real weight = weights != nullptr ? weights[i] : 1;
      if (i == first) {
#pragma GCC ivdep
        for (std::int64_t k = 0; k < width; ++k) out[k] = weight * row[k];
      } else {
#pragma GCC ivdep
        for (std::int64_t k = 0; k < width; ++k) out[k] = fold<kIsMax>(out[k], weight * row[k]);
      }
    }
    const auto divisor =
        static_cast<Real>(counted != nullptr ? counted[segment + 1] - counted[segment] : size);
    if (reduce != Reduce::kMean || divisor < 2) continue;
    for (std::int64_t k = 0; k < width; ++k) out[k] /= divisor;
  }
}

template <typename Real>
void fold_block(const Job& job, std::int64_t begin, std::int64_t end) {
  if (job.segments.reduce == Reduce::kMax)
    return run_native([&] { fold_segments<Real, true>(job, begin, end); });
  run_native([&] { fold_segments<Real, false>(job, begin, end); });
}

}  // namespace

void aggregate(const TableView& table, const ArrayView& layout, const Segments& segments,
               const ArrayView& out) {
  if (out.size() == 0) return;
  const RowCopier copier(layout, out);
  bool is_direct = copier.moves_bytes();
  for (const Segment& part : std::span(table.segments, table.num_segments)) {
    const auto bits = reinterpret_cast<std::intptr_t>(part.data) | part.row_stride;
    is_direct &= bits % size_of(out.dtype) == 0;
  }
  const Job job{RowFinder(table),
                segments,
                is_direct ? nullptr : &copier,
                copier.from_bytes(),
                out.size() / segments.count,
                out.data};

  // A task has its share of the rows that are read and written, however uneven the segments are.
  const auto work_before = [&](std::int64_t segment) {
    return segments.offsets[segment] - segments.offsets[0] + segment;
  };
  const auto segment_at = [&](std::int64_t work) {
    return first_index(segments.count, [&](std::int64_t i) { return work_before(i) >= work; });
  };
  const std::int64_t share =
      ceil_div(kFoldedPerTask, std::max<std::int64_t>(copier.to_bytes(), 64));
  parallel_blocks(work_before(segments.count), share, [&](std::int64_t begin, std::int64_t end) {
    (out.dtype == DType::kFloat32 ? fold_block<float> : fold_block<double>)(job, segment_at(begin),
                                                                            segment_at(end));
  });
}

}  // namespace hopstore::cpu
