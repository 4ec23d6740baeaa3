// Aggregations and optimizers, against the CPU's bits.
#include "fixture.h"

namespace hopstore::test {
namespace {

struct GpuLearning : GpuTest {
  /// Small integers, since the backends' NaNs may differ.
  Array numbers(const Shape& shape, DType dtype, Layout layout = Layout::kDense) {
    const Ids values = random_ids(rng, shape[0] * shape[1], 50);
    Array array = noise(shape, dtype, layout);
    Table::borrow({values.data(), DType::kInt64, shape}).gather_into(iota(shape[0]), array);
    return array;
  }
};

TEST_F(GpuLearning, AggregatesLikeTheCpu) {
  for (const Home home : kHomes) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat64, DType::kInt16}) {
      const Array rows = numbers({30, 1 + below(40)}, dtype, any_layout());
      Ids offsets{0};
      for (int i = 0; i < 12; ++i) offsets.push_back(offsets.back() + below(11));
      const Array ids = typed(random_ids(rng, offsets.back(), 30), DType::kInt32, any_layout());
      const Array weights = typed(random_ids(rng, offsets.back(), 9), DType::kInt8);
      const Table table = table_of(rows, home);
      for (const Reduce reduce : {Reduce::kSum, Reduce::kMean, Reduce::kMax}) {
        SCOPED_TRACE(concat(name_of(home), ' ', name_of(dtype), ' ', static_cast<int>(reduce)));
        const Placement side = below(3) == 0 ? kOnHost : kOnGpu;
        const Array placed = put(weights, below(2) == 0 ? kOnHost : side);
        AggregateOptions options{reduce};
        AggregateOptions on_cpu{reduce};
        if (below(2) == 0) std::tie(options.weights, on_cpu.weights) = std::pair(placed, weights);
        const Array found = table.aggregate(put(ids, side), put(offsets, side), options, stream);
        EXPECT_EQ(found.device, side.device);
        EXPECT_SAME(dump(found), dump(Table::borrow(rows).aggregate(ids, offsets, on_cpu)));
      }
    }
  }
}

TEST_F(GpuLearning, StepsLikeTheCpu) {
  const Communicator alone;
  for (const Placement where : kPlacements) {
    for (int kind = 0; kind < 4; ++kind) {
      const DType dtype = std::array{DType::kFloat32, DType::kFloat16, DType::kBFloat16}[below(3)];
      SCOPED_TRACE(concat(name_of(where), ' ', name_of(dtype), ' ', kind));
      const Shape shape{25, 1 + below(20)};
      const auto make = [&](Placement place) {
        const Table table = Table::zeros(shape, dtype, place, stream);
        fill_random(alone, table, {.seed = 3}, stream);
        return make_trainable(alone, table, {static_cast<Optimizer>(kind), 0.1F}, {}, stream);
      };
      const Trainable expected = make(kOnHost);
      const Trainable found = make(where);
      for (int step = 0; step < 3; ++step) {
        std::vector<Array> kept;
        std::vector<Gradients> given;
        std::vector<Gradients> placed;
        for (int lookup = 0; lookup < step; ++lookup) {
          Ids ids = random_ids(rng, 40, 26);
          for (std::int64_t& id : ids) --id;
          const DType type = below(2) == 0 ? DType::kFloat32 : DType::kFloat16;
          const Array listed = kept.emplace_back(typed(ids, DType::kInt32, any_layout()));
          const Array rows = kept.emplace_back(numbers({40, shape[1]}, type, any_layout()));
          const Array listed_there = kept.emplace_back(put(listed, kPlacements[below(3)]));
          given.push_back({listed, rows});
          placed.push_back({listed_there, kept.emplace_back(put(rows, kPlacements[below(3)]))});
        }
        apply_gradients(alone, expected, given, 0.1F, {}, {.skip_negative = true});
        apply_gradients(alone, found, placed, 0.1F, stream, {.skip_negative = true});
      }
      EXPECT_SAME(dump(found.weights), dump(expected.weights));
      for (std::size_t i = 0; i < expected.state.size(); ++i)
        EXPECT_SAME(dump(found.state[i]), dump(expected.state[i]));
    }
  }
}

}  // namespace
}  // namespace hopstore::test
