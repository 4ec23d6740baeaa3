#include "sample/asking.h"

#include <algorithm>
#include <string>

#include "comm/hosts.h"
#include "core/parallel.h"
#include "graph/spread.h"
#include "hopstore/buffer_pool.h"
#include "sample/question.h"
#include "table/internal.h"
#include "table/transfer.h"

namespace hopstore {

/// A `Question` about the nodes of all runs.
struct Answers::Topic {
  std::string call;  ///< With all that ranks must agree on, but for the graph.
  Question question;
  const std::int64_t* trees = nullptr;
  const std::int64_t* tree_times = nullptr;
};

Answers Answers::picks(const Graph& graph, const HopStep& step, const cpu::Frontier& frontier) {
  const Holes holes = step.type.holes;
  return {graph,
          {"sample of " + std::to_string(step.num_hops) +
               (step.rule.weighted ? " hops by weight" : " hops"),
           {.kind = Question::Kind::kPick,
            .rule = step.rule,
            .nodes = frontier.nodes,
            .holes = {holes.positions, holes.positions + holes.size}},
           frontier.trees,
           frontier.tree_times}};
}

Answers Answers::induced(const Graph& graph, const InduceInput& in) {
  return {graph,
          {"sample of induced edges",
           {.kind = Question::Kind::kInduce,
            .nodes = in.targets.values<const std::int64_t>(),
            .holes = {in.holes.positions, in.holes.positions + in.holes.size},
            .sources = in.sources.values<const std::int64_t>()}}};
}

Answers Answers::lists(const Graph& graph, std::span<const std::int64_t> nodes) {
  return {graph, {"sample of whole lists", {.kind = Question::Kind::kList, .nodes = nodes}}};
}

Answers::Answers(const Graph& graph, const Topic& topic) {
  constexpr std::string_view kOp = "sample";
  const Spread& spread = *TableInternals::spread(graph.indptr());
  const std::vector<std::int64_t>& edge_bounds = TableInternals::spread(graph.indices())->bounds;
  const Question& whole = topic.question;
  const Routing routing(kOp, whole.nodes, spread.bounds);
  const Array keys = routing.arranged([](std::int64_t i) { return i; });
  const Array limits = routing.arranged([&](std::int64_t i) {
    return topic.tree_times != nullptr ? topic.tree_times[topic.trees[i]] : 0;
  });
  const auto question_for = [&](std::size_t run) {
    const auto part = [&](const Array& all) {
      return routing.part(all, run).values<const std::int64_t>();
    };
    Question question = whole;
    question.nodes = part(routing.sorted());
    if (whole.kind == Question::Kind::kPick) question.keys = part(keys);
    if (topic.tree_times != nullptr) question.limits = part(limits);
    question.holes = {std::ranges::lower_bound(whole.holes, edge_bounds[run]),
                      std::ranges::lower_bound(whole.holes, edge_bounds[run + 1])};
    return question;
  };

  answers_.resize(spread.runs.size());
  across_hosts(spread.comm, kOp, [&](const Communicator& comm) {
    std::vector<Array> parts(comm.size());
    for (std::size_t run = 0; run < spread.runs.size(); ++run) {
      if (!spread.runs[run].is_here && routing.count(run) > 0)
        parts[spread.server_of(run)] = question_for(run).packed();
    }
    parts = HostsInternals::trade(comm, topic.call + " in " + name_across_hosts(graph), parts);
    const RunView own(graph, spread.own_run());
    for (int rank = 0; rank < comm.size(); ++rank) {
      const Array words = values_from(kOp, rank, parts[rank], DType::kInt64);
      parts[rank] = {};
      if (words.size() == 0) continue;
      const Question question = Question::unpacked(words, rank, own);
      parts[rank] =
          copy_to(kOp, question.answer(own), Device::cpu(), {}, question.wire_dtype(own.view));
    }
    for (std::size_t run = 0; run < spread.runs.size(); ++run) {
      if (spread.runs[run].is_here) answers_[run] = question_for(run).answer(RunView(graph, run));
    }
    parts = HostsInternals::trade(comm, kOp, parts);
    for (std::size_t run = 0; run < spread.runs.size(); ++run) {
      if (spread.runs[run].is_here) continue;
      const int rank = spread.server_of(run);
      answers_[run] = question_for(run).checked_answer(parts[rank], rank, own.view);
    }
  });

  found_.resize(whole.nodes.size());
  offsets_.resize(whole.nodes.size() + 1);
  for (std::size_t run = 0; run < spread.runs.size(); ++run) {
    const auto answer = answers_[run].values<const std::int64_t>();
    const std::int64_t nodes = routing.count(run);
    Found next{answer.data() + nodes, answer.data() + nodes + ((std::ssize(answer) - nodes) / 2)};
    for (std::int64_t j = 0;
         const std::int64_t i : routing.part(keys, run).values<std::int64_t>()) {
      const std::int64_t count = offsets_[i + 1] = answer[j++];
      found_[i] = next;
      next = {next.sources + count, next.ids + count};
    }
  }
  for (std::size_t i = 1; i < offsets_.size(); ++i) offsets_[i] += offsets_[i - 1];
}

void Answers::write(const cpu::HopOutput& out, std::int64_t first) const {
  parallel_blocks(std::ssize(found_), 1 << 12, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto [sources, ids] = found_[i];
      for (std::int64_t at = offsets_[i], j = 0, stop = offsets_[i + 1]; at < stop; ++at, ++j) {
        out.src[at] = sources[j];
        out.dst[at] = first + i;
        out.edge_ids[at] = ids[j];
      }
    }
  });
}

}  // namespace hopstore
