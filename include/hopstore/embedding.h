// Tables that learn: first values, and optimizers that touch only the rows that have a gradient.
//
// The tables are 2-D, flat or across hosts, and sharded over the communicator that is passed, which
// may have one rank. All functions that take one are collective, and what is wrong on one rank is
// thrown on all.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "hopstore/comm.h"
#include "hopstore/table.h"

namespace hopstore {

enum class Distribution : std::uint8_t {
  kUniform,  ///< Within (-scale, scale).
  kBell,     ///< A sum of four uniform numbers, whose standard deviation is `scale`.
};

struct RandomValues {
  Distribution distribution = Distribution::kBell;
  float scale = 1;
  std::uint64_t seed = 0;
};

/// Each value depends on `values`, its row and its column alone: not on the ranks or the device.
void fill_random(const Communicator& comm, const Table& table, const RandomValues& values,
                 const Stream& stream = {});

enum class Optimizer : std::uint8_t { kSgd, kAdagrad, kRmsProp, kAdam };

/// docs/embeddings.md has the formulas.
struct OptimizerOptions {
  Optimizer kind = Optimizer::kAdam;
  float weight_decay = 0;
  bool decoupled =
      false;  ///< Whether the decay shrinks the row, as in AdamW, or joins its gradient.
  float epsilon = 1e-8F;
  float alpha = 0.99F;  ///< RMSProp's.
  float beta1 = 0.9F;
  float beta2 = 0.999F;

  /// @throws std::invalid_argument for a value that is out of its range.
  void check(std::string_view op) const;
};

/// One of an optimizer's float32 tables, which have a row for each of the weights'.
struct StateLayout {
  const char* name;
  std::int64_t width;
  float start;
};

[[nodiscard]] std::vector<StateLayout> state_layouts(Optimizer kind, std::int64_t dim);

/// Weights of float32, float16 or bfloat16, and what their optimizer remembers.
struct Trainable {
  Table weights;
  OptimizerOptions options = {};
  std::vector<Table> state = {};  ///< As `state_layouts` says, with the weights' place and owners.
};

/// Gives `weights` a new state. `state` may be tables for it, which are overwritten.
[[nodiscard]] Trainable make_trainable(const Communicator& comm, Table weights,
                                       const OptimizerOptions& options,
                                       std::vector<Table> state = {}, const Stream& stream = {});

/// The gradients of one look-up, on the host or a GPU.
struct Gradients {
  ArrayView ids;
  ArrayView rows;  ///< [ids, dim] of any float dtype and strides.
};

/// Has each row's owner update it once, with the float32 sum of its gradients: each rank's in the
/// order given, and then the ranks' in theirs. Every backend gives the same bits. A rank may have
/// none. It is complete on return, and if it throws for an argument, no row has changed.
void apply_gradients(const Communicator& comm, const Trainable& trainable,
                     std::span<const Gradients> gradients, float lr, const Stream& stream = {},
                     const AccessOptions& options = {});

}  // namespace hopstore
