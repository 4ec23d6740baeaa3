#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "hopstore/sampler.h"
#include "sample/negatives.h"
#include "sample/start.h"

namespace hopstore {

/// Turns a batch of links into seed nodes, as `LinkOptions` says. It works on the host.
class LinkSeeder {
 public:
  LinkSeeder(std::string_view op, const LinkOptions& options,
             std::span<const std::int64_t> num_nodes, std::span<const EdgeType> edge_types,
             const Stream& stream);

  [[nodiscard]] std::size_t src_type() const { return src_type_; }
  [[nodiscard]] std::size_t dst_type() const { return dst_type_; }

  /// Fills in `start`, which has an array of no seeds for each node type.
  void fill(Start& start, std::span<const std::int64_t> src, std::span<const std::int64_t> dst,
            const std::optional<Array>& times, bool disjoint, std::uint64_t seed) const;

 private:
  struct Hidden {
    std::size_t edge_type = 0;
    Graph graph;  // On the host.
    bool forward = false;
    bool reversed = false;
  };

  void find_holes(Start& start, std::span<const std::int64_t> src,
                  std::span<const std::int64_t> dst) const;

  std::size_t src_type_;
  std::size_t dst_type_;
  std::size_t num_edge_types_;
  bool is_binary_;
  double amount_;
  std::optional<NegativeSampler> negatives_;
  std::vector<Hidden> hidden_;
};

}  // namespace hopstore
