// Makes a pipeline's batches when its graphs or tables are sharded across hosts.
//
// Each batch is collective, but ranks take theirs at their own pace, have different numbers of
// them, and may leave early. So one thread on each rank votes before every round, and whenever any
// rank has a batch to make, all take part, without seeds if they have none. It does so whatever its
// consumer waits for, and until all ranks have stopped, so no wait of the user's can block it.
#pragma once

#include <memory>

#include "hopstore/comm.h"
#include "loader/desk.h"

namespace hopstore {

/// Collective. Starts that thread, which shares the desk.
void start_rounds(const Communicator& comm, const std::shared_ptr<Desk>& desk);

}  // namespace hopstore
