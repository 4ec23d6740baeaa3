// What the layers above may do with a communicator, beyond the public interface.
#pragma once

#include <string_view>
#include <type_traits>
#include <vector>

#include "core/descriptor.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/comm.h"
#include "hopstore/error.h"

namespace hopstore {

struct CommInternals {
  /// Collective. The ranks on this host that have `id`.
  [[nodiscard]] static Communicator meet(const UniqueId& id, int rank, int size, Seconds timeout);

  /// Collective. Each rank's `fd` in rank order, as descriptors of this process. There is none for
  /// this rank itself, nor for one that passes -1 or is on another host.
  [[nodiscard]] static std::vector<Descriptor> share(const Communicator& comm, std::string_view op,
                                                     int fd);
};

/// Collective. Each rank's `value`, in rank order.
template <typename T>
  requires std::is_trivially_copyable_v<T>
[[nodiscard]] std::vector<T> gather_values(const Communicator& comm, std::string_view op,
                                           const T& value) {
  std::vector<T> values;
  for (const std::string& bytes :
       comm.all_gather({reinterpret_cast<const char*>(&value), sizeof(T)}, op)) {
    if (bytes.size() != sizeof(T)) {
      throw CommError(message(op, "Expected rank ", values.size(), " to send ", sizeof(T),
                              " bytes, got ", bytes.size(), "."));
    }
    T& copy = values.emplace_back();
    bytes.copy(reinterpret_cast<char*>(&copy), sizeof(T));
  }
  return values;
}

/// `Communicator::together`, for a step that has a result.
template <typename Step>
[[nodiscard]] auto made_together(const Communicator& comm, std::string_view op, const Step& step) {
  std::optional<decltype(step())> result;
  comm.together(op, [&] { result.emplace(step()); });
  return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace hopstore
