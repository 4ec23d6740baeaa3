// A draft for a GPU lies in scratch, so that making it needs nothing of the consumer: neither its
// allocator, which may be Python, nor its stream, which may be busy.
#include "kernels/cpu/move_rows.h"
#include "kernels/cuda/move_rows.h"
#include "loader/batch.h"
#include "memory/staging.h"
#include "sample/internal.h"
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
    on_gpu_ = id_lists();
    on_host_.resize(on_gpu_.size());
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
    on_host_ = id_lists();
    for_each_array(batch.sample, [&](Array& array, bool /*is_edge_ids*/) {
      const Array staged = allocate_pinned(kOp, array.shape, array.dtype);
      cpu::copy(array, staged);
      array = queue.upload(staged);
    });
  }

  /// Reading a table that is wholly on the GPU ahead would gain nothing.
  void gather(gpu::Queue& queue, Rows& rows) {
    const Table& table = *rows.table;
    if (is_wholly_on_gpu(table)) return;
    const Shape shape = shape_of_rows(table, on_gpu_[rows.ids].size());
    rows.version = table.version();
    rows.values = {};  // So that the pool can hand the same buffer back.
    if (table.placement().gpu_can_read() && !spans_hosts(table)) {
      const Timer timer(batch.gather_seconds);
      rows.values = queue.scratch(shape, table.dtype());
      gather_checked(queue, table, on_gpu_[rows.ids], rows.values);
      return queue.sleep();
    }
    {
      const Timer timer(batch.gather_seconds);
      Array& ids = on_host_[rows.ids];
      if (ids.ndim() == 0) ids = queue.download(on_gpu_[rows.ids], true);
      if (table.placement().device.is_gpu()) {
        rows.values = queue.scratch(shape, table.dtype());
        return gather_remote(kOp, table, ids.values<const std::int64_t>(), rows.values,
                             {queue.stream()});
      }
      rows.values = allocate_pinned(kOp, shape, table.dtype());
      gather_checked(table, ids.values<const std::int64_t>(), rows.values);
    }
    const Timer timer(batch.copy_seconds);
    rows.values = queue.upload(rows.values);
    queue.sleep();
  }

  [[nodiscard]] Array output_of(const gpu::Queue& queue, const Rows& rows) const {
    const Array& ids = on_gpu_[rows.ids];
    Array out = queue.output(shape_of_rows(*rows.table, ids.size()), rows.table->dtype());
    if (is_wholly_on_gpu(*rows.table)) {
      gather_checked(queue, *rows.table, ids, out);
    } else {
      gpu::copy_array(queue, rows.values, out);
    }
    return out;
  }

  // The sample's ids, as int64. Those on the host are fetched when they are first needed.
  std::vector<Array> on_gpu_;
  std::vector<Array> on_host_;
};

}  // namespace

std::unique_ptr<DraftBatch> draft_for_gpu(const BatchSpec& spec, const Seeds& seeds,
                                          std::uint64_t seed, void* stream) {
  return std::make_unique<GpuDraft>(spec, seeds, seed, stream);
}

}  // namespace hopstore
