// What carries bytes between hosts. hopstore has no network protocol of its own: a transport is a
// thin layer over an engine such as gloo, MPI or NCCL.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hopstore/array.h"

namespace hopstore {

using Seconds = std::chrono::duration<double>;

/// Connects ranks that are numbered from 0. One thread at a time uses it. `op` names the caller in
/// errors.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// Such as "gloo".
  [[nodiscard]] virtual std::string engine() const = 0;

  /// Ranks that have one name here share memory. By default it is `host_name()`.
  [[nodiscard]] virtual std::string host() const;

  /// Whether it may be used while another thread uses the engine, as a loader's thread does.
  [[nodiscard]] virtual bool is_thread_safe() const = 0;

  /// Sends `sends[r]` to rank `r`, and fills `receives[r]` with what that sends, which is of that
  /// size. All are dense. Those without data, among them this rank's own, are left out, and only
  /// the ranks at their other ends need make the call.
  ///
  /// It holds on to the arrays while the engine may touch them, also after it has thrown. Then it
  /// can only be closed.
  /// @throws CommError that names the rank, if one has gone or is later than `timeout`.
  virtual void exchange(std::string_view op, std::span<const Array> sends,
                        std::span<const Array> receives, Seconds timeout) = 0;

  /// A transport of `members`, numbered in that order, whose traffic is apart from this one's. They
  /// alone call it, with a `channel` above that of any transport in any of their processes.
  [[nodiscard]] virtual std::shared_ptr<Transport> split(std::string_view op,
                                                         const std::vector<int>& members,
                                                         int channel, Seconds timeout) = 0;

  /// Leaves without waiting. `failure` is empty, or says why, for the ranks that wait for this one.
  virtual void close(std::string_view failure) noexcept = 0;
};

}  // namespace hopstore
