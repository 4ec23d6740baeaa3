// What tables hold before their first step.
#include <cmath>
#include <stdexcept>

#include "comm/internal.h"
#include "core/device.h"
#include "core/parallel.h"
#include "core/random.h"
#include "embedding/checks.h"
#include "hopstore/buffer_pool.h"
#include "table/internal.h"
#include "table/sharding.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kEmbedding = "Embedding";

/// Integers, and one rounding, so that every machine gets the same bits.
void draw_row(const RandomValues& values, std::int64_t row, std::span<float> out) {
  const RandomStream stream = RandomStream(values.seed).child(row);
  const bool is_bell = values.distribution == Distribution::kBell;
  const float unit = values.scale * (is_bell ? std::sqrt(3.0F) * 0x1p-16F : 0x1p-24F);
  for (std::int64_t column = 0; column < std::ssize(out); ++column) {
    const std::uint64_t word = stream.word(column);
    const std::uint64_t pairs = (word & 0xFFFF0000FFFF) + ((word >> 16) & 0xFFFF0000FFFF);
    const int bell = static_cast<int>((pairs & 0xFFFFFFFF) + (pairs >> 32)) - (2 * 0xFFFF);
    const int flat = static_cast<int>((word >> 39) | 1) - (1 << 24);
    out[column] = unit * static_cast<float>(is_bell ? bell : flat);
  }
}

/// Sets this rank's rows, a stage at a time, to what `write(row, values)` gives.
template <typename Write>
void fill_own_rows(const Table& table, const Stream& stream, const Write& write) {
  const Array own = table.local();
  const std::int64_t dim = own.shape[1];
  const std::int64_t step = own.device.is_gpu() ? rows_per_stage(own) : ceil_div(1 << 20, dim);
  const Array stage = allocate(kEmbedding, {std::min(step, own.shape[0]), dim}, DType::kFloat32);
  const auto staged = stage.values<float>();
  for (std::int64_t first = 0; first < own.shape[0]; first += step) {
    const std::int64_t count = std::min(step, own.shape[0] - first);
    parallel_blocks(count, ceil_div(1 << 14, dim), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        write(table.owners().begin() + first + i, staged.subspan(i * dim, dim));
    });
    transfer(kEmbedding, stage.rows(0, count), own.rows(first, first + count), stream);
  }
  note_own_writes(kEmbedding, table, stream);
}

}  // namespace

void require_learnable(std::string_view op, const Communicator& comm, const Table& table) {
  if (!is_float(table.dtype()) || size_of(table.dtype()) > 4) {
    throw TypeError(message(op, "Expected float32, float16 or bfloat16, got ", table.dtype(), "."));
  }
  const auto& [region, rows] = table.parts()[0];
  const bool is_plain = (table.is_flat() || spans_hosts(table)) && !TableInternals::disk(table);
  if (rows.ndim() != 2 || rows.shape[1] == 0 || !is_plain || !region->writable() ||
      (rows.shape[1] > 1 && rows.strides[1] != size_of(rows.dtype))) {
    throw std::invalid_argument(
        message(op, "Expected a writable 2-D table with dense rows of 1 or more values, neither ",
                "tiered nor on disk, got the shape ", describe(table.shape()), " and the strides ",
                describe(rows.strides), region->writable() ? "." : ", read-only."));
  }
  require_aligned(op, rows);
  const Owners& owners = table.owners();
  if (owners.ranks() != comm.size() || owners.rank != comm.rank() ||
      spans_hosts(table) != (comm.num_hosts() > 1)) {
    throw std::invalid_argument(message(op, "Expected a table of this communicator's ", comm.size(),
                                        " ranks, got one of ", owners.ranks(), " others."));
  }
}

void fill_random(const Communicator& comm, const Table& table, const RandomValues& values,
                 const Stream& stream) {
  comm.together(kEmbedding, [&] {
    require_learnable(kEmbedding, comm, table);
    if (!(values.scale >= 0) || std::isinf(values.scale)) {
      throw std::invalid_argument(
          message(kEmbedding, "Expected a finite scale of 0 or more, got ", values.scale, "."));
    }
    finish_work(kEmbedding, table, stream);
    comm.require_same(kEmbedding, "seed and scale",
                      std::to_string(values.seed) + " and " + std::to_string(values.scale));
    fill_own_rows(table, stream,
                  [&](std::int64_t row, std::span<float> out) { draw_row(values, row, out); });
  });
}

void OptimizerOptions::check(std::string_view op) const {
  const auto require = [&](const char* name, float value, float limit) {
    if (value >= 0 && value < limit) return;
    throw std::invalid_argument(
        message(op, "Expected ", name, " in [0, ", limit, "), got ", value, "."));
  };
  require("weight_decay", weight_decay, INFINITY);
  require("epsilon", epsilon, INFINITY);
  require("alpha", alpha, 1);
  require("beta1", beta1, 1);
  require("beta2", beta2, 1);
}

std::vector<StateLayout> state_layouts(Optimizer kind, std::int64_t dim) {
  if (kind == Optimizer::kAdagrad) return {{"state_sum", dim, 0}};
  if (kind == Optimizer::kRmsProp) return {{"v", dim, 0}};
  if (kind == Optimizer::kAdam) return {{"m", dim, 0}, {"v", dim, 0}, {"beta12t", 2, 1}};
  return {};
}

Trainable make_trainable(const Communicator& comm, Table weights, const OptimizerOptions& options,
                         std::vector<Table> state, const Stream& stream) {
  comm.together(kEmbedding, [&] {
    require_learnable(kEmbedding, comm, weights);
    options.check(kEmbedding);
    std::ostringstream spelled;
    spelled << static_cast<int>(options.kind) << ' ' << options.decoupled;
    for (const float value :
         {options.weight_decay, options.epsilon, options.alpha, options.beta1, options.beta2})
      spelled << ' ' << value;
    comm.require_same(kEmbedding, "optimizer and parameters", spelled.str());

    const std::vector<StateLayout> layouts = state_layouts(options.kind, weights.shape()[1]);
    const std::vector<std::int64_t>& offsets = weights.owners().offsets;
    Partition partition(comm.size());
    for (int rank = 0; rank < comm.size(); ++rank)
      partition[rank] = offsets[rank + 1] - offsets[rank];
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      const bool is_new = i == state.size();
      if (is_new) {
        state.push_back(zeros_on_ranks(kEmbedding, comm, {weights.num_rows(), layouts[i].width},
                                       DType::kFloat32, {weights.placement(), partition}, stream));
      }
      require_learnable(kEmbedding, comm, state[i]);
      if (is_new && layouts[i].start == 0) continue;
      fill_own_rows(state[i], stream, [&](std::int64_t /*row*/, std::span<float> out) {
        std::ranges::fill(out, layouts[i].start);
      });
    }
  });
  return {std::move(weights), options, std::move(state)};
}

}  // namespace hopstore
