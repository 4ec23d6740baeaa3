#include "memory/shared_gpu.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"
#include "memory/gpu_mosaic.h"
#include "memory/gpu_runtime.h"

namespace hopstore {

std::shared_ptr<Region> create_shared_gpu(std::string_view op, std::int64_t bytes, Device device) {
  const auto memory = std::make_shared<SharedGpuMemory>();
  memory->bytes = dense_bytes(op, {bytes}, DType::kUInt8);
  const std::int64_t size =
      round_up(std::max<std::int64_t>(bytes, 1), gpu::Mosaic::granule(op, device));
  const auto mosaic = std::make_shared<gpu::Mosaic>(op, device, size);
  memory->tiles.push_back(mosaic->create(0, size));
  memory->tile_bytes.push_back(size);
  memory->counter = Region::create_shared(op, 0);
  return Region::adopt_gpu(mosaic, mosaic->data(), device, memory);
}

std::shared_ptr<Region> map_shared_gpu(std::string_view op,
                                       const std::shared_ptr<SharedGpuMemory>& memory,
                                       Device reader) {
  const std::vector<std::int64_t>& sizes = memory->tile_bytes;
  const auto mosaic = std::make_shared<gpu::Mosaic>(
      op, reader, std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}));
  try {
    std::int64_t offset = 0;
    for (std::size_t tile = 0; tile < sizes.size(); offset += sizes[tile++]) {
      mosaic->attach(offset, sizes[tile], memory->tiles[tile].get());
    }
  } catch (const Unsupported&) {
    throw std::invalid_argument(
        message(op, "Expected ", name_of(reader), " to have peer access to the GPU that holds the ",
                "rows, got none. Make both visible to this process, or keep the rows pinned."));
  }
  return Region::adopt_gpu(mosaic, mosaic->data(), reader, memory);
}

void require_peers(std::string_view op, const std::vector<Device>& gpus) {
  if (gpus.empty()) throw std::invalid_argument(message(op, "Expected a GPU, got an empty list."));
  for (const Device device : gpus) {
    if (!device.is_gpu()) {
      throw std::invalid_argument(message(op, "Expected a GPU, got ", name_of(device), "."));
    }
    if (std::ranges::count(gpus, device) > 1) {
      throw std::invalid_argument(
          message(op, "Expected each GPU once, got ", name_of(device), " twice."));
    }
    gpu::require(op, device);
  }
  for (const Device reader : gpus) {
    for (const Device holder : gpus) {
      if (gpu::Mosaic::reaches(op, reader, holder)) continue;
      throw std::invalid_argument(message(
          op, "Expected GPUs with peer access, got ", name_of(reader), ", which cannot read ",
          name_of(holder), ". Group only GPUs that `nvidia-smi topo -p2p r` shows as linked."));
    }
  }
}

}  // namespace hopstore
