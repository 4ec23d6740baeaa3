#pragma once

#include <wholememory/global_reference.h>

#ifdef __CUDACC__
#define WHOLEMEMORY_ANYWHERE __host__ __device__
#else
#define WHOLEMEMORY_ANYWHERE
#endif

namespace wholememory {

/// The elements of a global reference, for code that can read its memory. Indices are not checked.
template <typename T>
class device_reference {
 public:
  WHOLEMEMORY_ANYWHERE explicit device_reference(const wholememory_gref_t& gref) : gref_(gref) {}

  WHOLEMEMORY_ANYWHERE T& operator[](size_t index) const {
    if (gref_.stride == 0) return static_cast<T*>(gref_.pointer)[index];
    const size_t byte = index * sizeof(T);
    const size_t rank = gref_.same_chunk ? byte / gref_.stride : owner(byte);
    const size_t start = gref_.same_chunk ? rank * gref_.stride : gref_.rank_memory_offsets[rank];
    return *reinterpret_cast<T*>(static_cast<char**>(gref_.pointer)[rank] + (byte - start));
  }

 private:
  WHOLEMEMORY_ANYWHERE size_t owner(size_t byte) const {
    size_t low = 0;
    for (size_t high = static_cast<size_t>(gref_.world_size); high - low > 1;) {
      const size_t middle = (low + high) / 2;
      (gref_.rank_memory_offsets[middle] <= byte ? low : high) = middle;
    }
    return low;
  }

  wholememory_gref_t gref_;
};

}  // namespace wholememory

#undef WHOLEMEMORY_ANYWHERE
