// A step of an optimizer. On several ranks, each sums its own gradients, and sends each owner one
// for each of its rows. The sums pass through the hosts' memory, wherever the rows are.
#include <algorithm>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "comm/hosts.h"
#include "core/device.h"
#include "core/message.h"
#include "embedding/checks.h"
#include "hopstore/error.h"
#include "kernels/cpu/update.h"
#include "kernels/cuda/update.h"
#include "table/gpu_ids.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/remote_access.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kStep = "Embedding.step";

void require_state(const Communicator& comm, const Trainable& trainable) {
  const auto& [weights, options, state] = trainable;
  require_learnable(kStep, comm, weights);
  options.check(kStep);
  const std::vector<StateLayout> layouts = state_layouts(options.kind, weights.shape()[1]);
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const Shape shape{weights.num_rows(), layouts[i].width};
    if (i >= state.size() || state[i].shape() != shape || state[i].dtype() != DType::kFloat32 ||
        state[i].placement() != weights.placement() ||
        state[i].owners().offsets != weights.owners().offsets) {
      throw std::invalid_argument(
          message(kStep, "Expected the state ", layouts[i].name, " as float32 ", describe(shape),
                  ", with the place and the owners of the weights, got none or another."));
    }
    require_learnable(kStep, comm, state[i]);
  }
}

update::Rule rule_of(const OptimizerOptions& options, float lr) {
  if (!(lr >= 0) || std::isinf(lr)) {
    throw std::invalid_argument(
        message(kStep, "Expected a finite learning rate of 0 or more, got ", lr, "."));
  }
  return {.kind = options.kind,
          .lr = lr,
          .shrink = options.decoupled ? lr * options.weight_decay : 0,
          .decay = options.decoupled ? 0 : options.weight_decay,
          .epsilon = options.epsilon,
          .beta1 = options.beta1,
          .beta2 = options.kind == Optimizer::kRmsProp ? options.alpha : options.beta2};
}

/// Gradients that are checked, and where one backend's kernels can read them.
class Pile {
 public:
  Pile(const Table& weights, Device device, const Stream& stream)
      : weights_(weights),
        device_(device),
        inside_(gpu::with_scratch_outputs(kStep, stream.handle)) {
    inside_.max_blocks = stream.max_blocks;
    if (device.is_gpu()) queue_.emplace(kStep, device, inside_);
  }

  void add(const Gradients& given, bool skip_negative = false) {
    const Shape shape = shape_of_rows(weights_, count_ids(kStep, "ids", given.ids));
    if (!is_float(given.rows.dtype)) {
      throw TypeError(message(kStep, "Expected gradients of floats, got ", given.rows.dtype, "."));
    }
    if (given.rows.shape != shape) {
      throw std::invalid_argument(message(kStep, "Expected a gradient for each id, shape ",
                                          describe(shape), ", got ", describe(given.rows.shape),
                                          "."));
    }
    if (shape[0] == 0) return;
    const Array ids = kept_.emplace_back(checked(given.ids, skip_negative));
    ArrayView rows = given.rows;
    if (rows.device != device_ || rows.dtype != DType::kFloat32 || rows.strides[1] != 4 ||
        address_bits(rows, 1) % 4 != 0 || overlaps(weights_, rows))
      rows = kept_.emplace_back(copy_to(kStep, rows, device_, inside_, DType::kFloat32));
    lookups_.push_back({gpu::first(ids), {rows.data, rows.strides[0]}, shape[0]});
  }

  /// On the host.
  [[nodiscard]] update::Sums sums() {
    const Shape& shape = weights_.shape();
    if (!queue_ || lookups_.empty()) return cpu::sum_gradients(kStep, lookups_, shape[0], shape[1]);
    const update::Sums sums = gpu::sum_gradients(*queue_, lookups_, shape[0], shape[1]);
    return {queue_->download(sums.ids), queue_->download(sums.rows)};
  }

  /// All ids must be of this rank's rows.
  void apply(const Trainable& trainable, const update::Rule& rule) {
    if (lookups_.empty()) return;
    const std::vector<Table>& state = trainable.state;
    const Owners& owners = weights_.owners();
    const bool is_adam = rule.kind == Optimizer::kAdam;
    const update::Target target{
        .weights = own_rows(weights_),
        .means = is_adam ? own_rows(state[0]) : FlatRows{},
        .squares = rule.kind != Optimizer::kSgd ? own_rows(state[is_adam ? 1 : 0]) : FlatRows{},
        .powers = is_adam ? own_rows(state[2]) : FlatRows{},
        .dtype = weights_.dtype(),
        .dim = weights_.shape()[1],
        .first = owners.begin(),
        .count = owners.end() - owners.begin()};
    if (!queue_) return cpu::update_rows(kStep, lookups_, target, rule);
    gpu::update_rows(*queue_, lookups_, target, rule);
    queue_->wait();
  }

 private:
  [[nodiscard]] Array checked(const ArrayView& ids, bool skip_negative) {
    const std::int64_t limit = weights_.num_rows();
    if (!queue_)
      return IdReader(kStep, "ids", on_host(kStep, ids, inside_), skip_negative).read_all(limit);
    GpuIds read(*queue_, "ids", ids, limit, skip_negative);
    read.require_valid();
    return read.array();
  }

  [[nodiscard]] FlatRows own_rows(const Table& table) const {
    if (queue_) table.parts()[0].region->expose_to_gpus(kStep);
    const Array own = table.local();
    return {own.data, own.strides[0]};
  }

  const Table& weights_;
  Device device_;
  Stream inside_;
  std::optional<gpu::Queue> queue_;
  std::vector<Array> kept_;
  std::vector<update::Lookup> lookups_;
};

/// Collective. What each rank has for this one's rows.
std::vector<update::Sums> sent_to_owners(const Communicator& comm, const Table& weights,
                                         const update::Sums& own) {
  const Owners& owners = weights.owners();
  const auto ids = own.ids.values<const std::int64_t>();
  const auto trade = [&](const Array& all) {
    std::vector<Array> parts;
    for (std::int64_t begin = 0; std::ssize(parts) < comm.size();) {
      const auto end =
          std::ranges::lower_bound(ids, owners.offsets[parts.size() + 1]) - ids.begin();
      parts.emplace_back(all.rows(std::exchange(begin, end), end), all.owner);
    }
    return HostsInternals::trade(comm, kStep, parts);
  };
  const std::vector<Array> sent_ids = trade(own.ids);
  const std::vector<Array> sent_rows = trade(own.rows);
  std::vector<update::Sums> all;
  for (int rank = 0; rank < comm.size(); ++rank) {
    const Array listed = values_from(kStep, rank, sent_ids[rank], DType::kInt64);
    require_sent_within(kStep, rank, listed.values<const std::int64_t>(), owners.begin(),
                        owners.end());
    const Shape shape = shape_of_rows(weights, listed.size());
    const Array rows =
        values_from(kStep, rank, sent_rows[rank], DType::kFloat32, shape[0] * shape[1]);
    all.push_back({listed, {{rows.data, rows.dtype, shape}, rows.owner}});
  }
  return all;
}

}  // namespace

void apply_gradients(const Communicator& comm, const Trainable& trainable,
                     std::span<const Gradients> gradients, float lr, const Stream& stream,
                     const AccessOptions& options) {
  const Table& weights = trainable.weights;
  across_hosts(comm, kStep, [&](const Communicator& /*comm*/) {
    require_state(comm, trainable);
    const update::Rule rule = rule_of(trainable.options, lr);
    Device given = weights.placement().device;
    for (const auto& [ids, rows] : gradients)
      given = device_of_call(kStep, {given, ids.device, rows.device});
    const Device device = weights.placement().gpu_can_read() ? given : Device::cpu();
    Pile own(weights, comm.size() == 1 ? device : given, stream);
    for (const Gradients& each : gradients) own.add(each, options.skip_negative);
    finish_work(kStep, weights, stream);  // No rank's look-up may still be reading.
    if (comm.size() == 1) return own.apply(trainable, rule);

    comm.require_same(kStep, "shape", describe(weights.shape()));
    const std::vector<update::Sums> sums = sent_to_owners(comm, weights, own.sums());
    Pile all(weights, weights.placement().device, stream);
    std::vector<std::span<const std::int64_t>> written;
    for (const auto& [ids, rows] : sums) {
      all.add({ids, rows});
      written.push_back(ids.values<const std::int64_t>());
    }
    comm.barrier(kStep);  // A rank that has failed says so here, before any row changes.
    all.apply(trainable, rule);
    update_copies(kStep, weights, written, stream);
    for (const Table& table : trainable.state) update_copies(kStep, table, written, stream);
  });
  note_write(weights);
  for (const Table& table : trainable.state) note_write(table);
}

}  // namespace hopstore
