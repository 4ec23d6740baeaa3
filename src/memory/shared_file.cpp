#include "memory/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"
#include "memory/budget.h"
#include "memory/pages.h"

namespace hopstore {
namespace {

constexpr std::int64_t kLine = 64;
constexpr std::string_view kUseAFile =
    "To back the data with a file instead, store it with `hopstore import` and use hopstore.open, "
    "without comm.";

}  // namespace

std::int64_t write_count_offset(std::int64_t bytes) {
  return round_up(bytes, kLine);
}

std::int64_t shared_file_size(std::int64_t bytes) {
  return round_up(write_count_offset(bytes) + kLine, page_size());
}

Descriptor create_shared_file(std::string_view op, std::int64_t bytes) {
  require_memory(op, dense_bytes(op, {bytes}, DType::kUInt8), kUseAFile);
  Descriptor file(memfd_create("hopstore", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // The seals keep any process from cutting the memory out from under the others.
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(file.get(), shared_file_size(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_errno(op, "create shared memory");
  }
  return file;
}

void commit_shared_file(std::string_view op, int fd, std::int64_t begin, std::int64_t end) {
  if (end - begin >= kHugePage) {
    const std::int64_t mapped = round_up(end, page_size());
    std::byte* data = map_aligned(op, mapped, MAP_SHARED, fd);
    collapse_to_huge_pages(data + begin, end - begin);
    munmap(data, mapped);
  }
  // A signal undoes the call that it interrupts, hence the small steps.
  for (std::int64_t done = begin; done < end;) {
    const std::int64_t step = std::min(kHugePage, end - done);
    if (fallocate(fd, 0, done, step) == 0) {
      done += step;
    } else if (errno == ENOMEM || errno == ENOSPC) {
      throw OutOfMemory(message(op, "Wanted ", end - begin, " bytes of shared memory, but only ",
                                done - begin, " were free. ", kUseAFile));
    } else if (errno != EINTR) {
      throw_errno(op, "allocate shared memory");
    }
  }
}

}  // namespace hopstore
