// Allocation, views, gather and scatter.
#include <algorithm>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/hosts.h"
#include "hopstore/wholegraph.h"
#include "memory/gpu_mosaic.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/sharding.h"
#include "table/transfer.h"
#include "wholegraph/checks.h"

namespace hopstore::wholegraph {
namespace {

constexpr AccessOptions kRules{.skip_negative = true, .wrap_integers = true};

bool is_named(const Memory& memory) {
  return memory.type >= MemoryType::kContinuous && memory.type <= MemoryType::kHierarchy &&
         (memory.location == Location::kDevice || memory.location == Location::kHost);
}

std::string describe_memory(const Memory& memory) {
  return "type " + std::to_string(static_cast<int>(memory.type)) + " and location " +
         std::to_string(static_cast<int>(memory.location));
}

/// Checks the arguments of a gather or scatter, and gives `rows` the table's dimensions.
ArrayView checked_rows(std::string_view op, const Table& table, const ArrayView& ids,
                       ArrayView rows) {
  const Shape& shape = table.shape();
  if (shape.size() == 1 && rows.ndim() == 2 && rows.shape[1] == 1) {
    rows.shape.pop_back();
    rows.strides.pop_back();
  }
  if (shape.size() > 2 || rows.shape.size() != shape.size() ||
      (shape.size() == 2 && rows.shape[1] != shape[1])) {
    throw std::invalid_argument(message(op, "Expected a 1-D or 2-D table and rows of its width, ",
                                        "got the shapes ", describe(shape), " and ",
                                        describe(rows.shape), "."));
  }
  require_ids<std::logic_error>(op, "indices", ids);
  if (is_float(table.dtype()) != is_float(rows.dtype)) {
    throw std::logic_error(message(op, "Expected floats on both sides or integers on both, got a ",
                                   "table of ", table.dtype(), " and rows of ", rows.dtype, "."));
  }
  if (rows.shape[0] != ids.shape[0]) {
    throw std::logic_error(
        message(op, "Expected one row per index (", ids.shape[0], "), got ", rows.shape[0], "."));
  }
  return rows;
}

/// The one conversion that the core rounds once and WholeGraph twice.
bool rounds_twice(DType from, DType to) {
  return from == DType::kFloat64 && to == DType::kFloat16;
}

Array as_float32(std::string_view op, const ArrayView& rows, const Stream& stream) {
  return copy_to(op, rows, rows.device, gpu::with_scratch_outputs(op, stream.handle),
                 DType::kFloat32);
}

/// A program may read such memory on one rank alone, which nothing could serve across hosts.
bool needs_one_host(const Memory& memory) {
  return memory.offers_chunks() && memory.comm.num_hosts() > 1;
}

/// Across hosts `read` is a collective step, which follows all ranks' writes on their streams.
template <typename Read>
void reading(std::string_view op, const Table& table, const Stream& stream, const Read& read) {
  const std::optional<Communicator> hosts = hosts_of(table);
  if (!hosts) return read();
  across_hosts(*hosts, op, [&](const Communicator& /*comm*/) {
    finish_work(op, table, stream);
    read();
  });
}

void gather_converted(std::string_view op, const Table& table, const ArrayView& ids,
                      const ArrayView& rows, const Stream& stream) {
  if (!rounds_twice(table.dtype(), rows.dtype)) return table.gather_into(ids, rows, stream, kRules);
  const Array singles = as_float32(op, rows, stream);  // The rows that are skipped come back.
  table.gather_into(ids, singles, stream, kRules);
  transfer(op, singles, rows, stream);
}

/// Negative ids are rare, so only calls that have one pay for zeros. This gives none for those.
std::optional<Array> gather_unless_negative(std::string_view op, const Table& table,
                                            const ArrayView& ids, DType dtype,
                                            const Stream& stream) {
  if (spans_hosts(table)) {  // There a failed try would fail the step.
    const Array checked =
        IdReader(op, "ids", on_host(op, ids, stream), true).read_all(table.num_rows());
    if (std::ranges::count(checked.values<const std::int64_t>(), -1) > 0) return std::nullopt;
    return table.gather(ids, dtype, stream);
  }
  try {
    return table.gather(ids, dtype, stream);
  } catch (const std::out_of_range&) {
    return std::nullopt;
  }
}

Array zero_rows(std::string_view op, const Shape& shape, DType dtype, Device device,
                const Stream& stream) {
  const std::int64_t zero = 0;
  const Array one =
      copy_to(op, {&zero, dtype, {1}}, device, gpu::with_scratch_outputs(op, stream.handle));
  ArrayView zeros(one.data, dtype, shape, device);
  std::ranges::fill(zeros.strides, 0);
  return copy_to(op, zeros, device, stream);
}

}  // namespace

void require_reachable(std::string_view op, const Memory& memory) {
  if (!needs_one_host(memory)) return;
  throw Unsupported(message(op, "Expected distributed or hierarchy memory, as the ranks are on ",
                            memory.comm.num_hosts(), " hosts, got ",
                            memory.type == MemoryType::kChunked ? "chunked" : "continuous",
                            " memory, which needs one."));
}

bool supports(const Memory& memory, Device gpu) {
  const bool shares_gpus =
      memory.location == Location::kDevice && gpu.is_gpu() && memory.comm.size() > 1;
  return is_named(memory) && !needs_one_host(memory) &&
         (!shares_gpus || gpu::Mosaic::is_possible("supports", gpu));
}

Table allocate(std::string_view op, const Memory& memory, Device gpu, const Shape& shape,
               DType dtype, const std::optional<Partition>& partition, const Stream& stream) {
  return made_together(memory.comm, op, [&] {
    if (!is_named(memory)) {
      throw Unsupported(message(op, "Expected a memory type of 1 to 4 and a location of 1 or 2, ",
                                "got ", describe_memory(memory), "."));
    }
    if (partition && std::ranges::count(*partition, 0) > 0) {
      throw std::domain_error(message(op, "Expected a partition that gives every rank a row, got ",
                                      describe(*partition), "."));
    }
    memory.comm.require_same(op, "memory", describe_memory(memory));
    require_reachable(op, memory);
    Placement where{gpu};
    if (gpu.is_gpu() && memory.location == Location::kHost) where = Placement::pinned();
    return zeros_on_ranks(op, memory.comm, shape, dtype, {where, partition}, stream);
  });
}

Table sub_table(std::string_view op, const Table& table, std::span<const std::int64_t> starts,
                std::span<const std::int64_t> ends) {
  const Shape& shape = table.shape();
  bool sound = starts.size() == shape.size() && ends.size() == shape.size();
  Table view = table;
  for (int axis = 0; sound && axis < std::ssize(shape); ++axis) {
    const std::int64_t begin = starts[axis] == -1 ? 0 : starts[axis];
    const std::int64_t end = ends[axis] == -1 ? shape[axis] : ends[axis];
    sound = begin >= 0 && begin < end && end <= shape[axis];
    if (sound) view = view.slice(axis, begin, end);
  }
  if (sound) return view;
  throw std::invalid_argument(message(op, "Expected on each axis of ", describe(shape),
                                      " a range that is not empty, got the starts ",
                                      describe({starts.begin(), starts.end()}), " and the ends ",
                                      describe({ends.begin(), ends.end()}), "."));
}

void gather(std::string_view op, const Table& table, const ArrayView& ids, const ArrayView& out,
            const Stream& stream) {
  reading(op, table, stream,
          [&] { gather_converted(op, table, ids, checked_rows(op, table, ids, out), stream); });
}

Array gather_rows(std::string_view op, const Table& table, const ArrayView& ids, DType dtype,
                  const Stream& stream) {
  std::optional<Array> out;
  reading(op, table, stream, [&] {
    require_vector(op, "indices", ids.shape);
    const Shape shape = shape_of_rows(table, ids.shape[0]);
    static_cast<void>(checked_rows(op, table, ids, {nullptr, dtype, shape}));
    if (!rounds_twice(table.dtype(), dtype))
      out = gather_unless_negative(op, table, ids, dtype, stream);
    if (out) return;
    gather_converted(op, table, ids, out.emplace(zero_rows(op, shape, dtype, ids.device, stream)),
                     stream);
  });
  return std::move(out).value();  // NOLINT(*-unchecked-optional-access): both ways set it.
}

void scatter(std::string_view op, const Memory& memory, const Table& table, const ArrayView& ids,
             const ArrayView& rows, const Stream& stream) {
  const bool collective = memory.scatters_together();
  const auto write = [&] {
    Array source(checked_rows(op, table, ids, rows), nullptr);
    if (rounds_twice(rows.dtype, table.dtype())) source = as_float32(op, source, stream);
    if (collective && !spans_hosts(table)) {
      // Upstream the owner serves each call in turn, so a scatter overtakes no earlier gather.
      finish_work(op, table, stream);
      memory.comm.barrier(op);
    }
    table.scatter(ids, source, stream, kRules);
  };
  collective ? memory.comm.together(op, write) : write();
}

}  // namespace hopstore::wholegraph
