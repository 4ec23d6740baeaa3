// What WholeGraph offers for testing: its random streams, and rows for its allocation callbacks.
#include "hopstore/buffer_pool.h"
#include "hopstore/wholegraph.h"
#include "kernels/pcg.h"
#include "memory/gpu_queue.h"
#include "table/transfer.h"
#include "wholegraph/checks.h"

namespace hopstore::wholegraph {
namespace {

template <typename Draw>
void fill(std::string_view op, Pcg stream, const ArrayView& out, const Draw& draw) {
  require_vector(op, "the output", out.shape);
  if (out.device.is_gpu()) {
    throw std::invalid_argument(
        message(op, "Expected an output on the host, got one on ", name_of(out.device), "."));
  }
  for (std::int64_t i = 0; i < out.size(); ++i) {
    hopstore::store(out.data + (i * out.strides[0]), draw(stream));
  }
}

template <typename T>
T plus_row(T value, std::int64_t row) {
  const auto number = static_cast<float>(row);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(value) + static_cast<std::uint64_t>(number));
  } else if constexpr (std::is_floating_point_v<T>) {
    return value + number;
  } else {
    return convert<T>(convert<float>(value) + convert<float>(convert<T>(number)));
  }
}

}  // namespace

void random_integers(std::string_view op, std::uint64_t seed, std::uint64_t subsequence,
                     const ArrayView& out) {
  require_ids(op, "the output", out);
  const Pcg start = PcgStreams(seed, subsequence).next();
  if (out.dtype == DType::kInt32) {
    fill(op, start, out, [](Pcg& stream) { return stream.bits32() << 1 >> 1; });
  } else {
    fill(op, start, out, [](Pcg& stream) { return stream.bits64() << 1 >> 1; });
  }
}

void random_exponentials(std::string_view op, std::uint64_t seed, std::uint64_t subsequence,
                         const ArrayView& out) {
  require_dtype(op, "the output", out.dtype, DType::kFloat32, DType::kFloat32);
  fill(op, PcgStreams(seed, subsequence).next(), out,
       [](Pcg& stream) { return stream.exponential(); });
}

Array test_rows(std::string_view op, const ArrayView& input, std::int64_t count,
                const Stream& stream) {
  require_vector(op, "the input", input.shape);
  const Array row = copy_to(op, input, Device::cpu(), stream);
  Array rows = hopstore::allocate(op, {count, row.size()}, row.dtype);
  visit_dtype(row.dtype, [&]<typename T>(T) {
    for (std::int64_t i = 0; i < rows.size(); ++i) {
      gpu::first<T>(rows)[i] = plus_row(gpu::first<T>(row)[i % row.size()], i / row.size());
    }
  });
  return rows;
}

}  // namespace hopstore::wholegraph
