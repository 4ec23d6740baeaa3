#include "comm/engines.h"

namespace hopstore::comm {

std::shared_ptr<Transport> transport_for(std::string_view, const UniqueId&, int, int, Seconds) {
  return nullptr;
}

std::shared_ptr<Transport> connect_gpus(std::string_view, const Communicator&, Device) {
  return nullptr;
}

}  // namespace hopstore::comm
