#pragma once

namespace hopstore {

/// How many threads one call may use, the caller's included. The default is this process's share
/// of the cores it may use: its affinity mask and its cgroup's quota, divided by LOCAL_WORLD_SIZE
/// (torchrun), OMPI_COMM_WORLD_LOCAL_SIZE or MPI_LOCALNRANKS (mpirun). Results never depend on it.
[[nodiscard]] int num_threads();

/// Thread-safe. Calls that are running keep the count that they started with.
/// @throws std::invalid_argument unless 1 <= count <= 1024.
void set_num_threads(int count);

}  // namespace hopstore
