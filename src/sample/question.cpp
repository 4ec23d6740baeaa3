#include "sample/question.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "comm/hosts.h"
#include "core/message.h"
#include "graph/build.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "kernels/cpu/hop.h"
#include "kernels/cpu/subgraph.h"
#include "sample/cpu_sampler.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kAsked = "sample";

constexpr std::array kLists{&Question::nodes, &Question::keys, &Question::limits, &Question::holes,
                            &Question::sources};

/// The words before the lists.
struct Heading {
  std::int64_t kind;
  std::int64_t fanout;
  std::uint64_t stream;
  std::int64_t replace;
  std::int64_t only_latest;
  std::int64_t weighted;
  std::array<std::int64_t, kLists.size()> sizes;
};

constexpr std::int64_t kHeadingWords = sizeof(Heading) / sizeof(std::int64_t);

void require_sent(int rank, bool holds, std::string_view what) {
  if (holds) return;
  throw CommError(message(kAsked, "Expected rank ", rank, " to send ", what, ", got other bytes."));
}

struct Room {
  Array all;
  std::int64_t* counts = nullptr;
  std::int64_t* sources = nullptr;
  std::int64_t* ids = nullptr;
};

Room room_for_answer(std::int64_t nodes, std::int64_t edges) {
  require_room_for_hop(edges);
  Array all = allocate(kAsked, {nodes + (2 * edges)}, DType::kInt64);
  std::int64_t* counts = all.values<std::int64_t>().data();
  return {std::move(all), counts, counts + nodes, counts + nodes + edges};
}

Array answer_by_hop(const Question& question, GraphView graph) {
  if (question.kind == Question::Kind::kList) graph.edge_ids = {};
  std::vector<std::int64_t> trees(question.limits.size());
  std::iota(trees.begin(), trees.end(), 0);
  const cpu::Frontier frontier{.nodes = question.nodes,
                               .trees = trees.data(),
                               .tree_times = trees.empty() ? nullptr : question.limits.data(),
                               .keys = question.keys.empty() ? nullptr : question.keys.data()};
  const Holes holes{question.holes.data(), std::ssize(question.holes)};
  return std::visit(
      [&](const auto& picker) {
        const cpu::Hop hop(graph, picker, frontier);
        const Room room = room_for_answer(std::ssize(question.nodes), hop.num_edges());
        const Array unused = allocate(kAsked, {hop.num_edges()}, DType::kInt64);
        hop.find(room.counts, {room.sources, unused.values<std::int64_t>().data(), room.ids});
        return room.all;
      },
      question.rule.picker(graph, holes));
}

Array answer_by_inducing(const Question& question, const GraphView& graph) {
  const std::int64_t nodes = std::ssize(question.nodes);
  if (nodes == 0) return room_for_answer(0, 0).all;
  const SampledEdges edges =
      cpu::Subgraphs::induce({graph,
                              {question.holes.data(), std::ssize(question.holes)},
                              question.sources,
                              question.nodes});
  const subgraph::Columns found(edges);
  const Room room = room_for_answer(nodes, found.size);
  std::fill_n(room.counts, nodes, 0);
  for (std::int64_t i = 0; i < found.size; ++i) ++room.counts[found.dst[i]];
  std::copy_n(found.src, found.size, room.sources);
  std::copy_n(found.ids, found.size, room.ids);
  return room.all;
}

}  // namespace

Array Question::packed() const {
  const UniformPicker& uniform = rule.uniform;
  Heading heading{static_cast<int>(kind),
                  uniform.fanout,
                  std::bit_cast<std::uint64_t>(uniform.stream),
                  uniform.replace ? 1 : 0,
                  uniform.only_latest ? 1 : 0,
                  rule.weighted ? 1 : 0,
                  {}};
  std::ranges::transform(kLists, heading.sizes.begin(),
                         [&](auto list) { return std::ssize(this->*list); });
  Array words =
      allocate(kAsked, {std::reduce(heading.sizes.begin(), heading.sizes.end(), kHeadingWords)},
               DType::kInt64);
  store(words.data, heading);
  auto next = words.values<std::int64_t>().begin() + kHeadingWords;
  for (const auto list : kLists) next = std::ranges::copy(this->*list, next).out;
  return words;
}

Question Question::unpacked(const Array& words, int rank, const RunView& run) {
  require_sent(rank, words.size() >= kHeadingWords, "a question");
  const auto heading = load<Heading>(words.data);
  require_sent(rank, in_range(heading.kind, static_cast<int>(Kind::kList) + 1),
               "a kind of question");
  Question question{static_cast<Kind>(heading.kind),
                    {{heading.fanout, heading.replace != 0,
                      std::bit_cast<RandomStream>(heading.stream), heading.only_latest != 0},
                     heading.weighted != 0}};
  Values rest = words.values<const std::int64_t>().subspan(kHeadingWords);
  for (std::size_t i = 0; i < kLists.size(); ++i) {
    require_sent(rank, in_range(heading.sizes[i], std::ssize(rest) + 1), "the lists that it names");
    question.*kLists[i] = rest.first(heading.sizes[i]);
    rest = rest.subspan(heading.sizes[i]);
  }
  const auto is_one_each = [&](Values list) {
    return list.empty() || list.size() == question.nodes.size();
  };
  require_sent(rank, rest.empty() && is_one_each(question.keys) && is_one_each(question.limits),
               "a key and a time for each node");
  require_sent(rank, question.limits.empty() || run.view.times != nullptr,
               "no times for a graph without any");
  require_sent(
      rank,
      std::ranges::adjacent_find(question.holes, std::greater_equal()) == question.holes.end(),
      "hidden edges in order");
  require_sent_within(kAsked, rank, question.nodes, run.first_node, run.end_node);
  require_sent_within(kAsked, rank, question.holes, run.first_edge, run.end_edge);
  require_sent_within(kAsked, rank, question.sources, 0, run.view.num_sources);
  return question;
}

Array Question::answer(const RunView& run) const {
  return kind == Kind::kInduce ? answer_by_inducing(*this, run.view)
                               : answer_by_hop(*this, run.view);
}

DType Question::wire_dtype(const GraphView& graph) const {
  const std::int64_t largest =
      std::max({graph.num_sources, graph.indices.num_rows, std::ssize(sources),
                std::min(rule.uniform.fanout, kTooMany)});
  return id_dtype(largest + 1);
}

Array Question::checked_answer(const Array& bytes, int rank, const GraphView& graph) const {
  Array all = copy_to(kAsked, values_from(kAsked, rank, bytes, wire_dtype(graph)), Device::cpu(),
                      {}, DType::kInt64);
  const Values values = all.values<const std::int64_t>();
  require_sent(rank, values.size() >= nodes.size(), "a count for each node");
  const Values counts = values.first(nodes.size());
  const std::int64_t edges = (std::ssize(values) - std::ssize(nodes)) / 2;
  require_sent_within(kAsked, rank, counts, 0, edges + 1);
  const __int128_t total = std::reduce(counts.begin(), counts.end(), __int128_t{0});
  require_sent(rank, std::ssize(nodes) + (2 * total) == std::ssize(values),
               "the edges that it counts");
  require_sent_within(kAsked, rank, values.subspan(nodes.size(), edges), 0,
                      kind == Kind::kInduce ? std::ssize(sources) : graph.num_sources);
  require_sent_within(kAsked, rank, values.last(edges), 0, graph.indices.num_rows);
  return all;
}

}  // namespace hopstore
