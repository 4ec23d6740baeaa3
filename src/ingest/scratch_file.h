#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/descriptor.h"

namespace hopstore::ingest {

inline constexpr std::string_view kImport = "import";

/// A file without a name, so that nothing is left of it however the process ends.
class ScratchFile {
 public:
  explicit ScratchFile(const std::string& folder);

  /// Returns where the bytes start.
  std::int64_t append(const void* data, std::int64_t bytes);

  /// Thread-safe.
  void read(std::int64_t offset, void* data, std::int64_t bytes) const;

  /// Makes an empty file `bytes` of zeros, and maps them. Their blocks are reserved here, since a
  /// full disk would later be a bus error.
  [[nodiscard]] std::shared_ptr<void> map(std::int64_t bytes);

 private:
  Descriptor fd_;
  std::int64_t size_ = 0;
};

}  // namespace hopstore::ingest
