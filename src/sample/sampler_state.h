#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hopstore/sampler.h"
#include "sample/links.h"

namespace hopstore {

struct SamplerState {
  std::vector<std::int64_t> num_nodes;
  std::vector<EdgeType> edge_types;
  SamplerOptions options;  ///< Without `links`, whose arrays were the caller's.
  Placement placement = {};
  std::optional<LinkSeeder> links = std::nullopt;
};

}  // namespace hopstore
