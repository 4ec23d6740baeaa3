// What the C API's opaque pointers stand for.
#pragma once

#include <functional>
#include <memory>

#include "capi/registry.h"
#include "hopstore/wholegraph.h"
#include "table/internal.h"
#include "wholememory/wholememory_tensor.h"

namespace hopstore::capi {

struct Group {
  static constexpr const char* kWhat = "a communicator";

  Communicator comm;
  // Made with its first HIERARCHY handle, and destroyed with it.
  std::atomic<wholememory_comm_t> local{nullptr};
  std::atomic<wholememory_comm_t> cross{nullptr};
};

struct Handle {
  static constexpr const char* kWhat = "a handle";

  wholememory_comm_t group;
  wholegraph::Memory memory;
  Table entries;  ///< [entries, granularity] uint8.
  wholememory_gref_t gref = {};
  Array gref_tables = {};

  /// Null across hosts, where entries have no common origin.
  [[nodiscard]] std::byte* data() const {
    return spans_hosts(entries) ? nullptr : entries.parts()[0].rows.data;
  }
  [[nodiscard]] std::int64_t granularity() const { return entries.shape()[1]; }
  [[nodiscard]] std::int64_t size() const { return entries.num_rows() * granularity(); }

  /// The owners of rows of `row_bytes`.
  /// @throws std::invalid_argument if a rank's part ends within a row.
  [[nodiscard]] Owners owners(Op op, std::int64_t row_bytes = 1) const;

  /// All of it as rows with the layout of `model`, whose values start `offset` bytes into each.
  /// @throws std::invalid_argument if a row would lie on two ranks.
  [[nodiscard]] Table as_rows(Op op, ArrayView model, std::int64_t offset) const;

  /// @throws std::invalid_argument if the memory type has none.
  [[nodiscard]] wholememory_gref_t global_reference(Op op) const;
};

struct Tensor {
  static constexpr const char* kWhat = "a tensor";
  enum class Kind : std::uint8_t { kPointer, kBorrowsHandle, kOwnsHandle };

  wholememory_tensor_description_t description;
  Kind kind = Kind::kPointer;
  std::byte* pointer = nullptr;           ///< What the storage offset counts from, on one host.
  wholememory_handle_t handle = nullptr;  ///< Also that of a pointer which is known to be into one.
  wholememory_tensor_t root_name = nullptr;  ///< Both are null for a root.
  std::shared_ptr<const Tensor> root = nullptr;
};

inline auto& groups() {
  return Registry<wholememory_comm_t, Group>::instance();
}
inline auto& handles() {
  return Registry<wholememory_handle_t, const Handle>::instance();
}
inline auto& tensors() {
  return Registry<wholememory_tensor_t, Tensor>::instance();
}

// communicator.cpp

[[nodiscard]] wholememory_comm_t add_group(Communicator comm);

// embedding.cpp

void release_embeddings(wholememory_comm_t comm);

// memory.cpp

/// The current GPU, or the CPU if there is none. Starts CUDA.
[[nodiscard]] Device gpu_or_cpu(Op op);

[[nodiscard]] wholegraph::Memory memory_of(const Communicator& comm, int type, int location);

struct Extent {
  std::size_t bytes;
  std::size_t granularity;
};

/// Collective. What `extent` throws, as it checks the caller's arguments, is thrown on all ranks.
[[nodiscard]] wholememory_handle_t add_handle(Op op, wholememory_comm_t comm, int type,
                                              int location, const std::size_t* partition,
                                              const std::function<Extent()>& extent);

/// Collective, if the handle is alive and its communicator open. It is gone even if this throws.
void free_handle(wholememory_handle_t name);

/// Writes the `ranks + 1` offsets, or the `ranks` differences between them.
void write_offsets(Op op, const Owners& owners, std::size_t* offsets);
void write_sizes(Op op, const Owners& owners, std::size_t* sizes);

// tensor.cpp. `what` describes the argument in errors.

/// Collective. A tensor that owns a new handle.
[[nodiscard]] wholememory_tensor_t add_tensor(Op op,
                                              const wholememory_tensor_description_t* description,
                                              wholememory_comm_t comm, int type, int location,
                                              const std::size_t* partition);

/// The dtype and shape of a sound description with dense rows and at most 2 dimensions.
[[nodiscard]] ArrayView model_of(Op op, const wholememory_tensor_description_t& description);

/// A tensor's elements, once its description is found sound and within its handle. They keep the
/// handle's memory alive.
/// @throws std::invalid_argument for one that is sharded across hosts.
[[nodiscard]] Array array_of(Op op, wholememory_tensor_t name, const char* what);

/// The same as a table, which may be across hosts. GPUs read it directly if it is pinned.
[[nodiscard]] Table table_of(Op op, wholememory_tensor_t name, const char* what);

/// The ranks that read it together, if it is alive and across hosts.
[[nodiscard]] std::optional<Communicator> readers_of(wholememory_tensor_t name);

/// A dense description of one of WholeGraph's dtypes.
[[nodiscard]] wholememory_tensor_description_t description_of(const Shape& shape, DType dtype);

/// Whether this process has started CUDA, as far as `gpu::locate` has seen, and has a GPU.
[[nodiscard]] inline bool uses_gpu() {
  return cuda_started() && num_gpus() > 0;
}

}  // namespace hopstore::capi
