#include "table/peers.h"

#include <algorithm>
#include <stdexcept>

#include "core/device.h"
#include "core/message.h"
#include "memory/shared_gpu.h"
#include "table/internal.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

bool is_private_gpu(const Table::Part& part) {
  return part.region->placement().device.is_gpu() && part.region->gpu_memory() == nullptr;
}

/// The rows of `part`, at the same offset into `region`.
Table::Part rebased(const Table::Part& part, std::shared_ptr<Region> region) {
  ArrayView rows = part.rows;
  rows.data = region->data() + (rows.data - part.region->data());
  rows.device = region->placement().device;
  return {std::move(region), rows};
}

Table with_parts(std::string_view op, const Table& table, std::vector<Table::Part> parts) {
  const std::optional<Array> row_map = TableInternals::row_map(op, table);
  return Table::from_parts(std::move(parts), row_map).owned_as(table.owners());
}

bool is_member(const std::vector<Device>& gpus, Device device) {
  return std::ranges::find(gpus, device) != gpus.end();
}

Table view_from(std::string_view op, const Table& table, PeerGroup& group, Device reader) {
  const std::scoped_lock lock(group.mutex);
  if (const auto known = group.views.find(reader.index); known != group.views.end()) {
    return known->second;
  }
  std::vector<Table::Part> parts = table.parts();
  for (Table::Part& part : parts) {
    if (part.region->gpu_memory()) part = mapped_for(op, part, reader);
  }
  return group.views.emplace(reader.index, with_parts(op, table, std::move(parts))).first->second;
}

ArrayView bytes_of(const Region& region) {
  return {region.data(), DType::kUInt8, {region.size()}, region.placement().device};
}

}  // namespace

Table::Part mapped_for(std::string_view op, const Table::Part& part, Device reader) {
  return rebased(part, map_shared_gpu(op, part.region->gpu_memory(), reader));
}

Table in_group(std::string_view op, const Table& table, std::vector<Device> gpus) {
  const Device own = table.placement().device;
  if (!own.is_gpu() || !is_member(gpus, own) ||
      std::ranges::any_of(table.parts(), is_private_gpu)) {
    throw std::invalid_argument(message(op, "Expected shareable rows on a GPU of the group, got ",
                                        "others on ", name_of(table.placement()), "."));
  }
  const auto group = std::make_shared<PeerGroup>();
  group->gpus = std::move(gpus);
  group->views.emplace(own.index, TableInternals::with_group(table, nullptr));
  return TableInternals::with_group(table, group);
}

std::optional<Table> peer_view(std::string_view op, const Table& table,
                               std::initializer_list<Device> devices) {
  PeerGroup* group = TableInternals::group(table).get();
  if (group == nullptr) return std::nullopt;
  const Device reader = device_of_call(op, devices);
  if (reader == table.placement().device || !is_member(group->gpus, reader)) return std::nullopt;
  return view_from(op, table, *group, reader);
}

std::vector<Device> Table::gpus() const {
  if (const auto& group = TableInternals::group(*this)) return group->gpus;
  std::vector<Device> own;
  if (placement().device.is_gpu()) own.push_back(placement().device);
  return own;
}

Table Table::seen_from(Device gpu) const {
  constexpr std::string_view kOp = "Table.seen_from";
  if (!is_member(gpus(), gpu)) {
    std::string names;
    for (const Device device : gpus()) names += (names.empty() ? "" : ", ") + name_of(device);
    throw std::invalid_argument(message(kOp, "Expected one of the table's GPUs (",
                                        names.empty() ? "it has none" : names, "), got ",
                                        name_of(gpu), "."));
  }
  const std::optional<Table> view = peer_view(kOp, *this, {gpu});
  return view ? TableInternals::with_group(*view, TableInternals::group(*this)) : *this;
}

Table shareable_copy(std::string_view op, const Table& table) {
  if (std::ranges::none_of(table.parts(), is_private_gpu)) return table;
  const Device device = table.placement().device;
  gpu::drain(device);  // A view that has since been dropped may have left writes on any stream.
  std::vector<Table::Part> parts = table.parts();
  for (Table::Part& part : parts) {
    if (!is_private_gpu(part)) continue;
    if (part.region->kind() != Region::Kind::kGpu) {
      throw std::invalid_argument(
          message(op, "Expected a table that owns its rows, got one that borrows them."));
    }
    std::shared_ptr<Region> region = create_shared_gpu(op, part.region->size(), device);
    transfer(op, bytes_of(*part.region), bytes_of(*region), {});
    region->note_write(part.region->version());
    part = rebased(part, std::move(region));
  }
  return with_parts(op, table, std::move(parts));
}

bool can_move(const Table& table) {
  return std::ranges::all_of(table.parts(), [&](const Table::Part& part) {
    return !is_private_gpu(part) ||
           (part.region.use_count() == 1 && TableInternals::is_only_handle(table));
  });
}

}  // namespace hopstore
