// The memory of an import's tables that grow with the number of nodes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace hopstore::ingest {

/// Gives out memory up to a limit, and beyond that mapped scratch files, which the system may
/// evict.
class Allowance {
 public:
  Allowance(std::string folder, std::int64_t bytes)
      : folder_(std::move(folder)), left_(std::make_shared<std::atomic<std::int64_t>>(bytes)) {}

  /// Zeroed bytes, which count until their last reference dies.
  [[nodiscard]] std::shared_ptr<void> take(std::int64_t bytes);

  /// Where scratch files go.
  [[nodiscard]] const std::string& folder() const { return folder_; }

  /// Whether a file ever stood in for memory.
  [[nodiscard]] bool was_exceeded() const { return was_exceeded_; }

 private:
  std::string folder_;
  std::shared_ptr<std::atomic<std::int64_t>> left_;
  std::atomic<bool> was_exceeded_{false};
};

/// Room for values in an allowance, which start as zeros.
template <typename T>
class Room {
 public:
  /// Makes room for at least `count` values, and keeps those that are there.
  void grow(Allowance& allowance, std::int64_t count) {
    if (count <= size_) return;
    Room larger;
    larger.reset(allowance, std::max(count, 2 * size_));
    std::copy_n(data(), size_, larger.data());
    *this = std::move(larger);
  }

  /// Makes it `count` zeros.
  void reset(Allowance& allowance, std::int64_t count) {
    *this = {};
    memory_ = allowance.take(count * static_cast<std::int64_t>(sizeof(T)));
    size_ = count;
  }

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::int64_t size() const { return size_; }
  T& operator[](std::int64_t index) const { return data()[index]; }

 private:
  std::shared_ptr<void> memory_;
  std::int64_t size_ = 0;
};

}  // namespace hopstore::ingest
