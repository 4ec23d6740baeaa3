// As kernels/cpu/update.h, with all arrays in reach of the GPU.
#pragma once

#include "kernels/update.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// In scratch. It waits for their number.
[[nodiscard]] update::Sums sum_gradients(Queue& queue, std::span<const update::Lookup> lookups,
                                         std::int64_t limit, std::int64_t dim);

/// Queues the step.
void update_rows(Queue& queue, std::span<const update::Lookup> lookups,
                 const update::Target& target, const update::Rule& rule);

}  // namespace hopstore::gpu
