#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "hopstore/array.h"

namespace hopstore {

struct SharedGpuMemory;

/// Owns the memory under a table. Thread-safe. In each factory `op` names the caller in errors.
/// Dropping a region on a GPU, a borrowed one too, waits for that GPU.
class Region : public std::enable_shared_from_this<Region> {
 public:
  enum class Kind : std::uint8_t {
    kShared,    ///< A memfd: no name, no /dev/shm limit, and gone with its last user.
    kFile,      ///< A file mapped copy-on-write, so that writes never reach it.
    kBorrowed,  ///< Somebody else's memory.
    kGpu,       ///< A GPU's memory.
  };

  /// Zeroed shared memory, on huge pages where the system gives them. It is committed here, so a
  /// later write cannot fail.
  /// @throws OutOfMemory if the machine or the cgroup has too little left.
  [[nodiscard]] static std::shared_ptr<Region> create_shared(std::string_view op,
                                                             std::int64_t bytes);

  /// A shared region, which is pinned if `where` says so, or a GPU's memory, which is not zeroed.
  [[nodiscard]] static std::shared_ptr<Region> create(std::string_view op, std::int64_t bytes,
                                                      Placement where);

  /// Maps the shared region whose `fd()` another process handed over. Duplicates `fd`. With
  /// `pinned`, this process pins it when a GPU first reads it.
  /// @throws std::invalid_argument if `fd` is not a shared region of `bytes` bytes.
  [[nodiscard]] static std::shared_ptr<Region> attach_shared(std::string_view op, int fd,
                                                             std::int64_t bytes,
                                                             bool pinned = false);

  /// Maps the first `bytes` bytes of a file, which must not shrink afterwards. Duplicates `fd`.
  /// @throws std::invalid_argument if the file, called `name` in the message, is shorter.
  [[nodiscard]] static std::shared_ptr<Region> map_file(std::string_view op, int fd,
                                                        std::string_view name, std::int64_t bytes);

  /// Stands for memory that lives as long as `keep`, or that the caller keeps alive if it is null.
  [[nodiscard]] static std::shared_ptr<Region> borrow(std::shared_ptr<void> keep, bool writable,
                                                      Placement where = {});

  /// Pins host memory that lives as long as `keep`, until the region is dropped. Nobody else may
  /// pin any of the pages that it touches.
  [[nodiscard]] static std::shared_ptr<Region> pin(std::string_view op, std::shared_ptr<void> keep,
                                                   std::byte* data, std::int64_t bytes);

  /// This library's mapping of `memory` for a GPU, which dropping `keep` undoes.
  [[nodiscard]] static std::shared_ptr<Region> adopt_gpu(std::shared_ptr<void> keep,
                                                         std::byte* data, Device device,
                                                         std::shared_ptr<SharedGpuMemory> memory);

  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool writable() const { return writable_; }
  [[nodiscard]] Placement placement() const { return placement_; }

  /// Makes a pinned region readable by GPUs in this process, unless it is so already.
  void expose_to_gpus(std::string_view op);

  /// The memory and its descriptor: null, 0 and -1 for a borrowed region.
  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] int fd() const { return fd_; }

  /// Whether a process that maps `fd()` sees the bytes that this one sees. Not so for borrowed
  /// memory or a GPU's, nor for a mapped file that this process has written to.
  [[nodiscard]] bool is_attachable() const;

  /// What another GPU or process maps to see the same bytes. Null for any ordinary allocation.
  [[nodiscard]] const std::shared_ptr<SharedGpuMemory>& gpu_memory() const { return gpu_memory_; }

  /// Counts `note_write` calls, by any process if the region is shared. Whoever reads ahead
  /// compares it to learn that the rows are stale.
  [[nodiscard]] std::uint64_t version() const { return writes_->load(); }
  void note_write(std::uint64_t count = 1) { writes_->fetch_add(count); }

  /// Says that `bytes` were read at random from `rows`, which lie in this region. Borrowed memory
  /// then moves to huge pages, that many bytes of it, so the cost is in the job and not the table.
  void note_reads(const ArrayView& rows, std::int64_t bytes);

 private:
  explicit Region(Kind kind) : kind_(kind) {}
  void map(std::string_view op, std::int64_t bytes);

  Kind kind_;
  Placement placement_;
  bool writable_ = true;
  std::mutex pinning_;
  std::atomic<bool> registered_{false};
  std::byte* data_ = nullptr;
  std::int64_t size_ = 0;
  std::int64_t mapped_ = 0;
  int fd_ = -1;
  std::shared_ptr<SharedGpuMemory> gpu_memory_;
  std::shared_ptr<void> keep_;
  std::atomic<std::int64_t> bytes_read_{0};
  std::atomic<std::uint64_t> own_writes_{0};
  std::atomic<std::uint64_t>* writes_ = &own_writes_;
};

}  // namespace hopstore
