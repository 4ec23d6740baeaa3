#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "core/descriptor.h"
#include "hopstore/device.h"

namespace hopstore::gpu {

/// One flat range of a GPU's addresses, whose tiles belong to several processes and their GPUs.
///
/// It uses CUDA's virtual memory management. Unlike a `cudaIpcMemHandle_t`, a tile travels as a
/// descriptor and lives until its last user lets go, so a rank may drop its table, or die, while
/// others read. Offsets and sizes are multiples of `granule`. `op` must outlive the tiling.
class Mosaic {
 public:
  /// @throws Unsupported if the GPU or its driver cannot share memory in this way.
  [[nodiscard]] static std::int64_t granule(std::string_view op, Device device);

  /// Whether `device` can do that, and read the memory of every other visible GPU.
  [[nodiscard]] static bool is_possible(std::string_view op, Device device);

  /// Whether the kernels of `reader` can be given the memory of `holder`.
  [[nodiscard]] static bool reaches(std::string_view op, Device reader, Device holder);

  /// Reserves the addresses.
  Mosaic(std::string_view op, Device device, std::int64_t bytes);
  Mosaic(const Mosaic&) = delete;
  Mosaic& operator=(const Mosaic&) = delete;

  /// No work may still use it.
  ~Mosaic();

  /// Lays a new tile, of this GPU's memory and not initialised. Returns what others `attach`.
  /// @throws OutOfMemory with the bytes wanted and free.
  [[nodiscard]] Descriptor create(std::int64_t offset, std::int64_t bytes);

  /// @throws Unsupported if this GPU cannot read the one that holds the tile.
  void attach(std::int64_t offset, std::int64_t bytes, int fd);

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  void lay(std::int64_t offset, std::int64_t bytes, unsigned long long handle);

  std::string_view op_;
  Device device_;
  std::int64_t size_;
  std::byte* data_ = nullptr;
  std::vector<std::pair<std::int64_t, std::int64_t>> tiles_;
};

}  // namespace hopstore::gpu
