// Handles and their files.
#include <algorithm>

#include "capi/objects.h"
#include "comm/internal.h"
#include "table/spread.h"
#include "table/transfer.h"

namespace hopstore::capi {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{1} << 62;

void warn_of_no_gpu(Op op) {
  static std::atomic<bool> has_warned{false};
  if (has_warned.exchange(true)) return;
  log(LEVEL_WARN, op, ("There is no GPU, so ML_DEVICE is host memory. " + why_no_gpu()).c_str());
}

Shape shape_of(Op op, Extent extent) {
  if (extent.granularity == 0 || extent.granularity > kMaxBytes ||
      extent.bytes % extent.granularity != 0) {
    throw std::domain_error(message(op, "Expected a size that is a multiple of a positive ",
                                    "granularity, got ", extent.bytes, " and ", extent.granularity,
                                    "."));
  }
  if (extent.bytes > kMaxBytes) {
    throw OutOfMemory(message(op, "Wanted ", extent.bytes, " bytes, which no machine has."));
  }
  return {static_cast<std::int64_t>(extent.bytes / extent.granularity),
          static_cast<std::int64_t>(extent.granularity)};
}

/// The memory is flat, but programs read the chunks of a type that does not promise that.
void set_global_reference(Op op, Handle& handle) {
  handle.gref = wholememory_create_continuous_global_reference(handle.data());
  if (handle.memory.offers_whole() || !handle.memory.offers_chunks() || handle.size() == 0) return;
  const Owners owners = handle.owners(op);
  const int ranks = owners.ranks();
  const std::int64_t stride = owners.offsets[1];
  std::vector<std::int64_t> words = owners.offsets;  // And then the chunks' addresses.
  bool same_chunk = true;
  for (int rank = 0; rank < ranks; ++rank) {
    words.push_back(reinterpret_cast<std::intptr_t>(handle.data() + owners.offsets[rank]));
    same_chunk &= owners.offsets[rank + 1] == std::min((rank + 1) * stride, handle.size());
  }
  handle.gref_tables = copy_to(op, words, handle.entries.placement().device, {});
  auto* offsets = reinterpret_cast<std::size_t*>(handle.gref_tables.data);
  handle.gref = {offsets + ranks + 1, offsets, ranks, static_cast<std::size_t>(stride), same_chunk};
}

/// Collective. Ranks that still have a level take part too, since others may have destroyed theirs.
void add_levels(Group& group) {
  const auto add = [&](std::atomic<wholememory_comm_t>& level, int color) {
    if (const auto part = group.comm.split(groups().find(level) ? -1 : color))
      level = add_group(*part);
  };
  const auto own = group.comm.hosts().begin() + group.comm.rank();
  add(group.local, *own);
  add(group.cross, static_cast<int>(std::count(group.comm.hosts().begin(), own, *own)));
}

wholememory_comm_t level_of(Op op, wholememory_handle_t name,
                            std::atomic<wholememory_comm_t> Group::* level) {
  const auto handle = handles().get(op, name);
  if (handle->memory.type != wholegraph::MemoryType::kHierarchy) {
    throw Unsupported(message(op, "Expected HIERARCHY memory (4), got type ",
                              static_cast<int>(handle->memory.type), "."));
  }
  const wholememory_comm_t comm = (*groups().get(op, handle->group)).*level;
  groups().get(op, comm);
  return comm;
}

void require_mapping(Op op, const Handle& handle, bool is_offered, const char* types) {
  if (is_offered) return;
  throw std::invalid_argument(message(op, "Expected ", types, ", got type ",
                                      static_cast<int>(handle.memory.type), " at location ",
                                      static_cast<int>(handle.memory.location), "."));
}

void require_chunks(Op op, const Handle& handle) {
  require_mapping(op, handle, handle.memory.offers_chunks(), "CONTINUOUS or CHUNKED memory");
}

struct Part {
  void* pointer;
  std::size_t size;
  std::size_t offset;

  void write(void** pointer_to, std::size_t* size_to, std::size_t* offset_to) const {
    if (pointer_to != nullptr) *pointer_to = pointer;
    if (size_to != nullptr) *size_to = size;
    if (offset_to != nullptr) *offset_to = offset;
  }
};

Part part_of(const Handle& handle, int rank) {
  const auto& offsets = handle.entries.owners().offsets;
  const auto begin = static_cast<std::size_t>(offsets[rank] * handle.granularity());
  const auto end = static_cast<std::size_t>(offsets[rank + 1] * handle.granularity());
  const bool is_own = rank == handle.memory.comm.rank();
  return {is_own ? handle.entries.local().data : handle.data() + begin, end - begin, begin};
}

Part local_part(Op op, wholememory_handle_t name) {
  const auto handle = handles().get(op, name);
  return part_of(*handle, handle->memory.comm.rank());
}

/// Collective. The `width` bytes from `offset` on in each `stride`.
Table file_columns(Op op, const Handle& handle, std::size_t offset, std::size_t stride,
                   std::size_t width) {
  const std::string layout = std::to_string(width) + " bytes from " + std::to_string(offset) +
                             " in each " + std::to_string(stride);
  if (width == 0 || width > stride || offset > stride - width ||
      handle.granularity() % stride != 0) {
    throw std::invalid_argument(
        message(op, "Expected a file's entry to have a byte and to lie within a ",
                "memory entry that divides the granularity (", handle.granularity(), "), got ",
                layout, "."));
  }
  handle.memory.comm.require_same(op, "layout", layout);
  ArrayView model(nullptr, DType::kUInt8, {0, static_cast<std::int64_t>(width)});
  model.strides[0] = static_cast<std::int64_t>(stride);
  return handle.as_rows(op, model, static_cast<std::int64_t>(offset));
}

std::vector<std::string> paths_of(Op op, const char* const* names, int count) {
  if (count < 0 || count > 65535) {
    throw std::invalid_argument(message(op, "Expected 0 to 65535 files, got ", count, "."));
  }
  std::vector<std::string> paths(count);
  for (int i = 0; i < count; ++i) {
    paths[i] = given(op, "a file's name", given(op, "the files' names", names)[i]);
  }
  return paths;
}

}  // namespace

Owners Handle::owners(Op op, std::int64_t row_bytes) const {
  Owners rows = entries.owners();
  for (std::int64_t& offset : rows.offsets) {
    offset *= granularity();
    if (row_bytes <= 0 || offset % row_bytes != 0) {
      throw std::invalid_argument(message(op, "Expected each rank to own whole rows of ", row_bytes,
                                          " bytes, got a part that ends at byte ", offset, "."));
    }
    offset /= row_bytes;
  }
  return rows;
}

Table Handle::as_rows(Op op, ArrayView model, std::int64_t offset) const {
  const std::int64_t stride = model.strides[0];
  Owners cut = owners(op, stride);
  const auto& [region, held] = entries.parts()[0];
  model.shape[0] = held.nbytes() / stride;
  model.data = held.data + (model.shape[0] > 0 ? offset : 0);
  model.device = held.device;
  const Table rows = Table::from_parts({{region, model}});
  if (!spans_hosts(entries)) return rows.owned_as(std::move(cut));

  Spread spread = *TableInternals::spread(entries);
  spread.held = rows;
  spread.name += " as " + std::string(name_of(model.dtype)) + ' ' +
                 describe(shape_of_rows(rows, cut.offsets.back())) + " from byte " +
                 std::to_string(offset) + " of each " + std::to_string(stride);
  for (std::int64_t& bound : spread.bounds) bound = bound * granularity() / stride;
  for (Run& run : spread.runs) {
    // A spare entry lies between a host's runs.
    if (run.is_here && run.shift * granularity() % stride != 0) {
      throw std::invalid_argument(
          message(op, "Expected a row stride that divides the granularity (", granularity(),
                  "), as a host's ranks are not consecutive, got ", stride, " bytes."));
    }
    run.shift = run.shift * granularity() / stride;
  }
  return TableInternals::with_spread(std::move(spread), std::move(cut));
}

wholememory_gref_t Handle::global_reference(Op op) const {
  require_chunks(op, *this);
  return gref;
}

Device gpu_or_cpu(Op op) {
  return num_gpus() > 0 ? current_gpu(op) : Device::cpu();
}

wholegraph::Memory memory_of(const Communicator& comm, int type, int location) {
  return {comm, static_cast<wholegraph::MemoryType>(std::clamp(type, 0, 255)),
          static_cast<wholegraph::Location>(std::clamp(location, 0, 255))};
}

wholememory_handle_t add_handle(Op op, wholememory_comm_t comm, int type, int location,
                                const std::size_t* partition,
                                const std::function<Extent()>& extent) {
  const auto group = groups().get(op, comm);
  const wholegraph::Memory memory = memory_of(group->comm, type, location);
  return handles().add(made_together(memory.comm, op, [&] {
    const Shape shape = shape_of(op, extent());
    std::optional<Partition> counts;
    if (partition != nullptr) counts.emplace(partition, partition + memory.comm.size());
    const Device gpu = gpu_or_cpu(op);
    auto handle = std::make_shared<Handle>(
        Handle{comm, memory, wholegraph::allocate(op, memory, gpu, shape, DType::kUInt8, counts)});
    if (location == WHOLEMEMORY_ML_DEVICE && !gpu.is_gpu()) warn_of_no_gpu(op);
    if (type == WHOLEMEMORY_MT_HIERARCHY) add_levels(*group);
    set_global_reference(op, *handle);
    return handle;
  }));
}

void free_handle(wholememory_handle_t name) {
  const auto handle = handles().remove(name);
  if (handle && handle->memory.comm.is_open()) handle->memory.comm.barrier("wholememory_free");
}

void write_offsets(Op op, const Owners& owners, std::size_t* offsets) {
  std::ranges::copy(owners.offsets, &output(op, offsets));
}

void write_sizes(Op op, const Owners& owners, std::size_t* sizes) {
  for (int rank = 0; rank < owners.ranks(); ++rank) {
    (&output(op, sizes))[rank] = owners.offsets[rank + 1] - owners.offsets[rank];
  }
}

}  // namespace hopstore::capi

using namespace hopstore;
using namespace hopstore::capi;

wholememory_error_code_t wholememory_malloc(wholememory_handle_t* handle, size_t total_size,
                                            wholememory_comm_t comm,
                                            wholememory_memory_type_t memory_type,
                                            wholememory_memory_location_t memory_location,
                                            size_t data_granularity, size_t* rank_entry_partition) {
  clear(handle);
  return guarded(__func__, [&](Op op) {
    output(op, handle) =
        add_handle(op, comm, memory_type, memory_location, rank_entry_partition, [&] {
          output(op, handle);
          return Extent{total_size, data_granularity};
        });
  });
}

wholememory_error_code_t wholememory_free(wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) {
    handles().get(op, handle);
    free_handle(handle);
  });
}

wholememory_error_code_t wholememory_equal_entry_partition_plan(size_t* entry_per_rank,
                                                                size_t total_entry_count,
                                                                int world_size) {
  return guarded(__func__, [&](Op op) {
    if (world_size < 1) {
      throw std::invalid_argument(message(op, "Expected 1 or more ranks, got ", world_size, "."));
    }
    output(op, entry_per_rank) =
        (total_entry_count / world_size) + (total_entry_count % world_size != 0 ? 1 : 0);
  });
}

wholememory_error_code_t wholememory_get_communicator(wholememory_comm_t* comm,
                                                      wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) { output(op, comm) = handles().get(op, handle)->group; });
}

wholememory_error_code_t wholememory_get_local_communicator(wholememory_comm_t* comm,
                                                            wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) { output(op, comm) = level_of(op, handle, &Group::local); });
}

wholememory_error_code_t wholememory_get_cross_communicator(wholememory_comm_t* comm,
                                                            wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) { output(op, comm) = level_of(op, handle, &Group::cross); });
}

wholememory_memory_type_t wholememory_get_memory_type(wholememory_handle_t handle) {
  return or_zero(__func__, [&](Op op) {
    return static_cast<wholememory_memory_type_t>(handles().get(op, handle)->memory.type);
  });
}

wholememory_memory_location_t wholememory_get_memory_location(wholememory_handle_t handle) {
  return or_zero(__func__, [&](Op op) {
    return static_cast<wholememory_memory_location_t>(handles().get(op, handle)->memory.location);
  });
}

wholememory_distributed_backend_t wholememory_get_distributed_backend(wholememory_handle_t handle) {
  return or_zero(__func__, [&](Op op) {
    return wholememory_communicator_get_distributed_backend(handles().get(op, handle)->group);
  });
}

size_t wholememory_get_total_size(wholememory_handle_t handle) {
  return or_zero(__func__, [&](Op op) { return handles().get(op, handle)->size(); });
}

size_t wholememory_get_data_granularity(wholememory_handle_t handle) {
  return or_zero(__func__, [&](Op op) { return handles().get(op, handle)->granularity(); });
}

wholememory_error_code_t wholememory_get_local_memory(void** pointer, size_t* size, size_t* offset,
                                                      wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) { local_part(op, handle).write(pointer, size, offset); });
}

wholememory_error_code_t wholememory_get_local_size(size_t* size, wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) { output(op, size) = local_part(op, handle).size; });
}

wholememory_error_code_t wholememory_get_local_offset(size_t* offset, wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) { output(op, offset) = local_part(op, handle).offset; });
}

wholememory_error_code_t wholememory_get_rank_memory(void** pointer, size_t* size, size_t* offset,
                                                     int rank, wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) {
    const auto found = handles().get(op, handle);
    require_chunks(op, *found);
    if (const int ranks = found->memory.comm.size(); !in_range(rank, ranks)) {
      throw std::out_of_range(message(op, "Expected a rank in [0, ", ranks, "), got ", rank, "."));
    }
    part_of(*found, rank).write(pointer, size, offset);
  });
}

wholememory_error_code_t wholememory_get_rank_partition_sizes(size_t* sizes,
                                                              wholememory_handle_t handle) {
  return guarded(__func__,
                 [&](Op op) { write_sizes(op, handles().get(op, handle)->owners(op), sizes); });
}

wholememory_error_code_t wholememory_get_rank_partition_offsets(size_t* offsets,
                                                                wholememory_handle_t handle) {
  return guarded(__func__,
                 [&](Op op) { write_offsets(op, handles().get(op, handle)->owners(op), offsets); });
}

wholememory_error_code_t wholememory_get_global_pointer(void** pointer,
                                                        wholememory_handle_t handle) {
  return guarded(__func__, [&](Op op) {
    const auto found = handles().get(op, handle);
    require_mapping(op, *found, found->memory.offers_whole(),
                    "CONTINUOUS memory, or CHUNKED memory on the host");
    output(op, pointer) = found->data();
  });
}

wholememory_error_code_t wholememory_get_global_reference(wholememory_gref_t* gref,
                                                          wholememory_handle_t handle) {
  return guarded(
      __func__, [&](Op op) { output(op, gref) = handles().get(op, handle)->global_reference(op); });
}

wholememory_error_code_t wholememory_load_from_file(wholememory_handle_t handle,
                                                    size_t memory_offset, size_t memory_entry_size,
                                                    size_t file_entry_size, const char** file_names,
                                                    int file_count, int round_robin_size) {
  return guarded(__func__, [&](Op op) {
    const auto found = handles().get(op, handle);
    found->memory.comm.together(op, [&] {
      const Table rows =
          file_columns(op, *found, memory_offset, memory_entry_size, file_entry_size);
      wholegraph::load(op, found->memory.comm, rows, paths_of(op, file_names, file_count),
                       round_robin_size);
    });
  });
}

wholememory_error_code_t wholememory_store_to_file(wholememory_handle_t handle,
                                                   size_t memory_offset, size_t memory_entry_size,
                                                   size_t file_entry_size,
                                                   const char* local_file_name) {
  return guarded(__func__, [&](Op op) {
    const auto found = handles().get(op, handle);
    found->memory.comm.together(op, [&] {
      const Table rows =
          file_columns(op, *found, memory_offset, memory_entry_size, file_entry_size);
      wholegraph::store(op, found->memory.comm, rows, given(op, "a file's name", local_file_name));
    });
  });
}
