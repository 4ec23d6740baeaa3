#include "disk/file_reader.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "core/machine.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/buffer_pool.h"

namespace hopstore::disk {
namespace {

constexpr std::string_view kReadOp = "gather";
constexpr std::int64_t kBlockBytes = 4096;  // What direct reads are aligned to.
constexpr std::int64_t kLongestBurst = 4096;

/// Unlike a duplicate, it has flags and read-ahead of its own.
Descriptor reopen(int fd, int flags) {
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
}

Extent in_blocks(Extent extent) {
  return {extent.begin / kBlockBytes * kBlockBytes, round_up(extent.end, kBlockBytes)};
}

}  // namespace

FileReader::FileReader(std::string_view op, int fd, std::string name)
    : name_(std::move(name)), buffered_(reopen(fd, 0)) {
  if (buffered_) {
    posix_fadvise(buffered_.get(), 0, 0, POSIX_FADV_RANDOM);
  } else {
    buffered_ = Descriptor::duplicate(op, fd);
  }
  if (!switched_off("HOPSTORE_DIRECT_IO")) direct_ = reopen(fd, O_DIRECT);
  can_bypass_ = static_cast<bool>(direct_);
}

void FileReader::read(std::span<const Extent> extents, const Consume& consume) {
  const std::int64_t count = std::ssize(extents);
  std::int64_t widest = 0;
  for (const Extent& extent : extents) widest = std::max(widest, extent.size());
  if (widest > ReadQueue::kBytes / 2) {  // One such row keeps a disk busy by itself.
    const Array room = allocate(kReadOp, {widest}, DType::kUInt8);
    for (std::int64_t i = 0; i < count; ++i) {
      read_plainly(extents[i], room.data);
      consume(i, room.data);
    }
    return;
  }
  std::unique_ptr<ReadQueue> queue = ReadQueue::take(kReadOp);
  // Asking the page cache for what it lacks starts a read into it. So each refusal sends a longer
  // burst of the extents after it straight to the disk, and each success a shorter one.
  std::int64_t burst = 1;
  for (std::int64_t next = 0; next < count;) {
    const std::int64_t probed = next++;
    if (read_if_cached(extents[probed], queue->buffer())) {
      burst = std::max<std::int64_t>(burst / 2, 1);
    } else {
      burst = std::min(burst * 8, kLongestBurst);
      const Run run{extents, next, std::min(next + burst, count), *queue, consume};
      const bool bypass = run.begin < run.end && can_bypass_ && queue->open();
      bypass ? read_directly(run) : read_announced(run);
      next = run.end;
      read_plainly(extents[probed], queue->buffer());
    }
    consume(probed, queue->buffer());
  }
  ReadQueue::give_back(std::move(queue));
}

bool FileReader::read_if_cached(Extent extent, std::byte* to) {
  if (!can_probe_) return false;
  const iovec room{to, static_cast<std::size_t>(extent.size())};
  const std::int64_t got = preadv2(buffered_.get(), &room, 1, extent.begin, RWF_NOWAIT);
  if (got < 0 && errno != EAGAIN && errno != EINTR) {
    // As on tmpfs. Direct reads would then pass over a page cache that has everything.
    can_probe_ = false;
    can_bypass_ = false;
  }
  return got == extent.size();
}

void FileReader::read_plainly(Extent extent, std::byte* to) const {
  for (std::int64_t at = extent.begin; at < extent.end;) {
    const std::int64_t got = pread(buffered_.get(), to + (at - extent.begin), extent.end - at, at);
    if (got > 0) {
      at += got;
    } else if (got == 0) {
      throw std::system_error(
          EIO, std::generic_category(),
          message(kReadOp, name_, ": Expected at least ", extent.end, " bytes, got ",
                  file_size(kReadOp, buffered_.get()), ". It was cut short after it was opened"));
    } else if (const int code = errno; code != EINTR) {
      throw std::system_error(code, std::generic_category(),
                              message(kReadOp, name_, ": Cannot read at byte ", at));
    }
  }
}

void FileReader::read_announced(const Run& run) const {
  std::int64_t announced = run.begin;
  std::int64_t bytes_ahead = 0;
  for (std::int64_t i = run.begin; i < run.end; ++i) {
    // In batches, which a disk takes with fewer interruptions.
    if (announced - i <= ReadQueue::kDepth / 2) {
      for (;
           announced < std::min(run.end, i + ReadQueue::kDepth) && bytes_ahead < ReadQueue::kBytes;
           ++announced) {
        const Extent extent = run.extents[announced];
        posix_fadvise(buffered_.get(), extent.begin, extent.size(), POSIX_FADV_WILLNEED);
        bytes_ahead += extent.size();
      }
    }
    read_plainly(run.extents[i], run.queue.buffer());
    bytes_ahead -= run.extents[i].size();
    run.consume(i, run.queue.buffer());
  }
}

/// The buffer is a ring. Places in it count on past its end, so that their differences are sizes.
void FileReader::read_directly(const Run& run) {
  constexpr std::int64_t kRing = ReadQueue::kBytes;
  constexpr std::int64_t kDepth = ReadQueue::kDepth;
  std::array<std::int64_t, kDepth> places{};
  std::int64_t free_place = 0;
  std::int64_t started = run.begin;
  for (std::int64_t i = run.begin; i < run.end; ++i) {
    if (started - i <= kDepth * 3 / 4) {
      for (; started < std::min(run.end, i + kDepth); ++started) {
        const Extent blocks = in_blocks(run.extents[started]);
        const bool wraps = (free_place % kRing) + blocks.size() > kRing;
        const std::int64_t place = wraps ? round_up(free_place, kRing) : free_place;
        if (started > i && place + blocks.size() - places[i % kDepth] > kRing) break;
        run.queue.add(started, direct_.get(), blocks.begin, blocks.size(), place % kRing);
        places[started % kDepth] = place;
        free_place = place + blocks.size();
      }
      run.queue.submit();
    }
    const Extent extent = run.extents[i];
    const std::int64_t lead = extent.begin - in_blocks(extent).begin;
    std::byte* bytes = run.queue.buffer() + (places[i % kDepth] % kRing) + lead;
    if (const std::int64_t got = run.queue.wait(kReadOp, i); got < lead + extent.size()) {
      // A plain read tells a fault of the file from a system that does not do direct ones.
      read_plainly(extent, bytes);
      if (got < 0 && got != -EAGAIN) can_bypass_ = false;
    }
    run.consume(i, bytes);
  }
}

}  // namespace hopstore::disk
