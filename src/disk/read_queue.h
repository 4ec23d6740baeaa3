#pragma once

#include <linux/aio_abi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace hopstore::disk {

/// A buffer, and direct reads into it that are in flight together. One thread uses it at a time.
///
/// It is Linux's AIO, which was as fast as io_uring, and which containers do not forbid. Closing a
/// context takes longer than thousands of reads, so queues are kept for reuse.
class ReadQueue {
 public:
  static constexpr std::int64_t kBytes = 8 << 20;
  static constexpr std::int64_t kDepth = 256;

  [[nodiscard]] static std::unique_ptr<ReadQueue> take(std::string_view op);

  /// For a queue with nothing in flight. Any other is dropped, which waits for its reads.
  static void give_back(std::unique_ptr<ReadQueue> queue);

  explicit ReadQueue(std::string_view op);
  ReadQueue(const ReadQueue&) = delete;
  ReadQueue& operator=(const ReadQueue&) = delete;
  ~ReadQueue();

  [[nodiscard]] std::byte* buffer() const { return buffer_; }

  /// Whether the system allows the calls below.
  [[nodiscard]] bool open();

  /// Lists a read of `bytes` at `offset`, to `at` bytes into the buffer. The reads that have not
  /// been waited for must have numbers that differ by less than `kDepth`.
  void add(std::int64_t number, int fd, std::int64_t offset, std::int64_t bytes, std::int64_t at);

  /// Starts the reads that were listed.
  void submit();

  /// The bytes that a started read got, or minus its errno.
  [[nodiscard]] std::int64_t wait(std::string_view op, std::int64_t number);

 private:
  std::byte* buffer_;
  aio_context_t context_ = 0;
  std::int64_t num_listed_ = 0;
  std::array<iocb, kDepth> requests_{};
  std::array<iocb*, kDepth> listed_{};
  std::array<io_event, kDepth> events_{};
  std::array<std::int64_t, kDepth> results_{};
};

}  // namespace hopstore::disk
