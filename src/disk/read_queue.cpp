#include "disk/read_queue.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <limits>

#include "core/message.h"
#include "memory/pages.h"

namespace hopstore::disk {
namespace {

constexpr std::int64_t kInFlight = std::numeric_limits<std::int64_t>::min();

// Without a lock, so that a fork finds none held. Those that are here at exit are never freed.
std::array<std::atomic<ReadQueue*>, 16> idle_queues;

/// A forked child has neither the contexts nor the buffers.
void forget_queues() {
  for (auto& place : idle_queues) place = nullptr;
}

[[maybe_unused]] const int kForgetsOnFork = pthread_atfork(nullptr, nullptr, forget_queues);

}  // namespace

std::unique_ptr<ReadQueue> ReadQueue::take(std::string_view op) {
  for (auto& place : idle_queues) {
    if (ReadQueue* queue = place.exchange(nullptr)) return std::unique_ptr<ReadQueue>(queue);
  }
  return std::make_unique<ReadQueue>(op);
}

void ReadQueue::give_back(std::unique_ptr<ReadQueue> queue) {
  ReadQueue* spare = queue.release();
  for (auto& place : idle_queues) {
    if (ReadQueue* none = nullptr; place.compare_exchange_strong(none, spare)) return;
  }
  queue.reset(spare);
}

ReadQueue::ReadQueue(std::string_view op)
    : buffer_(map_aligned(op, kBytes, MAP_PRIVATE | MAP_ANONYMOUS, -1)) {
  // A fork would make the pages copy-on-write under a read in flight, whose bytes could be lost.
  madvise(buffer_, kBytes, MADV_DONTFORK);
  prefer_huge_pages(buffer_, kBytes);
}

ReadQueue::~ReadQueue() {
  if (context_ != 0) syscall(SYS_io_destroy, context_);
  munmap(buffer_, kBytes);
}

bool ReadQueue::open() {
  return context_ != 0 || syscall(SYS_io_setup, kDepth, &context_) == 0;
}

void ReadQueue::add(std::int64_t number, int fd, std::int64_t offset, std::int64_t bytes,
                    std::int64_t at) {
  iocb& request = requests_[number % kDepth] = {};
  request.aio_data = number % kDepth;
  request.aio_lio_opcode = IOCB_CMD_PREAD;
  request.aio_fildes = fd;
  request.aio_buf = reinterpret_cast<std::uintptr_t>(buffer_ + at);
  request.aio_nbytes = bytes;
  request.aio_offset = offset;
  results_[number % kDepth] = kInFlight;
  listed_[num_listed_++] = &request;
}

void ReadQueue::submit() {
  for (std::int64_t sent = 0; sent < num_listed_;) {
    const std::int64_t taken = syscall(SYS_io_submit, context_, num_listed_ - sent, &listed_[sent]);
    if (taken > 0) {
      sent += taken;
    } else {
      results_[listed_[sent++]->aio_data] = taken < 0 ? -errno : -EAGAIN;
    }
  }
  num_listed_ = 0;
}

std::int64_t ReadQueue::wait(std::string_view op, std::int64_t number) {
  while (results_[number % kDepth] == kInFlight) {
    const std::int64_t count =
        syscall(SYS_io_getevents, context_, std::int64_t{1}, kDepth, events_.data(), nullptr);
    if (count < 0 && errno != EINTR) throw_errno(op, "wait for reads");
    for (std::int64_t i = 0; i < count; ++i) results_[events_[i].data] = events_[i].res;
  }
  return results_[number % kDepth];
}

}  // namespace hopstore::disk
