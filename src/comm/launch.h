// Reads the variables that launchers set.
#pragma once

#include <optional>

#include "hopstore/comm.h"

namespace hopstore::comm {

/// That of mpirun or srun, unless this process is one that a rank of theirs has started: a forked
/// child, or a worker of torchrun.
[[nodiscard]] std::optional<Launch> own_mpi_launch();

}  // namespace hopstore::comm
