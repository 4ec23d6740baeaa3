#include "ingest/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "core/message.h"
#include "memory/pages.h"

namespace hopstore::ingest {
namespace {

/// Calls `move(done)`, a read or a write, until all bytes have moved.
template <typename Move>
void move_all(std::int64_t bytes, std::string_view action, const Move& move) {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count = move(done);
    if (count == 0) errno = EIO;
    if (count <= 0 && errno != EINTR) throw_errno(kImport, action);
    if (count > 0) done += count;
  }
}

}  // namespace

ScratchFile::ScratchFile(const std::string& folder) {
  std::string name = folder + "/scratch-XXXXXX";
  fd_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (!fd_) throw_errno(kImport, "make a scratch file");
  unlink(name.c_str());
}

std::int64_t ScratchFile::append(const void* data, std::int64_t bytes) {
  move_all(bytes, "write a scratch file", [&](std::int64_t done) {
    return pwrite(fd_.get(), static_cast<const std::byte*>(data) + done, bytes - done,
                  size_ + done);
  });
  return std::exchange(size_, size_ + bytes);
}

void ScratchFile::read(std::int64_t offset, void* data, std::int64_t bytes) const {
  move_all(bytes, "read a scratch file", [&](std::int64_t done) {
    return pread(fd_.get(), static_cast<std::byte*>(data) + done, bytes - done, offset + done);
  });
}

std::shared_ptr<void> ScratchFile::map(std::int64_t bytes) {
  do {
    errno = posix_fallocate(fd_.get(), 0, bytes);
  } while (errno == EINTR);
  if (errno != 0) throw_errno(kImport, "write a scratch file");
  size_ = bytes;
  void* data = map_aligned(kImport, bytes, MAP_SHARED, fd_.get());
  madvise(data, bytes, MADV_RANDOM);
  return {data, [bytes](void* first) { munmap(first, bytes); }};
}

}  // namespace hopstore::ingest
