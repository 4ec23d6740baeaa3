#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "hopstore/wholegraph_embedding.h"

namespace hopstore::wholegraph {

/// A cache policy as one of the core's tiers: a host's copies of other hosts' rows, or a GPU's
/// copies of pinned ones. It watches gathers until it has seen as many ids as it has room for, and
/// then keeps the most frequent. A scatter to the table empties it. Thread-safe.
class EmbeddingCache {
 public:
  /// Null if no tier would be nearer than the table is.
  [[nodiscard]] static std::unique_ptr<EmbeddingCache> make(const Table& table,
                                                            const CachePolicy& policy);

  EmbeddingCache(Table table, std::int64_t room) : table_(std::move(table)), room_(room) {}

  /// Collective across hosts. `rows` are a gather's, on any device.
  void watch(std::string_view op, const ArrayView& rows, const Stream& stream);

  /// The table with its copies, if there are any. Across hosts it may be written too.
  [[nodiscard]] Table front();

  /// Collective, after all ranks have written through `front`. The table may have a cache too.
  void note_written(std::string_view op, const Stream& stream);

  void drop();

  [[nodiscard]] std::int64_t size();

 private:
  void drop_if_stale();

  Table table_;
  std::int64_t room_;
  std::mutex mutex_;
  std::vector<std::int64_t> seen_;
  std::optional<Table> front_;
  std::uint64_t version_ = 0;  // Of the table, which the copies are of.
};

}  // namespace hopstore::wholegraph
