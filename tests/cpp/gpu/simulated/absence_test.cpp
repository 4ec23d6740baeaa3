// Machines and processes in which CUDA cannot be used.
#include "support.h"

namespace hopstore::test {
namespace {

using SimulatedAbsence = ::testing::Test;

Table on_gpu() {
  return Table::copy_of(iota(4), kOnGpu);
}

bool gathers(const Table& table) {
  return to_vector(table.gather(Ids{3, 1})) == Ids{3, 1};
}

bool runs_with(const std::string& test, const std::string& failure) {
  return is_fresh_process("SimulatedAbsence." + test,
                          {"HOPSTORE_SIMULATOR_FAILURE=" + failure, "CUDA_VISIBLE_DEVICES=7"});
}

void expect_no_gpu(const std::string& why) {
  EXPECT_ERROR(GpuError, on_gpu(), why);
  EXPECT_ERROR(GpuError, Table::copy_of(iota(4), kPinned), why);
  EXPECT_EQ(num_gpus(), 0);
  EXPECT_TRUE(gathers(Table::copy_of(iota(4))));
}

TEST_F(SimulatedAbsence, NoDriver) {
  if (runs_with("NoDriver", "no_driver")) expect_no_gpu("No NVIDIA driver");
}

TEST_F(SimulatedAbsence, OldDriver) {
  if (runs_with("OldDriver", "old_driver")) expect_no_gpu("driver supports CUDA 11.4");
}

TEST_F(SimulatedAbsence, NoDevice) {
  if (runs_with("NoDevice", "no_device")) expect_no_gpu("CUDA_VISIBLE_DEVICES is '7'");
}

TEST_F(SimulatedAbsence, NoPools) {
  if (!runs_with("NoPools", "no_pools")) return;
  EXPECT_ERROR(GpuError, gathers(on_gpu()), "memory pools");
}

TEST_F(SimulatedAbsence, NoHostPointers) {
  if (!runs_with("NoHostPointers", "no_host_pointers")) return;
  EXPECT_ERROR(GpuError, Table::copy_of(iota(4), kPinned), "host's addresses");
  EXPECT_EQ(simulator_counter("pinned_ranges"), 0);
}

TEST_F(SimulatedAbsence, WorkOnTheHostDoesNotStartCuda) {
  if (!runs_with("WorkOnTheHostDoesNotStartCuda", "")) return;
  {
    const Table table = Table::copy_of(iota(4)).to(kOnHost);
    table.scatter(iota(4), iota(4));
    Pipeline pipeline({{Graph::from_edges(iota(4), iota(4)).to(kOnHost), {1}}, {{table}}});
    pipeline.submit({iota(2)}, 0);
    EXPECT_EQ(to_vector(pipeline.next().node_rows[0]), iota(2));
  }
  EXPECT_TRUE(!cuda_version().empty() && !cuda_started());
  EXPECT_EQ(simulator_counter("calls"), 0);
  EXPECT_TRUE(holds_in_child([] { return gathers(on_gpu()); }));
}

TEST_F(SimulatedAbsence, AChildOfAProcessThatStartedCudaKeepsToTheHost) {
  std::optional<Table> table = on_gpu();
  std::optional<Table> pinned = table->to(kPinned);
  EXPECT_TRUE(holds_in_child([&] {
    const bool holds = cuda_started() && num_gpus() == 0 && gathers(*pinned) &&
                       FAILURE_OF(gathers(*table)).find("forked") != std::string::npos;
    table.reset();
    pinned.reset();
    return holds;
  }));
  EXPECT_TRUE(gathers(*table));
}

}  // namespace
}  // namespace hopstore::test
