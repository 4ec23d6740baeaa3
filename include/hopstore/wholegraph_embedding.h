// WholeGraph's embeddings, cache policies and optimizers, under the rules of hopstore/wholegraph.h.
// Its two interfaces allocate the tables, as tensors of their own.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "hopstore/embedding.h"
#include "hopstore/wholegraph.h"

namespace hopstore::wholegraph {

enum class Access : std::uint8_t { kNone, kReadOnly, kReadWrite };

struct CachePolicy {
  Memory memory;
  Access access = Access::kReadOnly;
  float ratio = 0.5;  ///< Of all rows, for the ranks of `memory` together.

  /// @throws std::domain_error unless the ratio is in [1/512, 1].
  void check(std::string_view op) const;
};

/// WholeGraph's names: weight_decay, epsilon, alpha, beta1, beta2 and adam_w.
/// @throws std::invalid_argument if the optimizer lacks it, or the value is out of its range.
void set_parameter(std::string_view op, OptimizerOptions& options, std::string_view name,
                   float value);

struct EmbeddingPlan {
  Memory memory;
  Shape shape;  ///< [ids, dim]
  std::optional<CachePolicy> cache = std::nullopt;
  std::optional<Partition> partition = std::nullopt;
  /// If positive, blocks of that many ids are dealt to the ranks in turn.
  std::int64_t round_robin = 0;

  /// Collective. Returns the plan that counts: a cache cancels the partition, and a partition
  /// cancels round robin.
  [[nodiscard]] EmbeddingPlan settled(std::string_view op) const;

  /// The rows of its tables. With round robin, some may stand for no id.
  [[nodiscard]] std::int64_t stored_rows() const;

  /// In values, so that a row takes a multiple of 16 bytes.
  [[nodiscard]] std::int64_t row_stride(DType dtype) const;

  /// An int64 copy of `ids` on the host, as rows of its tables. A negative one becomes -1.
  [[nodiscard]] Array rows_of(std::string_view op, const ArrayView& ids,
                              const Stream& stream = {}) const;
};

class EmbeddingCache;

/// Gathers are thread-safe, and collective only across hosts. All other calls are collective.
class Embedding {
 public:
  /// `plan` is settled, and `table` has its stored rows. Not collective.
  Embedding(EmbeddingPlan plan, Table table);
  Embedding(const Embedding&) = delete;
  Embedding& operator=(const Embedding&) = delete;
  ~Embedding();

  [[nodiscard]] const EmbeddingPlan& plan() const { return plan_; }

  /// As `wholegraph::gather` and `gather_rows`. With `adjust`, the cache learns from the ids.
  void gather(std::string_view op, const ArrayView& ids, const ArrayView& out, bool adjust,
              const Stream& stream = {}) const;
  [[nodiscard]] Array gather_rows(std::string_view op, const ArrayView& ids, DType dtype,
                                  bool adjust, const Stream& stream = {}) const;

  /// Not collective.
  /// @throws Unsupported if it has an optimizer.
  /// @throws std::invalid_argument if its dtype or its cache allows none.
  void require_trainable(std::string_view op) const;

  /// `state` is as for `make_trainable`. Each step reads `options` again, but for the kind.
  void set_optimizer(std::string_view op, std::shared_ptr<const OptimizerOptions> options,
                     std::vector<Table> state, const Stream& stream = {});

  /// `apply_gradients`, which passes over negative ids.
  void apply(std::string_view op, std::span<const Gradients> gradients, float lr,
             const Stream& stream = {});

  /// It is for writes that the cache cannot notice, as through a pointer. It is never written back.
  void drop_cache(std::string_view op, const Stream& stream = {});

  /// How many rows this rank reads from a cache. Not collective.
  [[nodiscard]] std::int64_t cached_rows() const;

 private:
  template <typename Read>
  void read(std::string_view op, const ArrayView& ids, bool adjust, const Stream& stream,
            const Read& from) const;

  EmbeddingPlan plan_;
  Table table_;
  std::unique_ptr<EmbeddingCache> cache_;
  std::shared_ptr<const OptimizerOptions> options_;
  std::vector<Table> state_;
};

}  // namespace hopstore::wholegraph
