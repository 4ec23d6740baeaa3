// Tables whose rows on GPUs are also read by other GPUs, or by other processes.
#pragma once

#include <initializer_list>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "hopstore/table.h"

namespace hopstore {

/// The GPUs over which a table's hot rows are divided.
struct PeerGroup {
  std::vector<Device> gpus;
  std::mutex mutex;
  /// The table as each GPU sees it, made at first use. None has a group, which would be a cycle.
  std::map<int, Table> views;
};

/// The same rows for the kernels of `reader`. The part must be shareable.
[[nodiscard]] Table::Part mapped_for(std::string_view op, const Table::Part& part, Device reader);

/// `table`, which each of `gpus` may then read. Its parts on a GPU must be shareable.
/// @throws std::invalid_argument if they are not, or if its own GPU is not among those.
[[nodiscard]] Table in_group(std::string_view op, const Table& table, std::vector<Device> gpus);

/// The view of `table` that a call with arguments on `devices` must use, unless that is `table`.
[[nodiscard]] std::optional<Table> peer_view(std::string_view op, const Table& table,
                                             std::initializer_list<Device> devices);

/// The table with those of its parts that are in a GPU's ordinary memory copied to shareable
/// memory, at the same version. Waits for that GPU.
/// @throws Unsupported if the GPU cannot share memory.
[[nodiscard]] Table shareable_copy(std::string_view op, const Table& table);

/// Whether no other table, array or pipeline holds what `shareable_copy` would copy, so that the
/// copy may take the table's place.
[[nodiscard]] bool can_move(const Table& table);

}  // namespace hopstore
