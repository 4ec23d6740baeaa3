#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "core/descriptor.h"
#include "disk/read_queue.h"

namespace hopstore::disk {

/// The bytes [begin, end) of a file.
struct Extent {
  std::int64_t begin;
  std::int64_t end;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

/// Reads many parts of one file at a time. Thread-safe.
///
/// What the page cache has comes from there. The rest is read past it, since filling it costs more
/// than a fast disk does, and is memory beyond the budget. Where the system refuses that, or with
/// HOPSTORE_DIRECT_IO=0, reads go through the page cache and are announced ahead.
class FileReader {
 public:
  /// Gets an extent's index and its bytes, which last until it returns.
  using Consume = std::function<void(std::int64_t, const std::byte*)>;

  /// Opens the file of `fd` anew. `name` is what errors call it.
  FileReader(std::string_view op, int fd, std::string name);

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Calls `consume` for each extent, in any order, on this thread.
  /// @throws std::system_error if a read fails, or the file ends before an extent does.
  void read(std::span<const Extent> extents, const Consume& consume);

 private:
  /// The extents [begin, end), and what reading them takes.
  struct Run {
    std::span<const Extent> extents;
    std::int64_t begin;
    std::int64_t end;
    ReadQueue& queue;
    const Consume& consume;
  };

  [[nodiscard]] bool read_if_cached(Extent extent, std::byte* to);
  void read_plainly(Extent extent, std::byte* to) const;
  void read_announced(const Run& run) const;
  void read_directly(const Run& run);

  std::string name_;
  Descriptor buffered_;
  Descriptor direct_;
  std::atomic<bool> can_probe_{true};
  std::atomic<bool> can_bypass_{false};
};

}  // namespace hopstore::disk
