// Checks aggregations, and chooses the backend for each.
#include "table/aggregate.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "comm/hosts.h"
#include "core/device.h"
#include "core/message.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "kernels/cpu/aggregate.h"
#include "kernels/cpu/move_rows.h"
#include "kernels/cuda/aggregate.h"
#include "table/gpu_ids.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/peers.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kAggregate = "aggregate";

/// On the host.
Array checked_offsets(const ArrayView& given, std::int64_t num_ids, const Stream& stream) {
  static_cast<void>(count_ids(kAggregate, "offsets", given));
  Array copy = copy_to(kAggregate, given, Device::cpu(), stream, DType::kInt64);
  const auto offsets = copy.values<const std::int64_t>();
  const auto fall = std::ranges::is_sorted_until(offsets);
  if (!offsets.empty() && offsets[0] == 0 && fall == offsets.end() && offsets.back() == num_ids)
    return copy;
  std::ostringstream got;
  if (offsets.empty()) {
    got << "none";
  } else if (fall != offsets.end()) {
    got << *fall << " after " << fall[-1] << " at position " << fall - offsets.begin();
  } else {
    got << "ones from " << offsets[0] << " to " << offsets.back();
  }
  throw std::invalid_argument(
      message(kAggregate, "Expected offsets that rise from 0 to the number of ids (", num_ids,
              "): each segment's start, and then the end. Got ", got.str(), "."));
}

/// A dense copy, which has no data if there are none.
Array weights_on(Device device, const Table& table, const AggregateOptions& options,
                 std::int64_t num_ids, const Stream& stream) {
  if (!options.weights) return {};
  if (options.weights->shape != Shape{num_ids}) {
    throw std::invalid_argument(message(kAggregate, "Expected one weight per id (", num_ids,
                                        "), got shape ", describe(options.weights->shape), "."));
  }
  return copy_to(kAggregate, *options.weights, device,
                 gpu::with_scratch_outputs(kAggregate, stream.handle),
                 aggregate_dtype(table.dtype()));
}

/// Gathers `step` rows at a time. The result so far leads each piece, which keeps the order.
void fold_long_segment(std::string_view op, const Table& table, const Segments& segment,
                       std::int64_t step, const ArrayView& out) {
  const Array rows = allocate(op, shape_of_rows(table, step + 1), out.dtype);
  const Array weights = allocate(op, {step + 1}, out.dtype);
  std::vector<std::int64_t> places(step + 1);
  std::iota(places.begin(), places.end(), 0);
  cpu::copy({&places[1], DType::kInt64, {1}}, weights.rows(0, 1));
  const std::int64_t first = segment.offsets[0];
  const std::int64_t end = segment.offsets[1];
  for (std::int64_t begin = first; begin < end; begin += step) {
    const std::int64_t count = std::min(step, end - begin);
    gather_checked(table, {segment.ids + begin, segment.ids + begin + count},
                   rows.rows(1, count + 1));
    const std::array<std::int64_t, 2> offsets{begin == first ? 1 : 0, count + 1};
    Segments piece{places.data(), offsets.data(), nullptr, 1, segment.reduce, segment.offsets};
    if (piece.reduce == Reduce::kMean && begin + count < end) piece.reduce = Reduce::kSum;
    if (segment.weights != nullptr) {
      cpu::copy({segment.weights + (begin * size_of(out.dtype)), out.dtype, {count}},
                weights.rows(1, count + 1));
      piece.weights = weights.data;
    }
    cpu::aggregate(Table::borrow(rows).view(), rows, piece, out);
    cpu::copy(out, rows.rows(0, 1));
  }
}

/// Gathers the rows of a few segments at a time.
void aggregate_from_disk(std::string_view op, const Table& table, const Segments& segments,
                         const ArrayView& out) {
  const std::int64_t* offsets = segments.offsets;
  const std::int64_t step = rows_per_stage(out);
  for (std::int64_t begin = 0, end = 0; begin < segments.count; begin = end) {
    const std::int64_t first = offsets[begin];
    end = std::upper_bound(offsets + begin + 2, offsets + segments.count + 1, first + step) -
          offsets - 1;
    if (offsets[end] - first > step) {
      fold_long_segment(op, table,
                        {segments.ids, offsets + begin, segments.weights, 1, segments.reduce}, step,
                        out.rows(begin, end));
      continue;
    }
    std::vector<std::int64_t> places(offsets[end] - first);
    std::iota(places.begin(), places.end(), 0);
    std::vector<std::int64_t> starts(offsets + begin, offsets + end + 1);
    for (std::int64_t& start : starts) start -= first;
    const Array rows = allocate(op, shape_of_rows(table, std::ssize(places)), table.dtype());
    gather_checked(table, {segments.ids + first, places.size()}, rows);
    const std::byte* weights = segments.weights;
    if (weights != nullptr) weights += first * size_of(out.dtype);
    cpu::aggregate(Table::borrow(rows).view(), rows,
                   {places.data(), starts.data(), weights, end - begin, segments.reduce},
                   out.rows(begin, end));
  }
}

void aggregate_by_gpu(std::string_view op, const Table& table, Segments segments,
                      const ArrayView& out, const Stream& stream) {
  gpu::Queue queue(op, table.placement().device, gpu::with_scratch_outputs(op, stream.handle));
  const std::int64_t num_ids = segments.offsets[segments.count];
  const auto upload = [&](const void* data, DType dtype, std::int64_t count) {
    return data == nullptr ? Array() : queue.upload({{data, dtype, {count}}, nullptr});
  };
  const Array ids = upload(segments.ids, DType::kInt64, num_ids);
  const Array offsets = upload(segments.offsets, DType::kInt64, segments.count + 1);
  const Array weights = upload(segments.weights, out.dtype, num_ids);
  const Array result = queue.scratch(out.shape, out.dtype);
  segments = {gpu::first(ids), gpu::first(offsets), weights.data, segments.count, segments.reduce};
  aggregate_checked(queue, table, segments, num_ids, result);
  transfer(op, result, out, {stream.handle});
}

}  // namespace

DType aggregate_dtype(DType dtype) {
  return size_of(dtype) < 4 || dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat64;
}

void aggregate_checked(std::string_view op, const Table& table, const Segments& segments,
                       const ArrayView& out, const Stream& stream) {
  if (spans_hosts(table)) return aggregate_remote(op, table, segments, out, stream);
  if (out.size() == 0) return;
  if (table.placement().device.is_gpu()) return aggregate_by_gpu(op, table, segments, out, stream);
  if (TableInternals::disk(table)) return aggregate_from_disk(op, table, segments, out);
  cpu::aggregate(table.view(), table.parts()[0].rows, segments, out);
  note_reads(table, segments.offsets[segments.count]);
}

void aggregate_checked(const gpu::Queue& queue, const Table& table, const Segments& segments,
                       std::int64_t num_ids, const ArrayView& out) {
  ArrayView row = table.parts()[0].rows;
  row.shape[0] = 1;
  if (gpu::can_aggregate(row.dtype) && (row.ndim() <= 2 || row.is_dense())) {
    const std::int64_t stride = row.ndim() == 2 ? row.strides[1] : size_of(row.dtype);
    return gpu::aggregate(queue, RowFinder(TableInternals::gpu_view(queue.op(), table)), row.dtype,
                          stride, segments, out);
  }
  // Wide integers and odd strides are rare, and a gather has the kernels for them.
  const Array rows = queue.scratch(shape_of_rows(table, num_ids), out.dtype);
  gather_checked(queue, table, {segments.ids, DType::kInt64, {num_ids}, queue.device()}, rows);
  Segments in_order = segments;
  in_order.ids = nullptr;
  gpu::aggregate(queue, RowFinder(FlatRows{rows.data, rows.strides[0]}), rows.dtype,
                 size_of(rows.dtype), in_order, out);
}

Array Table::aggregate(const ArrayView& ids, const ArrayView& offsets,
                       const AggregateOptions& options, const Stream& stream) const {
  if (const auto peer = peer_view(kAggregate, *this, {ids.device}))
    return peer->aggregate(ids, offsets, options, stream);
  if (const auto hosts = hosts_of(*this); hosts && !is_across_hosts()) {
    return made_across_hosts(*hosts, kAggregate, [&](const Communicator& /*comm*/) {
      return aggregate(ids, offsets, options, stream);
    });
  }
  const std::int64_t num_ids = count_ids(kAggregate, "ids", ids);
  const Device device = device_of_call(kAggregate, {placement().device, ids.device});
  const Array starts = checked_offsets(offsets, num_ids, stream);
  const Shape shape = shape_of_rows(*this, starts.size() - 1);
  const DType type = aggregate_dtype(dtype());

  if (!ids.device.is_gpu() || !placement().gpu_can_read() || spans_hosts(*this)) {
    const Array checked =
        IdReader(kAggregate, "ids", on_host(kAggregate, ids, stream)).read_all(num_rows());
    const Array weights = weights_on(Device::cpu(), *this, options, num_ids, stream);
    Array out = allocate(kAggregate, shape, type);
    aggregate_checked(
        kAggregate, *this,
        {gpu::first(checked), gpu::first(starts), weights.data, shape[0], options.reduce}, out,
        stream);
    return ids.device.is_gpu() ? copy_to(kAggregate, out, device, stream) : out;
  }
  gpu::Queue queue(kAggregate, device, stream);
  GpuIds checked(queue, "ids", ids, num_rows());
  const Array weights = weights_on(device, *this, options, num_ids, stream);
  const Array uploaded = queue.upload(starts);
  checked.require_valid();
  Array out = queue.output(shape, type);
  aggregate_checked(
      queue, *this,
      {gpu::first(checked.array()), gpu::first(uploaded), weights.data, shape[0], options.reduce},
      num_ids, out);
  queue.wait();
  return out;
}

}  // namespace hopstore
