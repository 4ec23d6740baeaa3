#include "comm/nccl_transport.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "comm/mesh.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "memory/gpu_query.h"

namespace hopstore::comm {
namespace {

constexpr std::int64_t kStagedPiece = 8 << 20;  // Bounds the GPU memory that a host array takes.
constexpr Seconds kLongestFlush{2};

/// Communicators whose last reference was dropped on another thread than their user's, such as a
/// loader's. The next exchange ends them.
struct Orphans {
  std::mutex mutex;
  std::vector<void*> comms;

  static Orphans& get() {
    static auto* const instance = new Orphans;
    return *instance;
  }

  void end(const Nccl& nccl) {
    const std::scoped_lock lock(mutex);
    for (void* comm : std::exchange(comms, {})) nccl.comm_abort(comm);
  }
};

/// The bytes of an array that travel in a step, which have no data if there are none.
Array piece_of(const Array& array, std::int64_t step) {
  if (array.data == nullptr) return {};
  const std::int64_t most = array.device.is_gpu() ? array.nbytes() : kStagedPiece;
  const std::int64_t count = std::min(most, array.nbytes() - (step * most));
  if (count <= 0) return {};
  return {{array.data + (step * most), DType::kUInt8, {count}, array.device}, array.owner};
}

}  // namespace

NcclTransport::NcclTransport(std::string_view op, const NcclId& id, int rank, int size, Device gpu)
    : nccl_(Nccl::get(op)),
      rank_(rank),
      size_(size),
      gpu_(gpu),
      stream_(op, gpu),
      process_(getpid()) {
  const gpu::DeviceScope scope(op, gpu);
  NcclConfig config;
  nccl_.check(op, "connect the ranks",
              nccl_.comm_init_rank_config(&comm_, size, id, rank, &config));
}

NcclTransport::~NcclTransport() {
  close({});
}

bool NcclTransport::is_settled(std::string_view op, std::string_view action) const {
  int result = 0;
  nccl_.check(op, action, nccl_.comm_get_async_error(comm_, &result));
  nccl_.check(op, action, result);
  return result != Nccl::kInProgress;
}

bool NcclTransport::is_connected(std::string_view op) {
  return is_connected_ = is_settled(op, "connect the ranks");
}

void NcclTransport::await_connection(std::string_view op, Seconds timeout) {
  for (Backoff backoff(timeout); !is_connected(op);) {
    if (backoff.pause()) continue;
    throw CommError(message(
        op, "Expected all ", size_, " ranks to join NCCL within the timeout of ", timeout.count(),
        " s, but some did not. NCCL_SOCKET_IFNAME chooses ", "its network interface."));
  }
}

void NcclTransport::exchange(std::string_view op, std::span<const Array> sends,
                             std::span<const Array> receives, Seconds timeout) {
  user_ = std::this_thread::get_id();
  Orphans::get().end(nccl_);
  gpu::Queue queue(op, gpu_, {stream_.handle()});
  Backoff backoff(timeout);
  for (std::int64_t step = 0;; ++step) {
    std::vector<Array> leaving(size_);
    std::vector<Array> arriving(size_);
    bool has_bytes = false;
    for (int other = 0; other < size_; ++other) {
      Array& out = leaving[other] = piece_of(sends[other], step);
      Array& in = arriving[other] = piece_of(receives[other], step);
      if (out.data != nullptr && !out.device.is_gpu()) out = queue.upload(out);
      if (in.data != nullptr && !in.device.is_gpu()) in = queue.scratch(in.shape, in.dtype);
      has_bytes |= out.data != nullptr || in.data != nullptr;
    }
    if (!has_bytes) break;
    try {
      transfer(queue, leaving, arriving, backoff);
    } catch (...) {
      close("It failed.");  // That ends NCCL's kernels, which the queue is about to wait for.
      throw;
    }
    // Only now, as a copy to pageable memory waits for the stream without a timeout.
    for (int other = 0; other < size_; ++other) {
      if (arriving[other].data != nullptr && !receives[other].device.is_gpu())
        queue.copy(arriving[other], piece_of(receives[other], step));
    }
  }
  queue.wait();
}

void NcclTransport::transfer(const gpu::Queue& queue, std::span<const Array> sends,
                             std::span<const Array> receives, Backoff& backoff) {
  const std::string_view op = queue.op();
  std::vector<int> partners;
  for (int other = 0; other < size_; ++other) {
    if (sends[other].data != nullptr || receives[other].data != nullptr) partners.push_back(other);
  }
  const std::string action = "exchange bytes with " + name_ranks(partners);
  nccl_.check(op, action, nccl_.group_start());
  int failure = 0;  // The group must end in any case.
  const auto add = [&](const auto& call, const Array& array, int other) {
    if (array.data == nullptr || failure != 0) return;
    const int result = call(array.data, array.nbytes(), Nccl::kUInt8, other, comm_, queue.stream());
    if (result != Nccl::kInProgress) failure = result;
  };
  for (const int other : partners) {
    add(nccl_.send, sends[other], other);
    add(nccl_.recv, receives[other], other);
  }
  const int ended = nccl_.group_end();
  nccl_.check(op, action, failure != 0 ? failure : ended);

  // The kernels are on the stream only once the communicator has settled.
  backoff.note_progress();
  while (!is_settled(op, action) || !gpu::is_idle(op, queue.stream())) {
    if (backoff.pause()) continue;
    throw CommError(message(op, "Expected NCCL to ", action, " within the timeout of ",
                            backoff.timeout().count(), " s, but it did not. A rank is busy ",
                            "elsewhere or gone, or its link is down."));
  }
}

std::shared_ptr<Transport> NcclTransport::split(std::string_view op,
                                                const std::vector<int>& members, int /*channel*/,
                                                Seconds timeout) {
  // ncclCommSplit would need the other ranks too.
  const Array id = allocate(op, {sizeof(NcclId)}, DType::kUInt8);
  std::vector<Array> sends(size_);
  std::vector<Array> receives(size_);
  if (members[0] == rank_) {
    std::memcpy(id.data, nccl_.create_id(op).bytes.data(), sizeof(NcclId));
    for (const int member : std::span(members).subspan(1)) sends[member] = id;
  } else {
    receives[members[0]] = id;
  }
  exchange(op, sends, receives, timeout);
  const auto place = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
  auto part = std::make_shared<NcclTransport>(op, load<NcclId>(id.data), place,
                                              static_cast<int>(members.size()), gpu_);
  part->await_connection(op, timeout);
  return part;
}

void NcclTransport::close(std::string_view failure) noexcept {
  void* comm = std::exchange(comm_, nullptr);
  if (comm == nullptr || process_ != getpid()) return;
  if (user_ != std::this_thread::get_id()) {
    const std::scoped_lock lock(Orphans::get().mutex);
    Orphans::get().comms.push_back(comm);
    return;
  }
  // NCCL's own thread may still be sending the last bytes. ncclCommDestroy has no timeout.
  if (is_connected_ && failure.empty()) {
    const auto end = std::chrono::steady_clock::now() + kLongestFlush;
    int result = nccl_.comm_finalize(comm);
    while (result == Nccl::kInProgress && std::chrono::steady_clock::now() < end &&
           nccl_.comm_get_async_error(comm, &result) == 0)
      std::this_thread::sleep_for(Seconds(0.001));
  }
  nccl_.comm_abort(comm);
}

}  // namespace hopstore::comm
