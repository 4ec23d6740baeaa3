// What the C API's operations have in common.
#pragma once

#include <algorithm>
#include <utility>

#include "capi/objects.h"
#include "comm/hosts.h"
#include "core/device.h"
#include "memory/gpu_queue.h"
#include "table/transfer.h"
#include "wholememory/env_func_ptrs.h"

namespace hopstore::capi {

/// One operation's tensors and stream.
class Call {
 public:
  Call(Op op, void* stream, int max_blocks = 0)
      : op_(op), stream_(gpu::with_scratch_outputs(op, stream)) {
    stream_.max_blocks = std::max(max_blocks, 0);
  }

  Array array(wholememory_tensor_t tensor, const char* what) {
    Array array = array_of(op_, tensor, what);
    note(array);
    return array;
  }

  Table table(wholememory_tensor_t tensor, const char* what) {
    Table table = table_of(op_, tensor, what);
    note(table.parts()[0].rows);
    return table;
  }

  /// The stream, once the CPU may touch the tensors so far. Earlier work on it may use the pinned
  /// ones, which the core takes to be ready.
  const Stream& stream() {
    if (std::exchange(has_new_host_memory_, false) && uses_gpu()) {
      gpu::Queue(op_, gpu_.is_gpu() ? gpu_ : current_gpu(op_), stream_).wait();
    }
    return stream_;
  }

  void copy(const ArrayView& from, const ArrayView& to) {
    if (from.size() > 0) transfer(op_, from, to, stream());
  }

  /// Asks a `malloc_fn` for 1-D or 2-D memory like `model`, with rows at least `stride` apart.
  template <typename Functions>
  ArrayView allocate(const Functions& functions, void* context, const ArrayView& model,
                     wholememory_memory_allocation_type_t type = WHOLEMEMORY_MA_DEVICE,
                     std::int64_t stride = 0) {
    wholememory_tensor_description_t description = description_of(model.shape, model.dtype);
    stride = description.strides[0] = std::max(description.strides[0], stride);
    const void* data = functions.malloc_fn(&description, type, context, functions.global_context);
    ArrayView memory(data, model.dtype, model.shape);
    if (memory.size() == 0) return memory;
    if (data == nullptr) {
      throw OutOfMemory(message(op_, "Expected memory for ", model.dtype, " ",
                                describe(model.shape), " from malloc_fn, got NULL."));
    }
    memory.strides[0] = stride * size_of(model.dtype);
    memory.device = gpu::locate(op_, data);
    note(memory);
    return memory;
  }

  /// Gives a result to a context, unless that is null.
  void deliver(const wholememory_output_memory_func_t& functions, void* context,
               const ArrayView& result,
               wholememory_memory_allocation_type_t type = WHOLEMEMORY_MA_DEVICE,
               std::int64_t stride = 0) {
    if (context != nullptr) copy(result, allocate(functions, context, result, type, stride));
  }

 private:
  void note(const ArrayView& array) {
    if (array.size() == 0) return;
    gpu_ = device_of_call(op_, {gpu_, array.device});
    has_new_host_memory_ |= !array.device.is_gpu();
  }

  Op op_;
  Stream stream_;
  Device gpu_;
  bool has_new_host_memory_ = false;
};

/// Runs `read`, on all ranks together if any of `tables` is across hosts.
template <typename Read>
void reading(Op op, std::initializer_list<wholememory_tensor_t> tables, const Read& read) {
  for (const wholememory_tensor_t table : tables) {
    if (const auto hosts = readers_of(table))
      return across_hosts(*hosts, op, [&](const Communicator& /*comm*/) { read(); });
  }
  read();
}

}  // namespace hopstore::capi
