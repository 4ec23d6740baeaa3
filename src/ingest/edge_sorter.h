#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "hopstore/array.h"
#include "ingest/allowance.h"
#include "ingest/spill.h"
#include "memory/scratch.h"

namespace hopstore::ingest {

struct SortOptions {
  std::int64_t memory = 0;  ///< Bytes for buffers, which hold at least a few edges.
  bool has_times = false;
  std::int64_t payload_bytes = 0;  ///< What else travels with each edge.
  /// Adds each edge's reverse, but for loops. Without times only the first edge of each pair is
  /// kept, and a node's edges are sorted by source.
  bool undirected = false;
};

struct Edges {
  std::span<const std::uint32_t> sources;
  std::span<const std::uint32_t> destinations;
  std::span<const std::int64_t> times = {};
  std::span<const std::uint8_t> payload = {};
};

/// A stretch of the sorted edges. A node's edges may go on in the next.
struct SortedEdges {
  Array nodes;    ///< uint32: the destinations that have edges here.
  Array degrees;  ///< uint32: how many each has.
  Array sources;  ///< uint32.
  Array ids;      ///< Positions among the added edges: uint32 if all fit, else int64.
  Array times;    ///< int64, or empty.
  Array payload;  ///< uint8 [edges, payload_bytes].
};

struct EdgeCounts {
  std::int64_t added = 0;
  std::int64_t loops = 0;
  std::int64_t repeats = 0;  ///< Added edges whose pair came before. Known after `drain`.
};

/// Sorts any number of edges by destination and then time, stably, in bounded memory. It takes 16
/// bytes an edge of scratch on disk, plus time and payload. Not thread-safe.
class EdgeSorter {
 public:
  EdgeSorter(std::shared_ptr<Allowance> allowance, const SortOptions& options);

  void add(const Edges& edges);

  /// Gives back the buffers until the next call.
  void rest();

  /// Whether sorting would move nothing.
  [[nodiscard]] bool is_in_order() const { return is_in_order_; }

  [[nodiscard]] const EdgeCounts& counts() const { return counts_; }

  /// Hands over all edges in order, once. Each call's arrays are overwritten after it returns.
  void drain(const std::function<void(const SortedEdges&)>& take);

 private:
  class Drain;

  void flush();

  std::shared_ptr<Allowance> allowance_;
  SortOptions options_;
  std::int64_t words_;
  std::int64_t capacity_;  // Of a buffer, in records.
  std::optional<Spill> spill_;
  std::optional<Scratch<Word>> records_;  // Two buffers.
  std::int64_t held_ = 0;
  EdgeCounts counts_;
  bool is_in_order_;
  std::uint32_t largest_source_ = 0;
  std::pair<Word, Word> last_key_;
};

}  // namespace hopstore::ingest
