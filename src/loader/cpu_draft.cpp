#include "hopstore/buffer_pool.h"
#include "kernels/cpu/move_rows.h"
#include "loader/batch.h"
#include "sample/internal.h"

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
    for (const Rows& rows : all_rows) names_.emplace_back(ids_of(rows), sources_of(rows));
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
    const auto& [ids, sources] = names_[&rows - all_rows.data()];
    rows.version = rows.table->version();
    rows.values = {};  // So that the pool can hand the same buffer back.
    rows.values = allocate(kOp, shape_of(rows), dtype_of(rows));
    read_on_host(rows, ids, sources, {});
  }

  std::vector<std::pair<Array, Array>> names_;  // Of each of `all_rows`, as int64.
};

}  // namespace

std::unique_ptr<DraftBatch> draft_for_cpu(const BatchSpec& spec, const Seeds& seeds,
                                          std::uint64_t seed) {
  return std::make_unique<CpuDraft>(spec, seeds, seed);
}

}  // namespace hopstore
