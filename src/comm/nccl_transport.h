#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "comm/backoff.h"
#include "comm/nccl_library.h"
#include "hopstore/device.h"
#include "hopstore/transport.h"
#include "memory/gpu_queue.h"

namespace hopstore::comm {

/// Carries arrays of one GPU, on which no queued work may remain, and host arrays by way of that
/// GPU. Both ends of a message must be of one kind. Nothing is in flight between calls.
class NcclTransport final : public Transport {
 public:
  /// Begins to connect, and does not wait.
  NcclTransport(std::string_view op, const NcclId& id, int rank, int size, Device gpu);
  ~NcclTransport() override;

  /// Whether all ranks have joined.
  [[nodiscard]] bool is_connected(std::string_view op);
  void await_connection(std::string_view op, Seconds timeout);

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] std::string engine() const override { return "nccl"; }

  /// Two communicators that are in flight at once can deadlock.
  [[nodiscard]] bool is_thread_safe() const override { return false; }

  void exchange(std::string_view op, std::span<const Array> sends, std::span<const Array> receives,
                Seconds timeout) override;
  [[nodiscard]] std::shared_ptr<Transport> split(std::string_view op,
                                                 const std::vector<int>& members, int channel,
                                                 Seconds timeout) override;
  void close(std::string_view failure) noexcept override;

 private:
  [[nodiscard]] bool is_settled(std::string_view op, std::string_view action) const;

  /// Of arrays on the GPU.
  void transfer(const gpu::Queue& queue, std::span<const Array> sends,
                std::span<const Array> receives, Backoff& backoff);

  const Nccl& nccl_;
  int rank_;
  int size_;
  Device gpu_;
  gpu::OwnStream stream_;
  void* comm_ = nullptr;
  bool is_connected_ = false;
  pid_t process_;
  std::thread::id user_ = std::this_thread::get_id();
};

}  // namespace hopstore::comm
