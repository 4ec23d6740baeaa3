#pragma once

#include <memory>
#include <string_view>

#include "comm/ticket.h"
#include "hopstore/comm.h"

namespace hopstore::comm {

/// Collective. The transport of those processes of MPI's world that pass `job`, in any order.
[[nodiscard]] std::shared_ptr<Transport> connect_mpi(std::string_view op, const Launch& launch,
                                                     const Job& job, int rank, int size,
                                                     Seconds timeout);

}  // namespace hopstore::comm
