// Where the rows of a table lie that is sharded across hosts.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "hopstore/comm.h"
#include "hopstore/table.h"

namespace hopstore {

class RemoteCache;

/// Consecutive ranks on one host, any of which can answer for all their rows. As a rule a host has
/// one run, but a launcher may also deal ranks to the hosts in turn.
struct Run {
  int first_rank = 0;
  int ranks = 0;
  bool is_here = false;
  std::int64_t shift = 0;  ///< If it is here, what takes a row's id to its place in `held`.
};

struct Spread {
  /// A table and its views have one.
  struct Shared {
    /// Writes are collective, so this process's count of them is that of all ranks.
    std::atomic<std::uint64_t> version{0};
    std::mutex mutex;
    std::shared_ptr<const RemoteCache> cache;
  };

  Communicator comm;
  std::string name;  ///< The same on all ranks, which thereby notice reads of different tables.
  std::vector<Run> runs;
  std::vector<std::int64_t> bounds;  ///< [runs + 1] The first row of each, and the end.
  /// The rows of this host's runs. A spare one follows each run, so that a graph's `indptr` has the
  /// end of its last node, and so that no host's memory is empty.
  Table held;
  bool travels_on_gpus = false;
  std::shared_ptr<Shared> shared = std::make_shared<Shared>();
  std::shared_ptr<const Spread> base = nullptr;  ///< Of a view: that of the whole table.
  std::int64_t first_row = 0;                    ///< In that.
  std::vector<std::int64_t> edge_offsets = {};   ///< Of a graph's `indptr`: each rank's edges.

  /// The run of this rank.
  [[nodiscard]] std::size_t own_run() const;

  /// The rank that answers this one for a run on another host.
  [[nodiscard]] int server_of(std::size_t run) const {
    return runs[run].first_rank + (comm.rank() % runs[run].ranks);
  }

  /// What a collective call on the table is called.
  [[nodiscard]] std::string call(std::string_view op) const;

  /// Null if there is none. A view does not read it.
  [[nodiscard]] std::shared_ptr<const RemoteCache> current_cache() const;
};

/// [ranks + 1] Where each rank's rows start in this host's `held`, spare ones included.
[[nodiscard]] std::vector<std::int64_t> held_offsets(const Communicator& comm,
                                                     const std::vector<std::int64_t>& offsets);

/// Collective. The table whose rows on this host are `held`.
[[nodiscard]] Table spread_table(std::string_view op, const Communicator& comm, Table held,
                                 const std::vector<std::int64_t>& offsets);

/// That of `Table::slice`.
[[nodiscard]] Spread sliced(const std::shared_ptr<const Spread>& spread, int axis,
                            std::int64_t begin, std::int64_t end);

}  // namespace hopstore
