#pragma once

#include <cstdint>
#include <span>

#include "graph/spread.h"
#include "sample/types.h"

namespace hopstore {

/// What one rank asks about some nodes of one run. It borrows its lists.
///
/// The answer is one array: each node's number of edges, all their sources, and all their ids.
struct Question {
  using Values = std::span<const std::int64_t>;

  enum class Kind : std::uint8_t { kPick, kInduce, kList };

  Kind kind = Kind::kPick;
  PickRule rule = {{-1, false, RandomStream(0)}};
  Values nodes = {};
  Values keys = {};     ///< To pick: each node's position in its frontier.
  Values limits = {};   ///< To pick by time: each node's.
  Values holes = {};    ///< Those among the run's edges.
  Values sources = {};  ///< To induce: the sample's.

  [[nodiscard]] Array packed() const;

  /// It borrows from `words`.
  /// @throws CommError unless `run` can answer what `rank` has sent.
  [[nodiscard]] static Question unpacked(const Array& words, int rank, const RunView& run);

  /// As int64.
  [[nodiscard]] Array answer(const RunView& run) const;

  /// In which the answer travels.
  [[nodiscard]] DType wire_dtype(const GraphView& graph) const;

  /// The answer that `rank` has sent, as int64.
  /// @throws CommError unless its sizes and ids suit the question and the graph.
  [[nodiscard]] Array checked_answer(const Array& bytes, int rank, const GraphView& graph) const;
};

}  // namespace hopstore
