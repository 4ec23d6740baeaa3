#include "sample/node_pool.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

#include "core/message.h"
#include "graph/values.h"
#include "table/transfer.h"

namespace hopstore {

NodePool::NodePool(std::string_view op, std::string_view name, const LinkEnd& end,
                   std::int64_t num_nodes, const Stream& stream)
    : masses_(num_nodes) {
  if (!end.weights && !end.times) return;
  std::vector<double> weights;
  if (end.weights) {
    const std::string label = std::string(name) + "_weight";
    const Array checked = checked_weights({op, label, "node", num_nodes}, *end.weights, stream);
    weights.resize(num_nodes);
    transfer(op, checked, weights, {});
    if (std::ranges::none_of(weights, [](double weight) { return weight > 0; })) {
      throw std::invalid_argument(
          message(op, "Expected ", label, " to have a value above 0, got none."));
    }
  }
  const Array times =
      end.times ? checked_times({op, "the node times", "node", num_nodes}, *end.times, stream)
                : Array();
  const auto* time_of = reinterpret_cast<const std::int64_t*>(times.data);
  std::vector<std::pair<std::int64_t, std::int64_t>> order;
  for (std::int64_t node = 0; node < num_nodes; ++node) {
    if (!end.weights || weights[node] > 0) order.emplace_back(end.times ? time_of[node] : 0, node);
  }
  if (end.times) std::ranges::sort(order);

  ranks_.assign(num_nodes, num_nodes);
  for (const auto& [time, node] : order) {
    ranks_[node] = std::ssize(nodes_);
    nodes_.push_back(node);
    if (end.times) times_.push_back(time);
  }
  if (!end.weights) return;
  const double most = std::ranges::max(weights);  // Their own sum may overflow.
  std::vector<double> masses(nodes_.size());
  std::ranges::transform(nodes_, masses.begin(), [&](std::int64_t node) {
    return std::max(weights[node] / most, std::numeric_limits<double>::min());
  });
  masses_ = Masses(masses);
}

std::int64_t NodePool::count_until(const std::int64_t* time) const {
  if (time == nullptr || times_.empty()) return masses_.size();
  return std::ranges::upper_bound(times_, *time) - times_.begin();
}

}  // namespace hopstore
