#include <algorithm>
#include <array>

#include "capi/objects.h"
#include "core/device.h"
#include "hopstore/hosts.h"
#include "memory/gpu_runtime.h"

namespace hopstore::capi {
namespace {

using Kind = Tensor::Kind;

/// From WHOLEMEMORY_DT_FLOAT on.
constexpr std::array kDTypes{DType::kFloat32, DType::kFloat16, DType::kFloat64, DType::kBFloat16,
                             DType::kInt32,   DType::kInt64,   DType::kInt16,   DType::kInt8};

/// A description in bytes.
struct Layout {
  ArrayView view;  ///< Without data.
  std::int64_t offset = 0;
  std::int64_t end = 0;  ///< After the last element, or 0 if there is none.
};

Layout layout_of(Op op, const char* what, const wholememory_tensor_description_t& description,
                 int most_dims = WHOLEMEMORY_MAX_TENSOR_DIM) {
  const auto [sizes, strides, offset, dim, dtype] = description;
  if (dim < 1 || dim > most_dims || dtype < 1 || dtype > std::ssize(kDTypes)) {
    throw std::invalid_argument(message(op, "Expected ", what, " to have 1 to ", most_dims,
                                        " dimensions and a dtype of 1 to 8, got ", dim, " and ",
                                        dtype, "."));
  }
  const DType type = kDTypes[dtype - 1];
  const Shape shape(sizes, sizes + dim);
  const bool is_empty = dense_bytes(op, shape, type) == 0;
  const std::int64_t limit = (std::int64_t{1} << 62) / size_of(type);
  Layout layout{{nullptr, type, shape}};
  bool is_sound = offset >= 0 && offset < limit;
  __int128_t last = offset;
  for (int axis = 0; axis < dim && !is_empty && is_sound; ++axis) {
    last += static_cast<__int128_t>(sizes[axis] - 1) * strides[axis];
    is_sound = strides[axis] >= 0 && strides[axis] < limit && last < limit;
    if (is_sound) layout.view.strides[axis] = strides[axis] * size_of(type);
  }
  if (!is_sound) {
    throw std::invalid_argument(
        message(op, "Expected ", what,
                " to have an offset and strides of 0 or more that reach at most 2^62 ",
                "bytes, got ", offset, " and ", describe({strides, strides + dim}), "."));
  }
  if (is_empty) return layout;
  layout.offset = offset * size_of(type);
  layout.end = static_cast<std::int64_t>(last + 1) * size_of(type);
  return layout;
}

/// What a description must be when a tensor is made, beyond what it must be at each use.
void require_dense_rows(Op op, const wholememory_tensor_description_t& description, int most_dims) {
  layout_of(op, "the description", description, most_dims);
  if (const std::int64_t stride = description.strides[description.dim - 1]; stride != 1) {
    throw std::invalid_argument(message(op, "Expected a last stride of 1, got ", stride, "."));
  }
}

/// The bytes from one row to the next, also if there is none.
std::int64_t row_bytes_of(Op op, const wholememory_tensor_description_t& description) {
  const Layout layout = layout_of(op, "the tensor", description, 2);
  return dense_bytes(op, {description.strides[0]}, layout.view.dtype);
}

/// Null for a pointer of the caller's own.
std::shared_ptr<const Handle> handle_of(Op op, const Tensor& tensor) {
  if (tensor.handle == nullptr) return nullptr;
  return handles().get(op, tensor.handle, "a tensor's handle");
}

/// The bytes that a tensor over `handle` may reach, from where its offset counts.
std::int64_t room_in(const Handle& handle, const Tensor& tensor) {
  if (!spans_hosts(handle.entries)) return handle.size() - (tensor.pointer - handle.data());
  return tensor.kind == Kind::kPointer ? handle.entries.local().nbytes() : handle.size();
}

/// A tensor's elements, which are said to be on the host, and the region of its handle. Across
/// hosts they have no data.
Table::Part elements_of(Op op, const char* what, const Tensor& tensor) {
  const auto handle = handle_of(op, tensor);
  auto [view, offset, end] = layout_of(op, what, tensor.description);
  if (end > 0 && tensor.pointer == nullptr && !handle) {
    throw std::invalid_argument(message(op, "Expected ", what, " to have memory, got the shape ",
                                        describe(view.shape), " over NULL."));
  }
  if (handle) {
    const std::int64_t room = room_in(*handle, tensor);
    if (end > room) {
      throw std::invalid_argument(message(op, "Expected ", what, " to lie within its handle's ",
                                          room, " bytes, got one that ends at byte ", end, "."));
    }
  }
  if (tensor.pointer != nullptr) view.data = tensor.pointer + offset;
  return {handle ? handle->entries.parts()[0].region : nullptr, view};
}

/// The same on their device.
Table::Part located(Op op, wholememory_tensor_t name, const char* what) {
  Table::Part part = elements_of(op, what, *tensors().get(op, name, what));
  if (readers_of(name)) {
    throw std::invalid_argument(
        message(op, "Expected ", what, " to be on this host, got a tensor that is sharded across ",
                "hosts. wholememory_tensor_map_local_tensor gives this rank's rows."));
  }
  if (part.region) {
    part.rows.device = part.region->placement().device;
  } else if (part.rows.size() > 0) {
    part.rows.device = gpu::locate(op, part.rows.data);
  }
  return part;
}

Table table_across_hosts(Op op, const char* what, const Tensor& tensor) {
  elements_of(op, what, tensor);  // For its checks.
  auto [model, offset, end] = layout_of(op, what, tensor.description, 2);
  const std::int64_t stride = model.strides[0] = row_bytes_of(op, tensor.description);
  const std::int64_t rows = model.shape[0];
  const std::int64_t width = end - offset - ((rows - 1) * stride);
  if (stride == 0 || (end > 0 && (offset % stride) + width > stride)) {
    throw std::invalid_argument(
        message(op, "Expected each row of ", what, " to end within its stride of ", stride,
                " bytes, as it is across hosts, got ", width, " bytes from byte ", offset, "."));
  }
  const std::int64_t first = offset / stride;
  return handle_of(op, tensor)->as_rows(op, model, offset % stride).slice(0, first, first + rows);
}

wholememory_tensor_t register_tensor(Tensor tensor) {
  return tensors().add(std::make_shared<Tensor>(std::move(tensor)));
}

Owners owners_of(Op op, wholememory_tensor_t name) {
  const auto tensor = tensors().get(op, name);
  const wholememory_tensor_description_t& root =
      (tensor->root ? *tensor->root : *tensor).description;
  if (tensor->kind == Kind::kPointer) return {{0, layout_of(op, "the tensor", root).view.shape[0]}};
  return handle_of(op, *tensor)->owners(op, row_bytes_of(op, root));
}

}  // namespace

wholememory_tensor_t add_tensor(Op op, const wholememory_tensor_description_t* description,
                                wholememory_comm_t comm, int type, int location,
                                const std::size_t* partition) {
  const auto extent = [&] {
    const ArrayView model =
        model_of(op, *given(op, "a description and a place for the result", description));
    const auto [sizes, strides, offset, dim, dtype] = *description;
    if (offset != 0 || (dim == 2 && strides[0] < sizes[1])) {
      throw std::invalid_argument(message(
          op, "Expected no offset and rows that do not overlap, ", "got the offset ", offset,
          ", the shape ", describe(model.shape), " and a row stride of ", strides[0], "."));
    }
    const std::int64_t bytes = dense_bytes(op, {sizes[0], strides[0]}, model.dtype);
    groups().get(op, comm)->comm.require_same(
        op, "dtype and shape", std::string(name_of(model.dtype)) + ' ' + describe(model.shape));
    return Extent{static_cast<size_t>(bytes), static_cast<size_t>(row_bytes_of(op, *description))};
  };
  const wholememory_handle_t handle = add_handle(op, comm, type, location, partition, extent);
  return register_tensor({*given(op, "a description", description), Kind::kOwnsHandle,
                          handles().get(op, handle)->data(), handle});
}

ArrayView model_of(Op op, const wholememory_tensor_description_t& description) {
  require_dense_rows(op, description, 2);
  return layout_of(op, "the description", description).view;
}

Array array_of(Op op, wholememory_tensor_t name, const char* what) {
  auto [region, rows] = located(op, name, what);
  return {std::move(rows), std::move(region)};
}

std::optional<Communicator> readers_of(wholememory_tensor_t name) {
  const auto tensor = tensors().find(name);
  if (!tensor || tensor->kind == Kind::kPointer) return std::nullopt;
  const auto handle = handles().find(tensor->handle);
  return handle ? hosts_of(handle->entries) : std::nullopt;
}

Table table_of(Op op, wholememory_tensor_t name, const char* what) {
  if (readers_of(name)) return table_across_hosts(op, what, *tensors().get(op, name, what));
  const Table::Part part = located(op, name, what);
  if (part.region) return Table::from_parts({part});
  const auto [low, high] = address_range(part.rows);
  const bool is_pinned = low != nullptr && !part.rows.device.is_gpu() && uses_gpu() &&
                         gpu::is_pinned(op, low) && gpu::is_pinned(op, high - 1);
  return is_pinned ? Table::borrow_pinned(part.rows) : Table::borrow(part.rows);
}

wholememory_tensor_description_t description_of(const Shape& shape, DType dtype) {
  wholememory_tensor_description_t description;
  wholememory_initialize_tensor_desc(&description);
  description.dim = static_cast<int>(shape.size());
  description.dtype =
      static_cast<wholememory_dtype_t>(std::ranges::find(kDTypes, dtype) - kDTypes.begin() + 1);
  std::ranges::copy(shape, description.sizes);
  for (int axis = description.dim - 1; axis > 0; --axis) {
    description.strides[axis - 1] = description.strides[axis] * shape[axis];
  }
  return description;
}

}  // namespace hopstore::capi

using namespace hopstore;
using namespace hopstore::capi;

wholememory_error_code_t wholememory_create_tensor(wholememory_tensor_t* tensor,
                                                   wholememory_tensor_description_t* description,
                                                   wholememory_comm_t comm,
                                                   wholememory_memory_type_t memory_type,
                                                   wholememory_memory_location_t memory_location,
                                                   size_t* tensor_entry_partition) {
  clear(tensor);
  return guarded(__func__, [&](Op op) {
    // The other ranks learn of a missing place as they would of a missing description.
    const wholememory_tensor_t made =
        add_tensor(op, tensor != nullptr ? description : nullptr, comm, memory_type,
                   memory_location, tensor_entry_partition);
    output(op, tensor) = made;
  });
}

wholememory_error_code_t wholememory_make_tensor_from_pointer(
    wholememory_tensor_t* tensor, void* pointer, wholememory_tensor_description_t* description) {
  clear(tensor);
  return guarded(__func__, [&](Op op) {
    wholememory_tensor_t& result = output(op, tensor);
    if (given(op, "a description", description)->dim != 0 && pointer != nullptr) {
      require_dense_rows(op, *description, WHOLEMEMORY_MAX_TENSOR_DIM);
    }
    result = register_tensor({*description, Kind::kPointer, static_cast<std::byte*>(pointer)});
  });
}

wholememory_error_code_t wholememory_make_tensor_from_handle(
    wholememory_tensor_t* tensor, wholememory_handle_t handle,
    wholememory_tensor_description_t* description) {
  clear(tensor);
  return guarded(__func__, [&](Op op) {
    wholememory_tensor_t& result = output(op, tensor);
    require_dense_rows(op, *given(op, "a description", description), 2);
    const Tensor made{*description, Kind::kBorrowsHandle, handles().get(op, handle)->data(),
                      handle};
    elements_of(op, "the description", made);
    result = register_tensor(made);
  });
}

wholememory_error_code_t wholememory_destroy_tensor(wholememory_tensor_t tensor) {
  return guarded(__func__, [&](Op op) {
    const auto found = tensors().get(op, tensor);
    tensors().remove(tensor);
    if (found->kind == Kind::kOwnsHandle) free_handle(found->handle);
  });
}

int64_t get_wholememory_tensor_count() {
  return or_zero(__func__, [](Op) { return static_cast<int64_t>(tensors().size()); });
}

bool wholememory_tensor_has_handle(wholememory_tensor_t tensor) {
  return or_zero(__func__,
                 [&](Op op) { return tensors().get(op, tensor)->kind != Kind::kPointer; });
}

wholememory_handle_t wholememory_tensor_get_memory_handle(wholememory_tensor_t tensor) {
  return or_zero(__func__, [&](Op op) {
    const auto found = tensors().get(op, tensor);
    return found->kind == Kind::kPointer ? nullptr : found->handle;
  });
}

wholememory_tensor_description_t* wholememory_tensor_get_tensor_description(
    wholememory_tensor_t tensor) {
  return or_zero(__func__, [&](Op op) { return &tensors().get(op, tensor)->description; });
}

wholememory_tensor_t wholememory_tensor_get_root(wholememory_tensor_t tensor) {
  return or_zero(__func__, [&](Op op) {
    const auto found = tensors().get(op, tensor);
    return found->root ? found->root_name : tensor;
  });
}

wholememory_error_code_t wholememory_tensor_get_global_reference(wholememory_tensor_t tensor,
                                                                 wholememory_gref_t* gref) {
  return guarded(__func__, [&](Op op) {
    const auto found = tensors().get(op, tensor);
    const auto handle = handle_of(op, *found);
    output(op, gref) = found->kind == Kind::kPointer
                           ? wholememory_create_continuous_global_reference(found->pointer)
                           : handle->global_reference(op);
  });
}

void* wholememory_tensor_get_data_pointer(wholememory_tensor_t tensor) {
  return or_zero(__func__, [&](Op op) -> void* {
    const auto found = tensors().get(op, tensor);
    const auto handle = handle_of(op, *found);
    if (found->pointer == nullptr || (found->kind != Kind::kPointer &&
                                      handle->memory.type != wholegraph::MemoryType::kContinuous)) {
      return nullptr;
    }
    Tensor first = *found;
    if (first.description.dim == 0) {
      if (first.description.storage_offset == 0) return first.pointer;
      wholememory_unsqueeze_tensor(&first.description, 0);
    }
    return elements_of(op, "the tensor", first).rows.data;
  });
}

wholememory_error_code_t wholememory_tensor_get_subtensor(wholememory_tensor_t tensor,
                                                          int64_t* starts, int64_t* ends,
                                                          wholememory_tensor_t* view) {
  clear(view);
  return guarded(__func__, [&](Op op) {
    wholememory_tensor_t& result = output(op, view);
    const auto whole = tensors().get(op, tensor);
    ArrayView all = elements_of(op, "the tensor", *whole).rows;
    const size_t dims = all.shape.size();
    if (dims > 2) throw NotImplemented(message(op, "Expected 1 or 2 dimensions, got ", dims, "."));
    std::ranges::fill(all.strides, 0);  // Only its shape counts, and it may have no data.
    const Table part =
        wholegraph::sub_table(op, Table::borrow(all), {given(op, "the starts", starts), dims},
                              {given(op, "the ends", ends), dims});
    Tensor made = *whole;
    std::ranges::copy(part.shape(), made.description.sizes);
    for (size_t axis = 0; axis < dims; ++axis) {
      made.description.storage_offset +=
          std::max<int64_t>(starts[axis], 0) * made.description.strides[axis];
    }
    if (made.kind == Kind::kOwnsHandle) made.kind = Kind::kBorrowsHandle;
    if (!made.root) {
      made.root = whole;
      made.root_name = tensor;
    }
    result = register_tensor(made);
  });
}

wholememory_error_code_t wholememory_tensor_map_local_tensor(wholememory_tensor_t tensor,
                                                             wholememory_tensor_t* local) {
  clear(local);
  return guarded(__func__, [&](Op op) {
    wholememory_tensor_t& result = output(op, local);
    const auto whole = tensors().get(op, tensor);
    if (whole->kind == Kind::kPointer) {
      throw std::domain_error(
          message(op, "Expected a tensor over a handle, got one over a pointer."));
    }
    Tensor made{whole->description, Kind::kPointer, whole->pointer, whole->handle};
    auto& [sizes, strides, offset, dim, dtype] = made.description;
    const int64_t row_bytes = row_bytes_of(op, made.description);
    if (offset + (dim == 2 ? sizes[1] : 1) > strides[0]) {
      throw std::domain_error(message(op, "Expected a view that begins at row 0, got the offset ",
                                      offset, " with a row stride of ", strides[0], "."));
    }
    const auto handle = handle_of(op, made);
    const Owners owners = handle->owners(op, row_bytes);
    made.pointer = handle->entries.local().data;
    sizes[0] = std::clamp(sizes[0], owners.begin(), owners.end()) - owners.begin();
    result = register_tensor(made);
  });
}

wholememory_error_code_t wholememory_tensor_get_entry_offsets(size_t* offsets,
                                                              wholememory_tensor_t tensor) {
  return guarded(__func__, [&](Op op) { write_offsets(op, owners_of(op, tensor), offsets); });
}

wholememory_error_code_t wholememory_tensor_get_entry_partition_sizes(size_t* sizes,
                                                                      wholememory_tensor_t tensor) {
  return guarded(__func__, [&](Op op) { write_sizes(op, owners_of(op, tensor), sizes); });
}

wholememory_error_code_t wholememory_tensor_get_local_entry_count(size_t* count,
                                                                  wholememory_tensor_t tensor) {
  return guarded(__func__, [&](Op op) {
    const Owners owners = owners_of(op, tensor);
    output(op, count) = owners.end() - owners.begin();
  });
}

wholememory_error_code_t wholememory_tensor_get_local_entry_start(size_t* start,
                                                                  wholememory_tensor_t tensor) {
  return guarded(__func__, [&](Op op) { output(op, start) = owners_of(op, tensor).begin(); });
}
