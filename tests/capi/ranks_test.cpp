// The library's start and end, communicators, and ranks that fail.
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "support.h"

namespace test {
namespace {

std::pair<int, int> place_in(wholememory_comm_t comm) {
  std::pair<int, int> place;
  OK(wholememory_communicator_get_rank(&place.first, comm));
  OK(wholememory_communicator_get_size(&place.second, comm));
  return place;
}

wholememory_handle_t some_memory(wholememory_comm_t comm,
                                 wholememory_memory_type_t type = kContinuous) {
  wholememory_handle_t handle = nullptr;
  OK(wholememory_malloc(&handle, 64, comm, type, kHost, 4));
  return handle;
}

/// That of rank `r` among the ranks of its host.
std::pair<int, int> place_on_host(int r) {
  return {std::count(hosts.begin(), hosts.begin() + r, hosts[r]),
          std::count(hosts.begin(), hosts.end(), hosts[r])};
}

ALSO_ACROSS_HOSTS(a_communicator_describes_its_hosts) {
  CHECK(place_in(world) == std::pair(rank, ranks));
  int local = 0;
  OK(wholememory_communicator_get_local_size(&local, world));
  clique_info_t clique{1, 1, 1, 1, 1, 1};
  OK(wholememory_communicator_get_clique_info(&clique, world));
  CHECK(local == place_on_host(rank).second && clique.is_in_clique == 0 &&
        wholememory_is_intranode_communicator(world) != is_across_hosts);
  CHECK(!wholememory_is_intra_mnnvl_communicator(world) && !wholememory_is_build_with_nvshmem() &&
        !wholememory_communicator_is_bind_to_nvshmem(world));
  const auto set = [](int last) {
    return wholememory_communicator_set_distributed_backend(
        world, static_cast<wholememory_distributed_backend_t>(rank == ranks - 1 ? last : 1));
  };
  OK(set(WHOLEMEMORY_DB_NCCL));
  FAILS(NOT_SUPPORTED, "NVSHMEM", set(WHOLEMEMORY_DB_NVSHMEM));
  FAILS(INVALID_INPUT, "got 77", set(77));
  CHECK(wholememory_communicator_get_distributed_backend(world) == WHOLEMEMORY_DB_NCCL);
  FAILS(NOT_SUPPORTED, nullptr,
        wholememory_communicator_support_type_location(world, kDistributed, WHOLEMEMORY_ML_NONE));
  FAILS(NOT_SUPPORTED, nullptr,
        wholememory_communicator_support_type_location(
            world, static_cast<wholememory_memory_type_t>(257), kHost));
}

ALSO_ACROSS_HOSTS(split_groups_by_color_and_orders_by_key) {
  wholememory_comm_t part = nullptr;
  OK(wholememory_split_communicator(&part, world, rank % 2, -rank));
  const int size = (ranks + 1 - (rank % 2)) / 2;
  CHECK(place_in(part) == std::pair(size - 1 - (rank / 2), size));
  const wholememory_handle_t inner = some_memory(part, kDistributed);
  const wholememory_handle_t outer = some_memory(world, kDistributed);
  OK(wholememory_destroy_communicator(part));
  FAILS(INVALID_INPUT, "destroyed", wholememory_free(inner));
  FAILS(INVALID_INPUT, "destroyed", wholememory_destroy_communicator(part));
  OK(wholememory_free(outer));

  OK(wholememory_split_communicator(&part, world, rank == 0 ? WHOLEMEMORY_SPILT_NO_COLOR : 5, 0));
  CHECK(rank == 0 ? part == nullptr : place_in(part) == std::pair(rank - 1, ranks - 1));
  if (rank > 0) OK(wholememory_destroy_communicator(part));
  FAILS(INVALID_INPUT, "got -2",
        wholememory_split_communicator(&part, world, rank == 0 ? -2 : 0, 0));
  CHECK(part == nullptr);
  FAILS(INVALID_INPUT, "NULL",
        wholememory_split_communicator(rank == 0 ? nullptr : &part, world, 0, 0));
}

ALSO_ACROSS_HOSTS(hierarchy_has_a_local_and_a_cross_communicator) {
  wholememory_comm_t parent = nullptr;
  wholememory_comm_t local = nullptr;
  wholememory_comm_t cross = nullptr;
  OK(wholememory_split_communicator(&parent, world, 0, 0));
  const wholememory_handle_t flat = some_memory(parent, kDistributed);
  FAILS(NOT_SUPPORTED, "HIERARCHY", wholememory_get_local_communicator(&local, flat));
  FAILS(NOT_SUPPORTED, "HIERARCHY", wholememory_get_cross_communicator(&cross, flat));
  const wholememory_handle_t handle = some_memory(parent, WHOLEMEMORY_MT_HIERARCHY);
  OK(wholememory_get_local_communicator(&local, handle));
  OK(wholememory_get_cross_communicator(&cross, handle));
  OK(wholememory_free(handle));
  std::pair among_hosts(0, 0);
  for (int r = 0; r < ranks; ++r) {
    if (place_on_host(r).first != place_on_host(rank).first) continue;
    among_hosts = {among_hosts.first + (r < rank ? 1 : 0), among_hosts.second + 1};
  }
  CHECK(place_in(local) == place_on_host(rank) && place_in(cross) == among_hosts);
  const wholememory_handle_t inner = some_memory(local);
  OK(wholememory_free(some_memory(cross, kDistributed)));
  OK(wholememory_destroy_communicator(parent));
  FAILS(INVALID_INPUT, "destroyed", wholememory_communicator_barrier(cross));
  FAILS(INVALID_INPUT, "destroyed", wholememory_free(inner));
}

ALONE(finalize_destroys_everything_and_init_may_follow, 2) {
  OK(wholememory_init(0));
  FAILS(LOGIC_ERROR, "got two", wholememory_init(0));
  const wholememory_handle_t handle = some_memory(world, WHOLEMEMORY_MT_HIERARCHY);
  const Shared table(describe(kInt, {4}), {});
  const Local ids(kInt, {0}, WHOLEMEMORY_MA_HOST);
  if (rank == 0) OK(wholememory_destroy_communicator(world));
  OK(wholememory_finalize());
  FAILS(INVALID_INPUT, "destroyed", wholememory_communicator_barrier(world));
  FAILS(INVALID_INPUT, "destroyed", wholememory_free(handle));
  FAILS(INVALID_INPUT, "destroyed", wholememory_gather(table, ids, ids, nullptr, nullptr));

  FAILS(INVALID_INPUT, "got 6", wholememory_init(0, static_cast<LogLevel>(6)));
  OK(wholememory_init(0, LEVEL_FATAL));
  FAILS(INVALID_INPUT, nullptr, wholememory_free(nullptr));
  FAILS(INVALID_INPUT, nullptr, wholememory_create_communicator(&world, world_id, 2, 2));
  FAILS(INVALID_INPUT, nullptr,
        wholememory_create_communicator(rank == 0 ? nullptr : &world, world_id, rank, ranks));
  OK(wholememory_create_communicator(&world, world_id, rank, ranks));
  barrier();
  OK(wholememory_finalize());
  OK(wholememory_finalize());
}

ALONE(counting_gpus_leaves_the_caller_able_to_fork, 1) {
  OK(wholememory_init(0));
  const int count = fork_get_device_count();
  if (fork() == 0) {
    start_gpu();
    _exit(gpus == count && (gpu_name(-1) != nullptr) == (count > 0) ? 0 : 1);
  }
  int status = 1;
  CHECK(wait(&status) > 0 && status == 0);

  wholememory_handle_t handle = nullptr;
  OK(wholememory_malloc(&handle, 8, world, kContinuous, WHOLEMEMORY_ML_DEVICE, 8));
  CHECK(take_log().starts_with("hopstore warning: [wholememory_malloc]") == (count == 0));
  FAILS(SUCCESS, nullptr,
        wholememory_malloc(&handle, 8, world, kContinuous, WHOLEMEMORY_ML_DEVICE, 8));
  CHECK(fork_get_device_count() == count && gpu_name(count) == nullptr && gpu_name(-2) == nullptr);
  OK(wholememory_finalize());
}

/// Only the simulator reads the variable, so elsewhere both calls succeed.
void check_support_with(const char* failure) {
  setenv("HOPSTORE_SIMULATOR_FAILURE", failure, 1);
  start_gpu();
  const bool is_simulated = gpus > 0 && std::string(gpu_name(0)) == "Simulated GPU";
  const int expected = is_simulated ? WHOLEMEMORY_NOT_SUPPORTED : WHOLEMEMORY_SUCCESS;
  wholememory_handle_t handle = nullptr;
  CHECK(wholememory_communicator_support_type_location(world, kDistributed,
                                                       WHOLEMEMORY_ML_DEVICE) == expected);
  check_code(wholememory_malloc(&handle, 1 << 23, world, kDistributed, WHOLEMEMORY_ML_DEVICE, 4),
             expected, "", __FILE__, __LINE__);
  some_memory(world);
  OK(wholememory_finalize());
}

ALONE(gpus_without_peer_access_are_not_supported, 2) {
  check_support_with("no_peers");
}

ALONE(gpus_that_cannot_share_memory_are_not_supported, 2) {
  check_support_with("no_sharing");
}

ALONE(a_killed_rank_is_named_and_the_others_can_read_and_free, 3) {
  start_gpu();
  wholememory_comm_t second = nullptr;
  wholememory_comm_t third = nullptr;
  OK(wholememory_split_communicator(&second, world, 0, 0));
  OK(wholememory_split_communicator(&third, world, 0, 0));
  const wholememory_handle_t handle = some_memory(second);
  const wholememory_handle_t last = some_memory(third);
  {
    const Shared table(describe(kInt, {6}), series(6, 10), kDistributed);
    if (rank == 1) raise(SIGKILL);
    const Local ids(kInt, {3, 2});
    const Local out(kInt, {0, 0});
    OK(wholememory_gather(table, ids, out, nullptr, stream));
    CHECK(out.values() == Ints{13, 12});
    FAILS(COMMUNICATION_ERROR, "ank 1", wholememory_scatter(out, ids, table, nullptr, stream));
  }
  FAILS(COMMUNICATION_ERROR, "ank 1", wholememory_free(handle));
  FAILS(INVALID_INPUT, "destroyed", wholememory_free(handle));
  FAILS(COMMUNICATION_ERROR, "ank 1", wholememory_finalize());
  FAILS(INVALID_INPUT, "destroyed", wholememory_free(last));
}

ALONE(ranks_that_make_different_calls_or_never_come_fail, 2) {
  wholememory_comm_t other = nullptr;
  FAILS(COMMUNICATION_ERROR, "the same call",
        rank == 0 ? wholememory_communicator_barrier(world)
                  : wholememory_split_communicator(&other, world, 0, 0));
  OK(wholememory_destroy_communicator(world));
  setenv("HOPSTORE_TIMEOUT", "0.05", 1);
  OK(wholememory_create_unique_id(&world_id));
  FAILS(COMMUNICATION_ERROR, "wholememory_create_communicator",
        wholememory_create_communicator(&other, world_id, rank, 2));
  CHECK(other == nullptr);
}

}  // namespace
}  // namespace test
