// Tables whose hot rows are divided over several GPUs, and memory that others can map.
#include "table/peers.h"

#include "fixture.h"

namespace hopstore::test {
namespace {

using Peers = GpuTest;

/// The first GPU, and the second if it has peer access.
std::vector<Device> linked_gpus() {
  const std::vector<Device> both{kGpu, Device::gpu(1)};
  const bool linked = FAILURE_OF(Table::copy_of(iota(2)).tiered_over(both, 2)).empty();
  return linked ? both : std::vector{kGpu};
}

TEST_F(Peers, EachGpuOfAGroupGathersAndScattersAsTheHostDoes) {
  const std::vector<Device> gpus = linked_gpus();
  for (int round = 0; round < 12; ++round) {
    const Array rows = noise({1 + below(40), 1 + below(9)}, DType::kUInt8);
    const std::int64_t count = rows.shape[0];
    const Table host = Table::copy_of(rows);
    const Ids listed{count - 1};
    const auto order = round % 2 == 0 ? std::optional<ArrayView>(listed) : std::nullopt;
    const Table table =
        host.to(kPlacements[round % 3], stream).tiered_over(gpus, below(count + 1), order, stream);
    EXPECT_TRUE(table.gpus() == gpus);
    for (const Device reader : gpus) {
      const Ids ids = random_ids(rng, 20, count);
      const Array fresh = noise({20, rows.shape[1]}, DType::kUInt8);
      table.scatter(copy_to(ids, reader), fresh);
      host.scatter(ids, fresh);
      for (const Device other : gpus) {
        const Array got = table.seen_from(reader).gather(copy_to(iota(count), other));
        EXPECT_TRUE(got.device == other);
        ASSERT_SAME(dump(copy_to(got, Device::cpu())), dump(host));
      }
      EXPECT_ERROR(std::out_of_range, table.gather(copy_to(Ids{count}, reader)), "Expected ids");
    }
  }
}

TEST_F(Peers, BadGroupsAreRefused) {
  const Table host = Table::copy_of(iota(4));
  EXPECT_ERROR(std::invalid_argument, host.tiered_over({}, 2), "empty list");
  EXPECT_ERROR(std::invalid_argument, host.tiered_over({kGpu, kGpu}, 2), "cuda:0 twice");
  EXPECT_ERROR(std::invalid_argument, host.tiered_over({kGpu}, 5), "got 5");
  EXPECT_ERROR(std::invalid_argument, host.tiered(kGpu, 2).seen_from(Device::gpu(1)), "cuda:1");
}

TEST_F(Peers, AShareableCopyKeepsRowsAndVersionAndLivesInItsLastMapping) {
  Table table = Table::copy_of(iota(9), kOnGpu);
  table.scatter(Ids{0}, Ids{0});
  EXPECT_TRUE(can_move(table));
  {
    const Array view = table.whole();
    EXPECT_FALSE(can_move(table));
  }
  table = shareable_copy("test", table.slice(0, 2, 7));
  EXPECT_EQ(table.version(), 1U);
  table = Table::from_parts({mapped_for("test", table.parts()[0], kGpu)});
  EXPECT_EQ(to_vector(table.gather(Ids{4, 0})), (Ids{6, 2}));
}

}  // namespace
}  // namespace hopstore::test
