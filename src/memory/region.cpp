#include "hopstore/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "core/machine.h"
#include "core/message.h"
#include "core/portable.h"
#include "memory/gpu_runtime.h"
#include "memory/pages.h"
#include "memory/shared_file.h"
#include "memory/shared_gpu.h"

namespace hopstore {

std::shared_ptr<Region> Region::create_shared(std::string_view op, std::int64_t bytes) {
  std::shared_ptr<Region> region(new Region(Kind::kShared));
  region->fd_ = create_shared_file(op, bytes).release();
  commit_shared_file(op, region->fd_, 0, shared_file_size(bytes));
  region->map(op, bytes);
  return region;
}

std::shared_ptr<Region> Region::create(std::string_view op, std::int64_t bytes, Placement where) {
  if (!where.gpu_can_read()) return create_shared(op, bytes);
  // Without a GPU, say so before taking the memory.
  gpu::require(op, where.is_pinned ? current_gpu(op) : where.device);
  if (where.is_pinned) {
    std::shared_ptr<Region> region = create_shared(op, bytes);
    region->placement_ = Placement::pinned();
    region->expose_to_gpus(op);
    return region;
  }
  std::shared_ptr<Region> region(new Region(Kind::kGpu));
  region->placement_ = where;
  region->size_ = dense_bytes(op, {bytes}, DType::kUInt8);
  region->data_ = gpu::allocate(op, where.device, bytes);
  return region;
}

std::shared_ptr<Region> Region::attach_shared(std::string_view op, int fd, std::int64_t bytes,
                                              bool pinned) {
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      file_size(op, fd) != shared_file_size(dense_bytes(op, {bytes}, DType::kUInt8))) {
    throw std::invalid_argument(
        message(op, "Expected descriptor ", fd, " to be a shared region of ", bytes, " bytes."));
  }
  std::shared_ptr<Region> region(new Region(Kind::kShared));
  region->placement_.is_pinned = pinned;
  region->fd_ = Descriptor::duplicate(op, fd).release();
  region->map(op, bytes);
  return region;
}

std::shared_ptr<Region> Region::map_file(std::string_view op, int fd, std::string_view name,
                                         std::int64_t bytes) {
  if (const std::int64_t size = file_size(op, fd); bytes < 0 || size < bytes) {
    throw std::invalid_argument(
        message(op, name, " is incomplete: expected ", bytes, " bytes, got ", size, "."));
  }
  std::shared_ptr<Region> region(new Region(Kind::kFile));
  region->fd_ = Descriptor::duplicate(op, fd).release();
  region->map(op, bytes);
  return region;
}

std::shared_ptr<Region> Region::borrow(std::shared_ptr<void> keep, bool writable, Placement where) {
  if (where.device.is_gpu()) gpu::require("borrow", where.device);
  std::shared_ptr<Region> region(new Region(Kind::kBorrowed));
  region->keep_ = std::move(keep);
  region->writable_ = writable;
  region->placement_ = where;
  return region;
}

std::shared_ptr<Region> Region::pin(std::string_view op, std::shared_ptr<void> keep,
                                    std::byte* data, std::int64_t bytes) {
  if (bytes == 0) return borrow(std::move(keep), true, Placement::pinned());
  const auto lead = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data) % page_size());
  gpu::pin(op, data - lead, round_up(lead + bytes, page_size()));
  const auto unpin = [keep = std::move(keep)](std::byte* first) { gpu::unpin(first); };
  return borrow(std::shared_ptr<std::byte>(data - lead, unpin), true, Placement::pinned());
}

std::shared_ptr<Region> Region::adopt_gpu(std::shared_ptr<void> keep, std::byte* data,
                                          Device device, std::shared_ptr<SharedGpuMemory> memory) {
  std::shared_ptr<Region> region(new Region(Kind::kGpu));
  region->writes_ = memory->counter->writes_;
  region->keep_ = std::move(keep);
  region->placement_ = {device};
  region->data_ = data;
  region->size_ = memory->bytes;
  region->gpu_memory_ = std::move(memory);
  return region;
}

void Region::map(std::string_view op, std::int64_t bytes) {
  size_ = bytes;
  if (kind_ == Kind::kShared) {
    mapped_ = shared_file_size(bytes);
    data_ = map_aligned(op, mapped_, MAP_SHARED, fd_);
    writes_ = reinterpret_cast<std::atomic<std::uint64_t>*>(data_ + write_count_offset(bytes));
    collapse_to_huge_pages(data_, mapped_);
  } else {
    // Without NORESERVE, a file larger than memory could not be mapped copy-on-write.
    mapped_ = round_up(std::max<std::int64_t>(bytes, 1), page_size());
    data_ = map_aligned(op, mapped_, MAP_PRIVATE | MAP_NORESERVE, fd_);
    // A miss then reads 2 MiB or more, which only pays if the file can stay in the page cache.
    if (mapped_ >= kHugePage && mapped_ < available_memory() / 4) prefer_huge_pages(data_, mapped_);
  }
}

void Region::expose_to_gpus(std::string_view op) {
  if (kind_ != Kind::kShared || !placement_.is_pinned || registered_) return;
  const std::scoped_lock lock(pinning_);
  if (!registered_) gpu::pin(op, data_, mapped_);
  registered_ = true;
}

Region::~Region() {
  // A gather may still be reading, on a stream that the memory's lender knows nothing of.
  if (placement_.device.is_gpu()) gpu::drain(placement_.device);
  if (registered_) gpu::unpin(data_);
  if (data_ != nullptr && kind_ == Kind::kGpu && !keep_) gpu::release(placement_.device, data_);
  if (data_ != nullptr && kind_ != Kind::kGpu) munmap(data_, mapped_);
  if (fd_ >= 0) close(fd_);
}

void Region::note_reads(const ArrayView& rows, std::int64_t bytes) {
  if (kind_ != Kind::kBorrowed || placement_.gpu_can_read() || bytes < kHugePage ||
      !rows.is_dense())
    return;
  const auto address = reinterpret_cast<std::intptr_t>(rows.data);
  const std::int64_t lead = round_up(address, kHugePage) - address;
  const std::int64_t whole = (rows.nbytes() - lead) / kHugePage * kHugePage;
  const std::int64_t share = bytes / kHugePage * kHugePage;
  if (const std::int64_t done = bytes_read_.fetch_add(share); done < whole) {
    collapse_own_pages(rows.data + lead + done, std::min(share, whole - done));
  }
}

bool Region::is_attachable() const {
  return kind_ == Kind::kShared || (kind_ == Kind::kFile && !has_private_pages(data_, mapped_));
}

}  // namespace hopstore
