// What the layers above use of a communicator that spans hosts.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "comm/attendance.h"
#include "hopstore/array.h"
#include "hopstore/comm.h"

namespace hopstore {

/// Collective. Runs a read or write of data that is sharded across the hosts of `comm`, as
/// `Communicator::together` does. `step` gets the communicator to use: inside another such step it
/// is that one's, and it joins that step. That is how a loader's reads take its lane.
void across_hosts(const Communicator& comm, std::string_view op,
                  const std::function<void(const Communicator&)>& step);

/// The same for a step that has a result.
template <typename Step>
[[nodiscard]] auto made_across_hosts(const Communicator& comm, std::string_view op,
                                     const Step& step) {
  std::optional<decltype(step(comm))> result;
  across_hosts(comm, op, [&](const Communicator& used) { result.emplace(step(used)); });
  return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access)
}

/// Whether this thread is in a step of `across_hosts`.
[[nodiscard]] bool is_across_hosts();

/// The lowest rank on this one's host.
[[nodiscard]] int first_on_host(const Communicator& comm);

/// The values of a message from `rank`.
/// @throws CommError unless its bytes are a whole number of them, or else `count` if that is given.
[[nodiscard]] Array values_from(std::string_view op, int rank, const Array& bytes, DType dtype,
                                std::optional<std::int64_t> count = std::nullopt);

/// @throws CommError unless all `ids` that `rank` has sent are in [begin, end).
void require_sent_within(std::string_view op, int rank, std::span<const std::int64_t> ids,
                         std::int64_t begin, std::int64_t end);

struct HostsInternals {
  /// Collective. Sends the bytes of the dense host array `parts[r]` to rank `r`, and returns each
  /// rank's as uint8. An array without data has none. Only the library may own them. It also
  /// works on one host.
  [[nodiscard]] static std::vector<Array> trade(const Communicator& comm, std::string_view op,
                                                std::span<const Array> parts);

  /// Collective. Whether `ship` works for each rank's `gpu`. All must have NCCL and a GPU
  /// of their own, which is that of their first call.
  [[nodiscard]] static bool connect_gpus(const Communicator& comm, std::string_view op, Device gpu);

  /// Collective. Runs `steps`, in which ranks `ship` what both ends expect. Nothing there can carry
  /// an error, so one that it throws ends the communicator.
  static void stream(const Communicator& comm, std::string_view op,
                     const std::function<void()>& steps);

  /// `Transport::exchange`, within `stream`. Arrays `on_gpus` are complete on this rank's.
  static void ship(const Communicator& comm, std::string_view op, std::span<const Array> sends,
                   std::span<const Array> receives, bool on_gpus);

  /// Collective. The same ranks on connections of their own, for another thread. It is used again
  /// once all ranks have dropped it, and goes on when `comm` is closed. If it fails, so does
  /// `comm`.
  /// @throws Unsupported if the engine serves one thread only.
  [[nodiscard]] static Communicator open_lane(const Communicator& comm, std::string_view op);

  /// That of the communicator which opened `lane`. It lasts as long as the lane.
  [[nodiscard]] static comm::Attendance& attendance(const Communicator& lane);

  /// Ends it, and tells the ranks that wait for this one why.
  static void abandon(const Communicator& comm, std::string_view reason) noexcept;

  static void count_rows(const Communicator& comm, std::int64_t remote, std::int64_t cached);

  /// Collective, among `members` alone. `id` is the first one's.
  [[nodiscard]] static Communicator split(const Communicator& comm, std::string_view op,
                                          const std::vector<int>& members, const UniqueId& id,
                                          int channel);

  /// Above the channel of any transport in this process.
  [[nodiscard]] static int free_channel();
};

}  // namespace hopstore
