#pragma once

#include <string_view>

#include "kernels/update.h"

namespace hopstore::cpu {

/// Of ids below `limit`.
[[nodiscard]] update::Sums sum_gradients(std::string_view op,
                                         std::span<const update::Lookup> lookups,
                                         std::int64_t limit, std::int64_t dim);

/// Sums and updates in one pass.
void update_rows(std::string_view op, std::span<const update::Lookup> lookups,
                 const update::Target& target, const update::Rule& rule);

}  // namespace hopstore::cpu
