// A stand-in for libnccl between simulated GPUs, which is compiled against NCCL's own header.
//
// Messages are files in MOCK_NCCL_FOLDER, so they cross network namespaces. As in NCCL, a
// communicator that does not block is "in progress" for a while after each call, and bytes arrive
// in the stream's order. It ends the process if it is used against NCCL's rules or from another
// thread than the main one. The simulator's controls must be visible globally before it is loaded.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <string>
#include <vector>

#include "comm/nccl_library.h"
#include "simulator.h"

namespace fs = std::filesystem;

namespace {

using hopstore::comm::Nccl;
using hopstore::comm::NcclConfig;
using hopstore::comm::NcclId;

static_assert(sizeof(NcclId) == sizeof(ncclUniqueId) && alignof(NcclId) == alignof(ncclUniqueId));
static_assert(Nccl::kInProgress == ncclInProgress && Nccl::kUInt8 == ncclUint8);
static_assert(offsetof(NcclConfig, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(NcclConfig, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(NcclConfig, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(NcclConfig::kVersion == NCCL_VERSION(2, 14, 0));
static_assert(NcclConfig().next_field == NCCL_CONFIG_UNDEF_INT);

struct Message {
  bool is_send;
  void* data;
  std::size_t bytes;
  int peer;
  cudaStream_t stream;
  fs::path file;
};

int open_groups = 0;
std::int64_t bytes_sent = 0;
std::int64_t live_comms = 0;

void require(bool holds, const char* rule) {
  if (holds && gettid() == getpid()) return;
  std::fprintf(stderr, "mock NCCL: expected %s\n", holds ? "a call on the main thread" : rule);
  std::abort();
}

fs::path mock_folder() {
  const char* folder = std::getenv("MOCK_NCCL_FOLDER");
  require(folder != nullptr, "MOCK_NCCL_FOLDER");
  return folder;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct ncclComm {
  fs::path folder;
  int rank;
  int size;
  int device = simulator_get_device();
  bool is_busy = true;
  std::vector<int> sent = std::vector<int>(size);
  std::vector<int> received = std::vector<int>(size);
  std::list<Message> messages = {};

  [[nodiscard]] fs::path mark(const char* name, int of) const {
    return folder / (name + std::to_string(of));
  }

  ncclResult_t add(Message message, ncclDataType_t type) {
    require(open_groups > 0 && !is_busy, "a message in a group, on a communicator that is ready");
    require(type == ncclUint8 && message.bytes > 0, "some bytes");
    require(message.peer >= 0 && message.peer < size && message.peer != rank, "another rank");
    require(simulator_locate(message.data) == device, "memory of the communicator's GPU");
    const auto [from, to] =
        message.is_send ? std::pair(rank, message.peer) : std::pair(message.peer, rank);
    const int number = (message.is_send ? sent : received)[message.peer]++;
    message.file =
        folder / (std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number));
    messages.push_back(message);
    return ncclSuccess;
  }

  /// Returns whether it is done.
  [[nodiscard]] bool move(const Message& message) const {
    const auto count = static_cast<std::streamsize>(message.bytes);
    if (message.is_send) {
      require(simulator_synchronize_stream(device, message.stream) == 0, "a stream of its GPU");
      std::ofstream(mark("draft", rank)).write(static_cast<const char*>(message.data), count);
      fs::rename(mark("draft", rank), message.file);
      bytes_sent += count;
      return true;
    }
    if (!fs::exists(message.file)) return false;
    require(fs::file_size(message.file) == message.bytes, "both ends to give one size");
    std::string bytes(message.bytes, '\0');
    std::ifstream(message.file).read(bytes.data(), count);
    fs::remove(message.file);
    require(simulator_write(device, message.stream, message.data, bytes.data(), count) == 0,
            "a stream of its GPU");
    return true;
  }

  ncclResult_t advance() {
    is_busy = true;
    for (int other = 0; other < size; ++other) {
      if (!fs::exists(mark("joined", other))) return ncclInProgress;
    }
    const auto is_lost = [&](const Message& message) {
      return !message.is_send && fs::exists(mark("left", message.peer)) &&
             !fs::exists(message.file);
    };
    if (std::ranges::any_of(messages, is_lost)) return ncclRemoteError;
    messages.remove_if([&](const Message& message) { return move(message); });
    is_busy = !messages.empty();
    return is_busy ? ncclInProgress : ncclSuccess;
  }
};

extern "C" {

std::int64_t mock_nccl_bytes_sent() {
  return bytes_sent;
}

std::int64_t mock_nccl_live_comms() {
  return live_comms;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::string folder = mock_folder() / "XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "a folder that can be written");
  *id = {};
  fs::path(folder).filename().string().copy(id->internal, sizeof(id->internal) - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  require(config->magic == fresh.magic && config->blocking == 0, "a config that does not block");
  if (std::getenv("MOCK_NCCL_REFUSES") != nullptr) return ncclInvalidUsage;
  *comm = new ncclComm{mock_folder() / id.internal, rank, size};
  require(!fs::exists((*comm)->mark("joined", rank)), "an id to be used once");
  std::ofstream((*comm)->mark("joined", rank)).flush();
  ++live_comms;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* result) {
  require(comm != nullptr && open_groups == 0, "a communicator, outside a group");
  *result = comm->advance();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  require(!comm->is_busy && comm->messages.empty(), "a communicator that is ready");
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  require(comm != nullptr, "a communicator");
  std::ofstream(comm->mark("left", comm->rank)).flush();
  delete comm;
  --live_comms;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(open_groups-- > 0, "an open group");
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return comm->add({true, const_cast<void*>(data), count, peer, stream, {}}, type);
}

ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return comm->add({false, data, count, peer, stream, {}}, type);
}
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
