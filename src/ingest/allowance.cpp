#include "ingest/allowance.h"

#include <sys/mman.h>

#include "core/portable.h"
#include "ingest/scratch_file.h"
#include "memory/pages.h"

namespace hopstore::ingest {

std::shared_ptr<void> Allowance::take(std::int64_t bytes) {
  bytes = round_up(std::max<std::int64_t>(bytes, 1), page_size());
  if (bytes > *left_) {
    was_exceeded_ = true;
    return ScratchFile(folder_).map(bytes);
  }
  std::byte* data = map_aligned(kImport, bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  prefer_huge_pages(data, bytes);
  *left_ -= bytes;
  return {data, [left = left_, bytes](void* first) {
            munmap(first, bytes);
            *left += bytes;
          }};
}

}  // namespace hopstore::ingest
