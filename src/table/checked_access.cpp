// Hands gathers and scatters whose arguments are sound to the kernels of a backend.
#include "core/device.h"
#include "kernels/cpu/move_rows.h"
#include "kernels/cuda/ids.h"
#include "kernels/cuda/move_rows.h"
#include "table/internal.h"
#include "table/on_disk.h"
#include "table/remote_access.h"

namespace hopstore {
namespace {

gpu::Rows rows_of(const gpu::Queue& queue, const Table& table, const ArrayView& ids) {
  gpu::Rows rows{.layout = table.parts()[0].rows,
                 .finder = RowFinder(TableInternals::gpu_view(queue.op(), table)),
                 .over_bus = !is_wholly_on_gpu(table),
                 .ids = gpu::first(ids)};
  for (const Table::Part& part : table.parts()) rows.address_bits |= address_bits(part.rows, 1);
  return rows;
}

}  // namespace

void finish_work(std::string_view op, const Table& table, const Stream& stream) {
  const Placement where = table.placement();
  if (!where.gpu_can_read()) return;
  gpu::Queue(op, where.is_pinned ? current_gpu(op) : where.device, stream).wait();
}

void gather_checked(const Table& table, std::span<const std::int64_t> ids, const ArrayView& out) {
  if (spans_hosts(table)) return gather_remote("gather", table, ids, out, {});
  if (const auto disk = TableInternals::disk(table)) {
    return disk->rows.gather(table.parts()[0].rows, ids, out);
  }
  cpu::gather(table.view(), table.parts()[0].rows, ids, out);
  note_reads(table, std::ssize(ids));
}

void note_reads(const Table& table, std::int64_t count) {
  if (count == 0) return;
  for (const auto& [region, rows] : table.parts()) {
    const __int128_t share = __int128_t{rows.nbytes()} * count / table.num_rows();
    region->note_reads(rows, static_cast<std::int64_t>(share));
  }
}

void gather_checked(const gpu::Queue& queue, const Table& table, const ArrayView& ids,
                    const ArrayView& out) {
  gpu::move_rows(queue, ids.size(), rows_of(queue, table, ids), gpu::rows_of(queue, out));
}

void scatter_checked(const gpu::Queue& queue, const Table& table, const ArrayView& ids,
                     const ArrayView& rows) {
  gpu::keep_last(queue, gpu::first(ids), ids.size());
  gpu::move_rows(queue, ids.size(), gpu::rows_of(queue, rows), rows_of(queue, table, ids));
}

}  // namespace hopstore
