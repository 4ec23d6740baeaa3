#include "comm/nccl_library.h"

#include "comm/library.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

Nccl load_nccl(std::string_view op) {
  const Library library(
      op, {"NCCL", "HOPSTORE_NCCL_LIBRARY", "ncclGetVersion", {"libnccl.so.2"}, {"libnccl.so.2"}});
  int (*get_version)(int* code) = nullptr;
  library.bind(op, get_version, "ncclGetVersion");
  int code = 0;
  get_version(&code);
  const int major = code < 10000 ? 1000 : 10000;  // It changed after 2.8.
  Nccl nccl{library.path(), "NCCL " + std::to_string(code / major) + "." +
                                std::to_string(code % major / 100) + "." +
                                std::to_string(code % 100)};
  if (code < static_cast<int>(NcclConfig::kVersion)) {
    throw Unsupported(message(op, "Expected NCCL 2.14 or later, whose waits can be given up, got ",
                              nccl.version, " in ", nccl.path, "."));
  }
  library.bind(op, nccl.get_error_string, "ncclGetErrorString");
  library.bind(op, nccl.get_last_error, "ncclGetLastError");
  library.bind(op, nccl.get_unique_id, "ncclGetUniqueId");
  library.bind(op, nccl.comm_init_rank_config, "ncclCommInitRankConfig");
  library.bind(op, nccl.comm_get_async_error, "ncclCommGetAsyncError");
  library.bind(op, nccl.comm_finalize, "ncclCommFinalize");
  library.bind(op, nccl.comm_abort, "ncclCommAbort");
  library.bind(op, nccl.group_start, "ncclGroupStart");
  library.bind(op, nccl.group_end, "ncclGroupEnd");
  library.bind(op, nccl.send, "ncclSend");
  library.bind(op, nccl.recv, "ncclRecv");
  return nccl;
}

}  // namespace

const Nccl& Nccl::get(std::string_view op) {
  static const auto* const instance = new Nccl(load_nccl(op));  // Transports may outlive statics.
  return *instance;
}

void Nccl::check(std::string_view op, std::string_view action, int result) const {
  if (result == 0 || result == kInProgress) return;
  const std::string detail = get_last_error(nullptr);
  throw CommError(message(op, "Expected NCCL to ", action, ", got: ", get_error_string(result),
                          detail.empty() ? "." : " (" + detail + ")."));
}

NcclId Nccl::create_id(std::string_view op) const {
  NcclId id;
  check(op, "make an id", get_unique_id(&id));
  return id;
}

}  // namespace hopstore::comm
