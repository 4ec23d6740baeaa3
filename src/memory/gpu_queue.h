#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/stream.h"
#include "memory/gpu_runtime.h"

namespace hopstore::gpu {

/// One call's use of a GPU: it makes that GPU current, and hands out memory in the stream's order.
///
/// Queued work must not outlive the host memory that it touches. So whoever queues such work either
/// waits before returning or has the queue `hold` the memory, and a queue that ends with memory
/// held, or by an exception, waits.
class Queue {
 public:
  /// `op` must outlive the queue.
  /// @throws GpuError if `device` cannot be used.
  Queue(std::string_view op, Device device, Stream stream);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  [[nodiscard]] std::string_view op() const { return op_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] void* stream() const { return stream_.handle; }
  [[nodiscard]] int max_blocks() const { return stream_.max_blocks; }

  /// Uninitialised memory from the stream-ordered pool. It may be dropped while work that uses it
  /// is queued, but must not outlive the stream.
  [[nodiscard]] Array scratch(Shape shape, DType dtype = DType::kInt64) const;

  /// Uninitialised memory from the caller's allocator.
  [[nodiscard]] Array output(const Shape& shape, DType dtype = DType::kInt64) const;

  /// Makes `scratch` of another stream, which has finished with it, this stream's.
  void adopt(const Array& scratch) const;

  /// Queues a copy between dense arrays of one size, at least one of them on the GPU.
  void copy(const Array& from, const Array& to);

  /// Queues a copy of a dense host array to scratch.
  [[nodiscard]] Array upload(const Array& host);

  /// A copy of a dense array on the GPU in the host's buffer pool. Waits. `pinned` is faster, and
  /// for what stays inside the library.
  [[nodiscard]] Array download(const ArrayView& array, bool pinned = false);

  /// Queues setting each byte of a dense array on the GPU.
  void fill(const ArrayView& array, std::uint8_t value) const;

  /// Keeps an array alive until the next wait.
  void hold(const Array& array) { held_.push_back(array.owner); }

  void wait();

  /// A wait that leaves the core to other threads.
  void sleep();

  /// How many waits have ended.
  [[nodiscard]] std::int64_t waits() const { return waits_; }

 private:
  std::string_view op_;
  Device device_;
  Stream stream_;
  DeviceScope scope_;
  int exceptions_;
  std::int64_t waits_ = 0;
  std::vector<std::shared_ptr<void>> held_;
};

/// A stream whose outputs are scratch, for results that stay inside the library.
[[nodiscard]] Stream with_scratch_outputs(std::string_view op, void* stream);

/// A stream of the library's own. While it lives, the pool keeps memory for its batches.
class OwnStream {
 public:
  OwnStream(std::string_view op, Device device);
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream();

  [[nodiscard]] void* handle() const { return handle_; }

 private:
  Device device_;
  void* handle_ = nullptr;
};

/// The first element of a dense array on a GPU, for a kernel.
template <typename T = std::int64_t>
[[nodiscard]] T* first(const ArrayView& array) {
  return reinterpret_cast<T*>(array.data);
}

}  // namespace hopstore::gpu
