// A draft for a GPU lies in scratch, so that making it needs nothing of the consumer: neither its
// allocator, which may be Python, nor its stream, which may be busy.
#include <map>
#include <utility>

#include "hopstore/buffer_pool.h"
#include "kernels/cpu/move_rows.h"
#include "kernels/cuda/csc.h"
#include "kernels/cuda/move_rows.h"
#include "loader/batch.h"
#include "memory/staging.h"
#include "sample/internal.h"
#include "table/aggregate.h"
#include "table/internal.h"
#include "table/remote_access.h"

namespace hopstore {
namespace {

class GpuDraft : public DraftBatch {
 public:
  GpuDraft(const BatchSpec& batch_spec, const Seeds& seeds, std::uint64_t seed, void* stream)
      : DraftBatch(batch_spec) {
    gpu::Queue queue(kOp, spec.device, gpu::with_scratch_outputs(kOp, stream));
    sample(queue, seeds, seed);
    for (Rows& rows : all_rows) gather(queue, rows);
    needs_only_gpu(spec) ? queue.wait() : queue.sleep();
  }

  Batch finish(const Stream& stream) override {
    gpu::Queue queue(kOp, spec.device, stream);
    for_each_array(batch.sample,
                   [&](const Array& array, bool /*is_edge_ids*/) { queue.adopt(array); });
    for (const Rows& rows : all_rows) queue.adopt(rows.values);
    for (Rows& rows : all_rows) {
      if (rows.must_read_again()) gather(queue, rows);
      hand_over(rows, output_of(queue, rows));
    }
    for_each_array(batch.sample, [&](Array& array, bool is_edge_ids) {
      Array out = queue.output(array.shape, is_edge_ids ? DType::kInt64 : spec.index_dtype);
      gpu::copy_array(queue, array, out);
      array = std::move(out);
    });
    return std::move(batch);
  }

 private:
  void sample(gpu::Queue& queue, const Seeds& seeds, std::uint64_t seed) {
    {
      const Timer timer(batch.sample_seconds);
      if (spec.sampler.placement().gpu_can_read()) {
        batch.sample = SamplerInternals::on_gpu(queue, spec.sampler, seeds, seed);
        return;
      }
      batch.sample = SamplerInternals::on_cpu(spec.sampler, seeds, seed, {queue.stream()});
    }
    const Timer timer(batch.copy_seconds);
    for_each_array(batch.sample, [&](Array& array, bool /*is_edge_ids*/) {
      const Array staged = allocate_pinned(kOp, array.shape, array.dtype);
      cpu::copy(array, staged);
      const Array original = std::exchange(array, queue.upload(staged));
      if (array.size() > 0) on_host_[array.data] = original;
    });
  }

  /// Reading a table that is wholly on the GPU ahead would gain nothing.
  void gather(gpu::Queue& queue, Rows& rows) {
    const Table& table = *rows.table;
    if (is_wholly_on_gpu(table)) return;
    rows.version = table.version();
    rows.values = {};  // So that the pool can hand the same buffer back.
    if (table.placement().gpu_can_read() && !spans_hosts(table)) {
      const Timer timer(batch.gather_seconds);
      rows.values = queue.scratch(shape_of(rows), dtype_of(rows));
      read_on_gpu(queue, rows, rows.values);
      return queue.sleep();
    }
    {
      const Timer timer(batch.gather_seconds);
      const Array ids = on_host(queue, ids_of(rows));
      if (table.placement().device.is_gpu() && rows.kind != Rows::Kind::kMeans) {
        rows.values = queue.scratch(shape_of(rows), table.dtype());
        return gather_remote(kOp, table, ids.values<const std::int64_t>(), rows.values,
                             {queue.stream()});
      }
      rows.values = allocate_pinned(kOp, shape_of(rows), dtype_of(rows));
      read_on_host(rows, ids, on_host(queue, sources_of(rows)), {queue.stream()});
    }
    const Timer timer(batch.copy_seconds);
    rows.values = queue.upload(rows.values);
    queue.sleep();
  }

  void read_on_gpu(const gpu::Queue& queue, const Rows& rows, const ArrayView& out) const {
    const Array ids = ids_of(rows);
    if (rows.kind != Rows::Kind::kMeans) return gather_checked(queue, *rows.table, ids, out);
    const std::int64_t edges = ids.shape[1];
    const auto ends = [&](int row) {
      return ArrayView(gpu::first(ids) + (row * edges), DType::kInt64, {edges}, ids.device);
    };
    const Array global = queue.scratch({edges});
    const Array offsets = queue.scratch({out.shape[0] + 1});
    gather_checked(queue, Table::borrow(sources_of(rows)), ends(0), global);
    gpu::find_offsets(queue, ends(1), offsets);
    aggregate_checked(
        queue, *rows.table,
        {gpu::first(global), gpu::first(offsets), nullptr, out.shape[0], Reduce::kMean}, edges,
        out);
  }

  [[nodiscard]] Array output_of(const gpu::Queue& queue, const Rows& rows) const {
    Array out = queue.output(shape_of(rows), dtype_of(rows));
    if (is_wholly_on_gpu(*rows.table)) {
      read_on_gpu(queue, rows, out);
    } else {
      gpu::copy_array(queue, rows.values, out);
    }
    return out;
  }

  /// One of the sample's arrays, or its start. It is fetched when it is first needed.
  [[nodiscard]] Array on_host(gpu::Queue& queue, const Array& ids) {
    if (ids.ndim() == 0) return {};
    if (ids.size() == 0) return allocate(kOp, ids.shape, ids.dtype);
    Array& copy = on_host_[ids.data];
    if (copy.ndim() == 0 || copy.size() < ids.size()) copy = queue.download(ids, true);
    return {{copy.data, ids.dtype, ids.shape}, copy.owner};
  }

  std::map<const std::byte*, Array> on_host_;  // By their addresses on the GPU.
};

}  // namespace

std::unique_ptr<DraftBatch> draft_for_gpu(const BatchSpec& spec, const Seeds& seeds,
                                          std::uint64_t seed, void* stream) {
  return std::make_unique<GpuDraft>(spec, seeds, seed, stream);
}

}  // namespace hopstore
