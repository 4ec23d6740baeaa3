// The ready-made callbacks of env_func_ptrs.h, under the names that WholeGraph's own programs use.
#pragma once

#include <wholememory/env_func_ptrs.h>

namespace wholememory {

using default_memory_context_t = wholememory_default_memory_context_t;

inline wholememory_env_func_t* get_default_env_func() {
  return wholememory_get_default_env_func();
}
inline wholememory_env_func_t* get_cached_env_func() {
  return wholememory_get_cached_env_func();
}
inline void drop_cached_env_func_cache() {
  wholememory_drop_cached_env_func_cache();
}

}  // namespace wholememory
