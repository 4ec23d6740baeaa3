#pragma once

#include <cstdint>
#include <optional>
#include <string>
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
  std::optional<Communicator> hosts = std::nullopt;  ///< If any graph is across hosts.
  std::string exchanges = {};                        ///< See `SamplerInternals::exchanges_of`.
};

}  // namespace hopstore
