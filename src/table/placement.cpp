// Copies tables between the host, pinned memory and GPUs, whole or in tiers.
#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "core/device.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/table.h"
#include "memory/shared_gpu.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/peers.h"
#include "table/remote_access.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kTiered = "Table.tiered";

bool on_two_gpus(Device a, Device b) {
  return a.is_gpu() && b.is_gpu() && a != b;
}

/// Fills `target` with the rows `order[first:]` of `table`, or without an order with those from
/// `first` on.
void gather_rows(std::string_view op, const Table& table, const std::optional<Array>& order,
                 std::int64_t first, const ArrayView& target, const Stream& stream) {
  const std::int64_t count = target.shape[0];
  const bool by_host = on_two_gpus(table.placement().device, target.device);
  if (!order && table.is_flat() && !by_host && !TableInternals::disk(table)) {
    return transfer(op, table.whole().rows(first, first + count), target, stream);
  }
  const auto copy = [&](std::int64_t begin, std::int64_t end) {
    const Array ids = order ? Array(order->rows(first + begin, first + end), nullptr)
                            : allocate(op, {end - begin}, DType::kInt64);
    if (!order) {
      std::iota(ids.values<std::int64_t>().begin(), ids.values<std::int64_t>().end(),
                first + begin);
    }
    if (by_host) {  // The stream is the source's.
      transfer(op, table.gather(ids, std::nullopt, stream), target.rows(begin, end), {});
    } else {
      table.gather_into(ids, target.rows(begin, end), stream);
    }
  };
  const std::int64_t step = rows_per_stage(target);
  if (const auto& spread = TableInternals::spread(table))
    return in_equal_steps(op, spread->comm, count, step, copy);
  for (std::int64_t begin = 0; begin < count; begin += step)
    copy(begin, std::min(begin + step, count));
}

struct Ranking {
  Array order;    // [rows] Hottest first.
  Array row_map;  // [rows] Each row's place in it.
};

Ranking rank_rows(const ArrayView& listed, std::int64_t num_rows) {
  const Array checked = IdReader(kTiered, "order", listed).read_all(num_rows);
  Ranking ranking{allocate(kTiered, {num_rows}, DType::kInt64),
                  allocate(kTiered, {num_rows}, DType::kInt64)};
  const auto order = ranking.order.values<std::int64_t>();
  const auto places = ranking.row_map.values<std::int64_t>();
  std::ranges::fill(places, -1);
  std::int64_t next = 0;
  const auto append = [&](std::int64_t row) {
    order[next] = row;
    places[row] = next++;
  };
  for (const std::int64_t row : checked.values<const std::int64_t>()) {
    if (places[row] >= 0) {
      throw std::invalid_argument(
          message(kTiered, "Expected order to list each row at most once, got ", row, " twice."));
    }
    append(row);
  }
  for (std::int64_t row = 0; row < num_rows; ++row) {
    if (places[row] < 0) append(row);
  }
  return ranking;
}

/// Tables that are not initialised: one on each of `gpus`, and then a pinned one.
std::vector<Table> new_tiers(const Table& table, const std::vector<Device>& gpus, bool shareable,
                             std::int64_t hot_rows) {
  const DType dtype = table.dtype();
  const std::int64_t each = hot_rows / std::ssize(gpus);
  std::vector<Table> tiers;
  for (const Device gpu : gpus) {
    const Shape shape =
        shape_of_rows(table, gpu == gpus.back() ? hot_rows - (each * std::ssize(tiers)) : each);
    const std::int64_t bytes = dense_bytes(kTiered, shape, dtype);
    tiers.push_back(Table::in_region(
        shareable ? create_shared_gpu(kTiered, bytes, gpu) : Region::create(kTiered, bytes, {gpu}),
        0, shape, dtype));
  }
  tiers.push_back(new_table(kTiered, shape_of_rows(table, table.num_rows() - hot_rows), dtype,
                            Placement::pinned()));
  return tiers;
}

/// The tiered table as the first of `gpus` sees it. With several, it must be `shareable`.
Table make_tiers(const Table& table, const std::vector<Device>& gpus, bool shareable,
                 std::int64_t hot_rows, const std::optional<ArrayView>& order,
                 const Stream& stream) {
  if (!in_range(hot_rows, table.num_rows() + 1)) {
    throw std::invalid_argument(
        message(kTiered, "Expected 0 to ", table.num_rows(), " hot rows, got ", hot_rows, "."));
  }
  const Device source = table.placement().device;
  static_cast<void>(
      device_of_call(kTiered, {gpus[0], source, order ? order->device : Device::cpu()}));
  std::optional<Array> sequence;
  std::optional<Array> row_map;
  if (order) {
    const Ranking ranking = rank_rows(on_host(kTiered, *order, stream), table.num_rows());
    sequence = ranking.order;
    row_map = ranking.row_map;
  }
  std::vector<Table::Part> parts;
  std::int64_t first = 0;
  for (const Table& tier : new_tiers(table, gpus, shareable, hot_rows)) {
    const bool is_remote = on_two_gpus(tier.placement().device, gpus[0]);
    // The stream is the first GPU's, which takes no part in a copy from the host to another.
    gather_rows(kTiered, table, sequence, first, tier.whole(),
                is_remote && !source.is_gpu() ? Stream{} : stream);
    first += tier.num_rows();
    const Table::Part& part = tier.parts()[0];
    parts.push_back(is_remote ? mapped_for(kTiered, part, gpus[0]) : part);
  }
  return Table::from_parts(std::move(parts), row_map);
}

}  // namespace

void copy_rows(std::string_view op, const Table& table, std::int64_t first, const ArrayView& target,
               const Stream& stream) {
  gather_rows(op, table, std::nullopt, first, target, stream);
}

Table Table::copy_of(const ArrayView& rows, std::optional<Placement> where, const Stream& stream) {
  constexpr std::string_view kOp = "Table.from_array";
  const Placement target = where.value_or(Placement{rows.device});
  if (on_two_gpus(rows.device, target.device)) return copy_of(on_host(kOp, rows, stream), target);
  Table table = new_table(kOp, rows.shape, rows.dtype, target);
  transfer(kOp, rows, table.whole(), stream);
  return table;
}

Table Table::to(Placement where, const Stream& stream) const {
  constexpr std::string_view kOp = "Table.to";
  const auto is_there = [&](const Part& part) { return part.region->placement() == where; };
  if (std::ranges::all_of(parts(), is_there)) return *this;
  Table copy = new_table(kOp, shape(), dtype(), where);
  copy_rows(kOp, *this, 0, copy.whole(), stream);
  return copy;
}

Table Table::tiered(Device gpu, std::int64_t hot_rows, const std::optional<ArrayView>& order,
                    const Stream& stream) const {
  if (!gpu.is_gpu()) {
    throw std::invalid_argument(message(kTiered, "Expected a GPU, got ", name_of(gpu), "."));
  }
  return make_tiers(*this, {gpu}, false, hot_rows, order, stream);
}

Table Table::tiered_over(const std::vector<Device>& gpus, std::int64_t hot_rows,
                         const std::optional<ArrayView>& order, const Stream& stream) const {
  require_peers(kTiered, gpus);
  return in_group(kTiered, make_tiers(*this, gpus, true, hot_rows, order, stream), gpus);
}

std::int64_t Table::hot_rows_within(std::int64_t bytes, bool ordered) const {
  const std::int64_t map_bytes = ordered ? dense_bytes(kTiered, {num_rows()}, DType::kInt64) : 0;
  if (bytes < map_bytes) {
    throw std::invalid_argument(message(kTiered, "Expected a budget of at least ", map_bytes,
                                        " bytes", ordered ? ", for the map of an order" : "",
                                        ", got ", bytes, "."));
  }
  const std::int64_t row_bytes = dense_bytes(kTiered, shape_of_rows(*this, 1), dtype());
  return row_bytes == 0 ? num_rows() : std::min(num_rows(), (bytes - map_bytes) / row_bytes);
}

}  // namespace hopstore
