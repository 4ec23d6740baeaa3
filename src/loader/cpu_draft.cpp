#include "hopstore/buffer_pool.h"
#include "kernels/cpu/move_rows.h"
#include "loader/batch.h"
#include "sample/internal.h"
#include "table/internal.h"

namespace hopstore {
namespace {

class CpuDraft : public DraftBatch {
 public:
  CpuDraft(const BatchSpec& batch_spec, const Seeds& seeds, std::uint64_t seed)
      : DraftBatch(batch_spec) {
    sample(seeds, seed);
    for (Rows& rows : all_rows) gather(rows);
  }

  Batch finish(const Stream& /*stream*/) override {
    for (Rows& rows : all_rows) {
      if (rows.must_read_again()) gather(rows);
      hand_over(rows, std::move(rows.values));
    }
    return std::move(batch);
  }

 private:
  void sample(const Seeds& seeds, std::uint64_t seed) {
    const Timer timer(batch.sample_seconds);
    batch.sample = SamplerInternals::on_cpu(spec.sampler, seeds, seed, {});
    ids_ = id_lists();
    if (spec.index_dtype == DType::kInt64) return;
    for_each_array(batch.sample, [&](Array& array, bool is_edge_ids) {
      if (is_edge_ids) return;
      Array narrow = allocate(kOp, array.shape, spec.index_dtype);
      cpu::copy(array, narrow);
      array = std::move(narrow);
    });
  }

  void gather(Rows& rows) {
    const Timer timer(batch.gather_seconds);
    const Table& table = *rows.table;
    const Array& ids = ids_[rows.ids];
    rows.version = table.version();
    rows.values = {};  // So that the pool can hand the same buffer back.
    rows.values = allocate(kOp, shape_of_rows(table, ids.size()), table.dtype());
    gather_checked(table, ids.values<const std::int64_t>(), rows.values);
  }

  std::vector<Array> ids_;  // As int64.
};

}  // namespace

std::unique_ptr<DraftBatch> draft_for_cpu(const BatchSpec& spec, const Seeds& seeds,
                                          std::uint64_t seed) {
  return std::make_unique<CpuDraft>(spec, seeds, seed);
}

}  // namespace hopstore
