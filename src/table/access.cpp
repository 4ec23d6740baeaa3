// Checks gathers and scatters, and chooses the backend for each.
#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <stdexcept>

#include "comm/hosts.h"
#include "core/device.h"
#include "core/message.h"
#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/table.h"
#include "kernels/convert.h"
#include "kernels/cpu/move_rows.h"
#include "memory/staging.h"
#include "table/gpu_ids.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/peers.h"
#include "table/remote_access.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kGather = "gather";
constexpr std::string_view kScatter = "scatter";

void require_shape(std::string_view op, std::string_view name, const ArrayView& array,
                   const Shape& shape) {
  if (array.shape != shape) {
    throw std::invalid_argument(message(op, "Expected ", name, " to have one row per id, shape ",
                                        describe(shape), ", got ", describe(array.shape), "."));
  }
}

/// A long double holds every value of every dtype exactly, on x86-64 and on arm64.
template <typename T>
long double exact(T value) {
  if constexpr (std::is_class_v<T>) {
    return convert<double>(value);
  } else {
    return static_cast<long double>(value);
  }
}

/// Refuses a value of the dense `rows` that the integer or bool dtype `target` would change.
void require_exact(std::string_view op, const ArrayView& rows, DType target) {
  const auto [low, high] = visit_dtype(target, []<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return std::pair(exact(std::numeric_limits<T>::min()), exact(std::numeric_limits<T>::max()));
    } else {
      return std::pair(0.0L, 1.0L);
    }
  });
  visit_dtype(rows.dtype, [&, low = low, high = high]<typename T>(T) {
    parallel_blocks(rows.size(), 1 << 16, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const T stored = load<T>(rows.data + (i * sizeof(T)));
        const long double value = exact(stored);
        const auto real = convert<double>(stored);
        if (value >= low && value <= high && real == std::trunc(real)) continue;
        throw std::invalid_argument(message(op, "Expected values that a table of ", target,
                                            " can hold, got ", std::setprecision(20), value,
                                            " in row ", i / (rows.size() / rows.shape[0]), "."));
      }
    });
  });
}

Array gather_on_cpu(const Table& table, const ArrayView& ids, DType dtype, bool pinned = false) {
  const Array checked = IdReader(kGather, "ids", ids).read_all(table.num_rows());
  Array out =
      (pinned ? allocate_pinned : allocate)(kGather, shape_of_rows(table, checked.size()), dtype);
  gather_checked(table, checked.values<const std::int64_t>(), out);
  return out;
}

/// The CPU may write to pinned rows once the call returns, so no kernel may still read them.
void leave(gpu::Queue& queue, const Table& table) {
  if (!is_wholly_on_gpu(table)) queue.wait();
}

bool must_fit(const Table& table, const ArrayView& rows, const AccessOptions& options) {
  return !is_float(table.dtype()) && rows.dtype != table.dtype() && !options.wrap_integers;
}

/// Checked ids on the host. If some were skipped, `positions` says where the others stood.
struct KeptIds {
  Array ids;
  std::optional<std::vector<std::int64_t>> positions;
};

KeptIds keep_ids(std::string_view op, const Table& table, const ArrayView& ids,
                 const AccessOptions& options) {
  KeptIds kept{IdReader(op, "ids", ids, options.skip_negative).read_all(table.num_rows()), {}};
  const auto values = kept.ids.values<std::int64_t>();
  if (!options.skip_negative || std::ranges::find(values, -1) == values.end()) return kept;
  std::vector<std::int64_t>& positions = kept.positions.emplace();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] < 0) continue;
    values[positions.size()] = values[i];
    positions.push_back(i);
  }
  kept.ids.shape[0] = std::ssize(positions);
  return kept;
}

void scatter_on_cpu(const Table& table, const ArrayView& ids, const ArrayView& rows,
                    const AccessOptions& options) {
  const KeptIds kept = keep_ids(kScatter, table, ids, options);
  const bool checks = must_fit(table, rows, options);
  Array source(rows, nullptr);
  if (kept.positions) {
    source = Table::borrow(rows).gather(*kept.positions);
  } else if (overlaps(table, rows) || (checks && !rows.is_dense())) {
    source = copy_to(kScatter, rows, Device::cpu(), {});
  }
  if (checks) require_exact(kScatter, source, table.dtype());
  cpu::scatter(table.view(), table.parts()[0].rows, kept.ids.values<const std::int64_t>(), source);
}

void scatter_on_gpu(const Table& table, const ArrayView& ids, const ArrayView& rows, Device device,
                    const Stream& stream, const AccessOptions& options) {
  Stream inside = gpu::with_scratch_outputs(kScatter, stream.handle);
  inside.max_blocks = stream.max_blocks;
  gpu::Queue queue(kScatter, device, inside);
  GpuIds checked(queue, "ids", ids, table.num_rows(), options.skip_negative);
  checked.require_valid();
  if (must_fit(table, rows, options)) {
    require_exact(kScatter, copy_to(kScatter, rows, Device::cpu(), inside), table.dtype());
  }
  const bool stage = !rows.device.is_gpu() || overlaps(table, rows);
  const Array source = stage ? copy_to(kScatter, rows, device, inside) : Array(rows, nullptr);
  scatter_checked(queue, table, checked.array(), source);
  queue.wait();
}

void require_output(const Table& table, const ArrayView& ids, const ArrayView& out) {
  require_shape(kGather, "out", out, shape_of_rows(table, count_ids(kGather, "ids", ids)));
  if (out.is_broadcast()) {
    throw std::invalid_argument(message(kGather, "Expected out to have memory for each element, ",
                                        "got strides ", describe(out.strides), "."));
  }
}

/// Runs `step` with the checked ids, so that all ranks learn of a fault in one's arguments.
template <typename Step>
void with_ids_across_hosts(std::string_view op, const Table& table, const ArrayView& ids,
                           const Stream& stream, const AccessOptions& options, const Step& step) {
  across_hosts(TableInternals::spread(table)->comm, op, [&](const Communicator& /*comm*/) {
    const Array checked = IdReader(op, "ids", on_host(op, ids, stream), options.skip_negative)
                              .read_all(table.num_rows());
    step(checked.values<const std::int64_t>());
  });
}

Array gather_across_hosts(const Table& table, const ArrayView& ids, DType dtype,
                          const Stream& stream) {
  Array out;
  with_ids_across_hosts(kGather, table, ids, stream, {}, [&](auto checked) {
    const Shape shape = shape_of_rows(table, std::ssize(checked));
    out = ids.device.is_gpu() ? gpu::Queue(kGather, ids.device, stream).output(shape, dtype)
                              : allocate(kGather, shape, dtype);
    gather_remote(kGather, table, checked, out, stream);
  });
  return out;
}

void gather_across_hosts(const Table& table, const ArrayView& ids, const ArrayView& out,
                         const Stream& stream, const AccessOptions& options) {
  with_ids_across_hosts(kGather, table, ids, stream, options, [&](auto checked) {
    require_output(table, ids, out);
    if (overlaps(table, out)) {
      throw std::invalid_argument(message(kGather, "Expected out apart from a table that other ",
                                          "ranks read meanwhile, got a view of it."));
    }
    gather_remote(kGather, table, checked, out, stream);
  });
}

}  // namespace

Array Table::gather(const ArrayView& ids, std::optional<DType> dtype, const Stream& stream) const {
  if (const auto peer = peer_view(kGather, *this, {ids.device})) {
    return peer->gather(ids, dtype, stream);
  }
  const DType type = dtype.value_or(this->dtype());
  if (spans_hosts(*this)) return gather_across_hosts(*this, ids, type, stream);
  const Device device = device_of_call(kGather, {placement().device, ids.device});
  if (!device.is_gpu()) return gather_on_cpu(*this, ids, type);
  if (!placement().gpu_can_read()) {
    return copy_to(kGather, gather_on_cpu(*this, on_host(kGather, ids, stream), type, true), device,
                   stream);
  }
  gpu::Queue queue(kGather, device, stream);
  GpuIds checked(queue, "ids", ids, num_rows());
  const Shape wanted = shape_of_rows(*this, checked.array().size());
  Array out = ids.device.is_gpu() ? queue.output(wanted, type) : queue.scratch(wanted, type);
  gather_checked(queue, *this, checked.array(), out);
  if (!ids.device.is_gpu()) return queue.download(out);
  leave(queue, *this);
  checked.require_valid();
  return out;
}

void Table::gather_into(const ArrayView& ids, const ArrayView& out, const Stream& stream,
                        const AccessOptions& options) const {
  if (const auto peer = peer_view(kGather, *this, {ids.device, out.device})) {
    return peer->gather_into(ids, out, stream, options);
  }
  if (spans_hosts(*this)) return gather_across_hosts(*this, ids, out, stream, options);
  require_output(*this, ids, out);
  const Device device = device_of_call(kGather, {placement().device, ids.device, out.device});
  const bool direct = !overlaps(*this, out);
  if (!device.is_gpu() || !placement().gpu_can_read()) {
    const KeptIds kept = keep_ids(kGather, *this, on_host(kGather, ids, stream), options);
    if (!kept.positions && direct && !out.device.is_gpu()) {
      return gather_checked(*this, kept.ids.values<const std::int64_t>(), out);
    }
    const Array staged = gather_on_cpu(*this, kept.ids, out.dtype, out.device.is_gpu());
    return kept.positions ? borrow(out).scatter(*kept.positions, staged, stream)
                          : transfer(kGather, staged, out, stream);
  }
  gpu::Queue queue(kGather, device, stream);
  GpuIds checked(queue, "ids", ids, num_rows(), options.skip_negative);
  checked.require_valid();
  if (direct && out.device.is_gpu()) {
    gather_checked(queue, *this, checked.array(), out);
    return leave(queue, *this);
  }
  const Array staged = queue.scratch(out.shape, out.dtype);
  if (options.skip_negative) transfer(kGather, out, staged, stream);
  gather_checked(queue, *this, checked.array(), staged);
  transfer(kGather, staged, out, stream);
}

void Table::scatter(const ArrayView& ids, const ArrayView& rows, const Stream& stream,
                    const AccessOptions& options) const {
  if (const auto peer = peer_view(kScatter, *this, {ids.device, rows.device})) {
    return peer->scatter(ids, rows, stream, options);
  }
  if (TableInternals::disk(*this)) {
    throw std::invalid_argument(
        message(kScatter, "Expected a writable table, got one that stays ",
                "on disk. Open the dataset without a cache to write to it."));
  }
  if (!std::ranges::all_of(parts(), [](const Part& part) { return part.region->writable(); })) {
    throw std::invalid_argument(
        message(kScatter, "Expected a writable table, got one that borrows a read-only array."));
  }
  const auto checked_device = [&] {
    require_shape(kScatter, "rows", rows, shape_of_rows(*this, count_ids(kScatter, "ids", ids)));
    return device_of_call(kScatter, {placement().device, ids.device, rows.device});
  };
  if (spans_hosts(*this)) {
    with_ids_across_hosts(kScatter, *this, ids, stream, options, [&](auto checked) {
      checked_device();
      scatter_remote(kScatter, *this, checked, rows, stream, options);
    });
  } else if (const Device device = checked_device();
             device.is_gpu() && placement().gpu_can_read()) {
    scatter_on_gpu(*this, ids, rows, device, stream, options);
  } else {
    scatter_on_cpu(*this, on_host(kScatter, ids, stream), on_host(kScatter, rows, stream), options);
  }
  // Afterwards, so that a reader who started before the end sees a change.
  note_write(*this);
}

}  // namespace hopstore
