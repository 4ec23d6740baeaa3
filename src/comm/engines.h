// Chooses among the engines that the library can load by itself: MPI and NCCL.
#pragma once

#include <memory>
#include <string_view>

#include "hopstore/comm.h"
#include "hopstore/device.h"

namespace hopstore::comm {

/// The transport of the ranks that have `id`, or null if they are to meet on this host.
[[nodiscard]] std::shared_ptr<Transport> transport_for(std::string_view op, const UniqueId& id,
                                                       int rank, int size, Seconds timeout);

/// Collective. A transport for device memory, or null on all ranks unless each can use one.
[[nodiscard]] std::shared_ptr<Transport> connect_gpus(std::string_view op, const Communicator& comm,
                                                      Device gpu);

}  // namespace hopstore::comm
