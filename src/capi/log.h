#pragma once

#include <atomic>
#include <cstdio>

#include "wholememory/wholememory.h"

namespace hopstore::capi {

inline std::atomic<LogLevel> log_threshold{LEVEL_INFO};

/// Writes a line to standard error, and puts "[op] " before `text` if there is an `op`.
inline void log(LogLevel level, const char* op, const char* text) noexcept {
  if (level > log_threshold) return;
  const char* kind = level == LEVEL_WARN ? "warning" : "error";
  if (op == nullptr) {
    std::fprintf(stderr, "hopstore %s: %s\n", kind, text);
  } else {
    std::fprintf(stderr, "hopstore %s: [%s] %s\n", kind, op, text);
  }
}

}  // namespace hopstore::capi
