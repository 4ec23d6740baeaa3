#include "core/descriptor.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "core/message.h"

namespace hopstore {

Descriptor::Descriptor(int fd) : fd_(fd) {
  rlimit limit{};
  if (fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max &&
      static_cast<rlim_t>(fd) >= limit.rlim_cur / 2) {
    limit.rlim_cur = std::min(2 * limit.rlim_cur, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor Descriptor::duplicate(std::string_view op, int fd) {
  Descriptor copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno(op, "duplicate a file descriptor");
  return copy;
}

std::int64_t file_size(std::string_view op, int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) throw_errno(op, "read a file's size");
  return status.st_size;
}

}  // namespace hopstore
