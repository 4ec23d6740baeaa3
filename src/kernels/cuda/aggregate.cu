// An item is one value of the output, so neighbouring threads read neighbouring values of a row. It
// has four rows' loads in flight.
#include "kernels/cuda/aggregate.h"

#include "kernels/convert.h"
#include "kernels/cuda/launch.h"

namespace hopstore::gpu {
namespace {

template <typename Stored, typename Real>
struct FoldColumn {
  static constexpr int kInFlight = 4;

  RowFinder rows;
  std::int64_t stride = 0;
  Segments segments;
  std::int64_t width = 0;
  Real* out;

  [[nodiscard]] HOPSTORE_KERNEL Real term(std::int64_t i, std::int64_t column) const {
    const Aligned at{rows(segments.ids != nullptr ? segments.ids[i] : i).at + (column * stride)};
    const auto* weights = reinterpret_cast<const Real*>(segments.weights);
    return (weights != nullptr ? weights[i] : 1) * convert<Real>(load<Stored>(at));
  }

  HOPSTORE_KERNEL void operator()(std::int64_t item) const {
    const std::int64_t segment = item / width;
    const std::int64_t column = item - (segment * width);
    const std::int64_t begin = segments.offsets[segment];
    const std::int64_t end = segments.offsets[segment + 1];
    Real result = begin < end ? term(begin, column) : 0;
    for (std::int64_t i = begin + 1; i < end; i += kInFlight) {
      Real terms[kInFlight];
      HOPSTORE_UNROLL
      for (int k = 0; k < kInFlight; ++k) terms[k] = i + k < end ? term(i + k, column) : 0;
      HOPSTORE_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (i + k >= end) break;
        result = segments.reduce == Reduce::kMax ? fold<true>(result, terms[k])
                                                 : fold<false>(result, terms[k]);
      }
    }
    const bool divides = segments.reduce == Reduce::kMean && end - begin > 1;
    out[item] = divides ? result / static_cast<Real>(end - begin) : result;
  }
};

struct LaunchFold {
  const Queue& queue;
  const RowFinder& rows;
  std::int64_t stride;
  const Segments& segments;
  const ArrayView& out;

  template <typename Stored>
  void of() const {
    using Real =
        std::conditional_t<sizeof(Stored) < 4 || std::is_same_v<Stored, float>, float, double>;
    for_each(queue, out.size(),
             FoldColumn<Stored, Real>{rows, stride, segments, out.size() / segments.count,
                                      first<Real>(out)});
  }
};

}  // namespace

void aggregate(const Queue& queue, const RowFinder& rows, DType dtype, std::int64_t stride,
               const Segments& segments, const ArrayView& out) {
  if (out.size() == 0) return;
  const LaunchFold launch{queue, rows, stride, segments, out};
  if (dtype == DType::kFloat32) return launch.of<float>();
  if (dtype == DType::kFloat16) return launch.of<Float16>();
  if (dtype == DType::kBFloat16) return launch.of<BFloat16>();
  if (dtype == DType::kInt8) return launch.of<std::int8_t>();
  if (dtype == DType::kUInt8) return launch.of<std::uint8_t>();
  launch.of<double>();
}

}  // namespace hopstore::gpu
