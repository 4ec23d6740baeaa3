// Memory of GPUs that other GPUs and other processes can map.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "core/descriptor.h"
#include "hopstore/region.h"

namespace hopstore {

/// The tiles of a `gpu::Mosaic` as descriptors. They keep the memory, also while no process maps
/// it, and holding or passing them takes no call to CUDA.
struct SharedGpuMemory : std::enable_shared_from_this<SharedGpuMemory> {
  SharedGpuMemory() = default;
  SharedGpuMemory(const SharedGpuMemory&) = delete;
  SharedGpuMemory& operator=(const SharedGpuMemory&) = delete;

  std::vector<Descriptor> tiles;
  std::vector<std::int64_t> tile_bytes;
  std::int64_t bytes = 0;           ///< In use, from the start of the first tile.
  std::shared_ptr<Region> counter;  ///< Of writes.
};

/// A region on `device` that has a `gpu_memory()`. It is not zeroed, and takes whole granules.
/// @throws Unsupported if the GPU or its driver cannot share memory.
[[nodiscard]] std::shared_ptr<Region> create_shared_gpu(std::string_view op, std::int64_t bytes,
                                                        Device device);

/// The same memory at new addresses, for the kernels of `reader`.
/// @throws std::invalid_argument if `reader` cannot reach a GPU that holds a tile.
[[nodiscard]] std::shared_ptr<Region> map_shared_gpu(std::string_view op,
                                                     const std::shared_ptr<SharedGpuMemory>& memory,
                                                     Device reader);

/// @throws std::invalid_argument unless `gpus` are some GPUs, all different, each of which has peer
/// access to the others.
void require_peers(std::string_view op, const std::vector<Device>& gpus);

}  // namespace hopstore
