#include "table/transfer.h"

#include <algorithm>

#include "core/device.h"
#include "hopstore/buffer_pool.h"
#include "kernels/cpu/move_rows.h"
#include "kernels/cuda/move_rows.h"

namespace hopstore {
namespace {

constexpr std::int64_t kStageBytes = 64 << 20;

/// The bus takes only dense bytes, so each side that is not yet `to`'s bytes gets a stage.
void cross_bus(gpu::Queue& queue, const ArrayView& from, const ArrayView& to) {
  const bool up = to.device.is_gpu();
  const auto stage = [&](bool on_gpu) {
    return on_gpu ? queue.scratch(to.shape, to.dtype) : allocate(queue.op(), to.shape, to.dtype);
  };
  const bool pack = !from.is_dense() || from.dtype != to.dtype;
  const Array sent = pack ? stage(!up) : Array(from, nullptr);
  const Array received = to.is_dense() ? Array(to, nullptr) : stage(up);
  if (pack) up ? cpu::copy(from, sent) : gpu::copy_array(queue, from, sent);
  queue.copy(sent, received);
  if (!to.is_dense() && up) gpu::copy_array(queue, received, to);
  queue.wait();
  if (!to.is_dense() && !up) cpu::copy(received, to);
}

}  // namespace

std::int64_t rows_per_stage(const ArrayView& array) {
  const std::int64_t row_bytes = array.size() > 0 ? array.nbytes() / array.shape[0] : 0;
  return ceil_div(kStageBytes, std::max<std::int64_t>(row_bytes, 8));
}

void transfer(std::string_view op, const ArrayView& from, const ArrayView& to,
              const Stream& stream) {
  const Device device = device_of_call(op, {from.device, to.device});
  if (!device.is_gpu()) return cpu::copy(from, to);
  gpu::Queue queue(op, device, stream);
  if (from.device == to.device) {
    gpu::copy_array(queue, from, to);
    queue.wait();
  } else if (from.dtype == to.dtype && from.is_dense() && to.is_dense()) {
    cross_bus(queue, from, to);
  } else if (to.size() > 0) {
    const std::int64_t step = rows_per_stage(to);
    for (std::int64_t begin = 0; begin < to.shape[0]; begin += step) {
      const std::int64_t end = std::min(begin + step, to.shape[0]);
      cross_bus(queue, from.rows(begin, end), to.rows(begin, end));
    }
  }
}

Array copy_to(std::string_view op, const ArrayView& array, Device device, const Stream& stream,
              std::optional<DType> dtype) {
  const DType type = dtype.value_or(array.dtype);
  static_cast<void>(device_of_call(op, {array.device, device}));
  Array copy = device.is_gpu() ? gpu::Queue(op, device, stream).output(array.shape, type)
                               : allocate(op, array.shape, type);
  transfer(op, array, copy, stream);
  return copy;
}

Array copy_to(const ArrayView& array, Device device, const Stream& stream) {
  return copy_to("copy_to", array, device, stream);
}

Array on_host(std::string_view op, const ArrayView& array, const Stream& stream) {
  return array.device.is_gpu() ? copy_to(op, array, Device::cpu(), stream) : Array(array, nullptr);
}

}  // namespace hopstore
