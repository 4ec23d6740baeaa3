// Makes and describes tables. Their reads and writes are in access.cpp, and their copies in
// placement.cpp.
#include "hopstore/table.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "core/device.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/buffer_pool.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/spread.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kFromArray = "Table.from_array";

bool same_row_layout(const ArrayView& a, const ArrayView& b) {
  if (a.dtype != b.dtype || a.ndim() != b.ndim()) return false;
  for (int axis = 1; axis < a.ndim(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Placement common_placement(std::string_view op, const std::vector<Table::Part>& parts) {
  Device device;
  bool readable = true;
  for (const auto& [region, rows] : parts) {
    device = device_of_call(op, {device, region->placement().device});
    readable &= region->placement().gpu_can_read();
    if (rows.device != region->placement().device) {
      throw std::invalid_argument(message(op, "Expected rows on their region's device, ",
                                          name_of(region->placement().device), ", got ",
                                          name_of(rows.device), "."));
    }
  }
  if (device.is_gpu() && !readable) {
    throw std::invalid_argument(message(op, "Expected the parts beside one on ", name_of(device),
                                        " to be there or pinned, got one that is neither."));
  }
  return {device, readable && !device.is_gpu()};
}

void require_one_host(std::string_view op, const Table& table) {
  if (!spans_hosts(table)) return;
  throw std::invalid_argument(
      message(op, "Expected a table whose rows are all on this host, got one that is sharded ",
              "across hosts. Gather from it on all ranks, or use local() for this rank's rows."));
}

}  // namespace

struct Table::State {
  std::vector<Part> parts;
  std::vector<Segment> segments;
  std::optional<Array> row_map;
  Shape shape;
  Placement placement;
  Owners owners;
  std::shared_ptr<OnDisk> disk;
  std::shared_ptr<PeerGroup> group;
  std::shared_ptr<const Spread> spread;
  // For the GPU's kernels, if the table is not flat. They are at `placement`.
  Array gpu_segments;
  Array gpu_row_map;
};

void require_rows(std::string_view op, const Shape& shape) {
  if (shape.empty()) {
    throw std::invalid_argument(message(op, "Expected at least one dimension, got shape ()."));
  }
}

Table new_table(std::string_view op, const Shape& shape, DType dtype, Placement where) {
  require_rows(op, shape);
  return Table::in_region(Region::create(op, dense_bytes(op, shape, dtype), where), 0, shape,
                          dtype);
}

Table shared_table(std::string_view op, const Shape& shape, DType dtype) {
  return new_table(op, shape, dtype, Placement::host());
}

Table zero_table(std::string_view op, const Shape& shape, DType dtype, Placement where,
                 const Stream& stream) {
  Table table = new_table(op, shape, dtype, where);
  if (where.device.is_gpu()) {
    gpu::Queue queue(op, where.device, stream);
    queue.fill(table.whole(), 0);
    queue.wait();
  }
  return table;
}

Table Table::zeros(const Shape& shape, DType dtype, Placement where, const Stream& stream) {
  return zero_table("Table.zeros", shape, dtype, where, stream);
}

Table Table::borrow(const ArrayView& rows, std::shared_ptr<void> keep, bool writable) {
  require_rows(kFromArray, rows.shape);
  writable &= !rows.is_broadcast();
  return from_parts({{Region::borrow(std::move(keep), writable, {rows.device}), rows}});
}

Table Table::borrow_pinned(const ArrayView& rows, std::shared_ptr<void> keep, bool writable) {
  require_rows(kFromArray, rows.shape);
  static_cast<void>(current_gpu(kFromArray));
  const auto [low, high] = address_range(rows);
  if (rows.device.is_gpu() ||
      (low < high && !(gpu::is_pinned(kFromArray, low) && gpu::is_pinned(kFromArray, high - 1)))) {
    throw std::invalid_argument(message(kFromArray,
                                        "Expected to borrow pinned memory, got memory on ",
                                        name_of(rows.device), " that is not. Copy it instead."));
  }
  writable &= !rows.is_broadcast();
  return from_parts({{Region::borrow(std::move(keep), writable, Placement::pinned()), rows}});
}

Table Table::map_file(int fd, std::string_view name, std::int64_t offset, const Shape& shape,
                      DType dtype) {
  constexpr std::string_view kOp = "open";
  if (!in_range(offset, std::int64_t{1} << 62)) {
    throw std::invalid_argument(
        message(kOp, "Expected an offset into ", name, ", got ", offset, "."));
  }
  return in_region(Region::map_file(kOp, fd, name, offset + dense_bytes(kOp, shape, dtype)), offset,
                   shape, dtype);
}

Table Table::in_region(std::shared_ptr<Region> region, std::int64_t offset, const Shape& shape,
                       DType dtype, const Shape& strides) {
  constexpr std::string_view kOp = "Table.in_region";
  __int128_t bytes = dense_bytes(kOp, shape, dtype);
  bool fits = strides.empty() || strides.size() == shape.size();
  if (fits && bytes > 0 && !strides.empty()) {
    bytes = size_of(dtype);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      fits &= in_range(strides[axis], kTooMany);
      bytes += static_cast<__int128_t>(shape[axis] - 1) * strides[axis];
    }
  }
  if (!fits || offset < 0 || bytes > region->size() - offset) {
    throw std::invalid_argument(
        message(kOp, "Expected rows within the region's ", region->size(), " bytes, got ", dtype,
                " ", describe(shape), " at offset ", offset,
                strides.empty() ? "" : " with strides " + describe(strides), "."));
  }
  ArrayView rows(region->data() + offset, dtype, shape, region->placement().device);
  if (!strides.empty()) rows.strides = strides;
  return from_parts({{std::move(region), rows}});
}

Table Table::from_parts(std::vector<Part> parts, const std::optional<ArrayView>& row_map) {
  constexpr std::string_view kOp = "Table.from_parts";
  if (parts.empty()) throw std::invalid_argument(message(kOp, "Expected a part, got none."));
  auto state = std::make_shared<State>();
  const ArrayView& first = parts[0].rows;
  require_rows(kOp, first.shape);
  std::int64_t slots = 0;
  for (const auto& [region, rows] : parts) {
    if (region == nullptr || !same_row_layout(rows, first)) {
      throw std::invalid_argument(
          message(kOp, "Expected each part to have a region and rows laid out like the first's (",
                  first.dtype, ", shape ", describe(first.shape), ", strides ",
                  describe(first.strides), "), got ", rows.dtype, ", shape ", describe(rows.shape),
                  ", strides ", describe(rows.strides), "."));
    }
    state->segments.push_back({rows.data, slots, rows.strides[0]});
    slots += rows.shape[0];
  }
  if (row_map) {
    const IdReader reader(kOp, "row_map", *row_map);
    if (reader.size() != slots) {
      throw std::invalid_argument(message(kOp, "Expected one entry of row_map per row (", slots,
                                          "), got ", reader.size(), "."));
    }
    state->row_map = reader.read_all(slots);
    RepeatCheck(kOp, "row_map", slots).add(state->row_map->values<const std::int64_t>());
  }
  state->placement = common_placement(kOp, parts);
  if (state->placement.gpu_can_read() && (parts.size() > 1 || row_map)) {
    const auto place = [&](const ArrayView& array) {
      const Table copy = new_table(kOp, array.shape, array.dtype, state->placement);
      transfer(kOp, array, copy.whole(), {});
      return copy.whole();
    };
    const auto bytes = static_cast<std::int64_t>(parts.size() * sizeof(Segment));
    state->gpu_segments = place({state->segments.data(), DType::kUInt8, {bytes}});
    if (state->row_map) state->gpu_row_map = place(*state->row_map);
    if (state->placement.device.is_gpu()) state->row_map.reset();
  }
  state->shape = first.shape;
  state->shape[0] = slots;
  state->owners = {{0, slots}};
  state->parts = std::move(parts);
  return Table(std::move(state));
}

DType Table::dtype() const {
  return state_->parts[0].rows.dtype;
}

const Shape& Table::shape() const {
  return state_->shape;
}

const std::vector<Table::Part>& Table::parts() const {
  return state_->parts;
}

Placement Table::placement() const {
  return state_->placement;
}

std::int64_t Table::rows_on_gpu() const {
  if (state_->spread) return placement().device.is_gpu() ? num_rows() : 0;
  std::int64_t count = 0;
  for (const Part& part : parts()) count += part.rows.device.is_gpu() ? part.rows.shape[0] : 0;
  return count;
}

bool spans_hosts(const Table& table) {
  return TableInternals::spread(table) != nullptr;
}

bool is_wholly_on_gpu(const Table& table) {
  return table.placement().device.is_gpu() && table.rows_on_gpu() == table.num_rows() &&
         !spans_hosts(table);
}

bool overlaps(const Table& table, const ArrayView& array) {
  return std::ranges::any_of(table.parts(),
                             [&](const Table::Part& part) { return part.rows.overlaps(array); });
}

bool Table::is_flat() const {
  return parts().size() == 1 && !state_->row_map && state_->gpu_row_map.data == nullptr &&
         !state_->spread;
}

Shape shape_of_rows(const Table& table, std::int64_t count) {
  Shape shape = table.shape();
  shape[0] = count;
  return shape;
}

TableView TableInternals::gpu_view(std::string_view op, const Table& table) {
  require_one_host(op, table);
  for (const auto& [region, rows] : table.parts()) {
    require_aligned(op, rows);
    region->expose_to_gpus(op);
  }
  const Table::State& state = *table.state_;
  return {
      .segments = table.is_flat() ? state.segments.data() : gpu::first<Segment>(state.gpu_segments),
      .num_segments = static_cast<int>(state.segments.size()),
      .row_map = gpu::first(state.gpu_row_map),
      .num_rows = table.num_rows(),
  };
}

std::shared_ptr<OnDisk> TableInternals::disk(const Table& table) {
  return table.state_->disk;
}

Table TableInternals::with_disk(const Table& table, std::shared_ptr<OnDisk> disk) {
  auto state = std::make_shared<Table::State>(*table.state_);
  state->disk = std::move(disk);
  return Table(std::move(state));
}

const std::shared_ptr<PeerGroup>& TableInternals::group(const Table& table) {
  return table.state_->group;
}

Table TableInternals::with_group(const Table& table, std::shared_ptr<PeerGroup> group) {
  auto state = std::make_shared<Table::State>(*table.state_);
  state->group = std::move(group);
  return Table(std::move(state));
}

const std::shared_ptr<const Spread>& TableInternals::spread(const Table& table) {
  return table.state_->spread;
}

Table TableInternals::with_spread(Spread spread, Owners owners) {
  auto state = std::make_shared<Table::State>(*spread.held.state_);
  state->shape[0] = owners.offsets.back();
  state->owners = std::move(owners);
  state->spread = std::make_shared<const Spread>(std::move(spread));
  return Table(std::move(state));
}

Table TableInternals::with_copies(std::string_view op, const Table& table, Device gpu,
                                  std::span<const std::int64_t> hot, const Stream& stream) {
  const Table copies = new_table(op, shape_of_rows(table, std::ssize(hot)), table.dtype(), {gpu});
  table.gather_into(hot, copies.whole(), stream);
  const Array slots = allocate(op, {table.num_rows()}, DType::kInt64);
  const auto slot = slots.values<std::int64_t>();
  std::iota(slot.begin(), slot.end(), std::ssize(hot));
  for (std::int64_t i = 0; i < std::ssize(hot); ++i) slot[hot[i]] = i;

  auto state = std::make_shared<Table::State>(
      *Table::from_parts({copies.parts()[0], table.parts()[0]}).state_);
  state->gpu_row_map = new_table(op, slots.shape, slots.dtype, {gpu}).whole();
  transfer(op, slots, state->gpu_row_map, stream);
  state->shape = table.shape();
  state->owners = table.owners();
  return Table(std::move(state));
}

std::optional<Array> TableInternals::row_map(std::string_view op, const Table& table) {
  const Table::State& state = *table.state_;
  if (state.row_map || state.gpu_row_map.data == nullptr) return state.row_map;
  return copy_to(op, state.gpu_row_map, Device::cpu(), {});
}

bool TableInternals::is_only_handle(const Table& table) {
  return table.state_.use_count() == 1;
}

TableView Table::view() const {
  require_one_host("Table.view", *this);
  if (placement().device.is_gpu()) {
    throw std::invalid_argument(message(
        "Table.view", "Expected a table in host memory, got one on ", name_of(placement()), "."));
  }
  return {
      .segments = state_->segments.data(),
      .num_segments = static_cast<int>(state_->segments.size()),
      .row_map = state_->row_map ? state_->row_map->values<const std::int64_t>().data() : nullptr,
      .num_rows = num_rows(),
  };
}

Array Table::whole() const {
  require_one_host("Table.whole", *this);
  if (!is_flat()) {
    throw std::invalid_argument(message("Table.local", "Expected one part and no row map, got ",
                                        parts().size(), parts().size() == 1 ? " and a map" : "",
                                        ". A tiered table has no single view; gather from it."));
  }
  return {parts()[0].rows, parts()[0].region};
}

Array Table::local() const {
  const Spread* spread = state_->spread.get();
  const Array all = spread != nullptr ? spread->held.whole() : whole();
  if (owners().begin() == owners().end() && spread != nullptr) return {all.rows(0, 0), all.owner};
  const std::int64_t shift = spread != nullptr ? spread->runs[spread->own_run()].shift : 0;
  return {all.rows(owners().begin() + shift, owners().end() + shift), all.owner};
}

const Owners& Table::owners() const {
  return state_->owners;
}

Table Table::owned_as(Owners owners) const {
  const auto& offsets = owners.offsets;
  if (owners.rank < 0 || owners.rank >= owners.ranks() || offsets.front() != 0 ||
      offsets.back() != num_rows() || !std::ranges::is_sorted(offsets)) {
    throw std::invalid_argument(message("Table.owned_as", "Expected offsets that rise from 0 to ",
                                        num_rows(), " and a rank among them, got ",
                                        describe(offsets), " and ", owners.rank, "."));
  }
  if (offsets != state_->owners.offsets || owners.rank != state_->owners.rank)
    require_one_host("Table.owned_as", *this);
  auto state = std::make_shared<State>(*state_);
  state->owners = std::move(owners);
  return Table(std::move(state));
}

Table Table::slice(int axis, std::int64_t begin, std::int64_t end) const {
  if (!in_range(axis, std::ssize(shape())) || begin < 0 || begin > end || end > shape()[axis]) {
    throw std::out_of_range(message("Table.view", "Expected a range within the shape ",
                                    describe(shape()), ", got [", begin, ", ", end, ") on axis ",
                                    axis, "."));
  }
  Owners kept = owners();
  if (axis == 0) {
    for (std::int64_t& offset : kept.offsets) offset = std::clamp(offset, begin, end) - begin;
  }
  if (state_->spread) {
    return TableInternals::with_spread(sliced(state_->spread, axis, begin, end), std::move(kept));
  }
  ArrayView rows = whole();
  if (begin < end && rows.size() > 0) rows.data += begin * rows.strides[axis];
  rows.shape[axis] = end - begin;
  const Table view = from_parts({{parts()[0].region, rows}}).owned_as(std::move(kept));
  return TableInternals::with_disk(view, state_->disk);
}

void note_write(const Table& table) {
  if (const auto& spread = TableInternals::spread(table)) ++spread->shared->version;
  for (const Table::Part& part : table.parts()) part.region->note_write();
}

std::uint64_t Table::version() const {
  if (state_->spread) return state_->spread->shared->version;
  std::uint64_t sum = 0;
  for (const Part& part : parts()) sum += part.region->version();
  return sum;
}

}  // namespace hopstore
