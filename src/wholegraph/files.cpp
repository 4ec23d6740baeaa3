#include "hopstore/files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>

#include "comm/internal.h"
#include "hopstore/wholegraph.h"
#include "table/internal.h"
#include "table/same_files.h"
#include "wholegraph/checks.h"
#include "wholegraph/round_robin.h"

namespace hopstore::wholegraph {
namespace {

constexpr std::size_t kMaxFiles = 65535;

std::vector<RowFile> open_files(std::string_view op, std::span<const std::string> paths,
                                std::int64_t row_bytes) {
  if (paths.size() > kMaxFiles) {
    throw std::invalid_argument(
        message(op, "Expected at most ", kMaxFiles, " files, got ", paths.size(), "."));
  }
  std::vector<RowFile> files;
  try {
    for (const std::string& path : paths) files.push_back(raw_file(op, path, row_bytes));
  } catch (const std::system_error& error) {
    throw std::invalid_argument(error.what());
  }
  return files;
}

struct Share {
  RowPattern pattern;
  std::int64_t rows = 0;
};

Share share_of(std::string_view op, const Owners& owners, std::int64_t total, std::int64_t block) {
  const std::int64_t size = owners.offsets.back();
  if (block == 0) {
    if (total <= size) {
      return {{owners.begin()}, std::clamp(total, owners.begin(), owners.end()) - owners.begin()};
    }
    throw std::domain_error(
        message(op, "Expected files with at most the table's ", size, " rows, got ", total, "."));
  }
  const int ranks = owners.ranks();
  if (block < 0 || block > ceil_div(size, ranks)) {
    throw std::domain_error(message(op, "Expected round_robin_size in [0, ", ceil_div(size, ranks),
                                    "], a rank's rows, got ", block, "."));
  }
  const std::int64_t needed = ranks * dealt_rows(total, block, 0, ranks);
  const std::int64_t own = dealt_rows(total, block, owners.rank, ranks);
  if (needed > size || own > owners.end() - owners.begin()) {
    throw std::domain_error(message(op, "Expected a table of ", needed,
                                    " rows, shared evenly, for ", total, " rows in blocks of ",
                                    block, ", got one cut at ", describe(owners.offsets), "."));
  }
  return {{owners.rank * block, block, ranks * block}, own};
}

void require_sharded(std::string_view op, const Communicator& comm, const Table& table) {
  if (table.owners().ranks() != comm.size() || table.owners().rank != comm.rank()) {
    throw std::invalid_argument(message(op, "Expected a table of this communicator's ", comm.size(),
                                        " ranks, got one of ", table.owners().ranks(), "."));
  }
}

/// Collective. Whether another rank's `place` is the same file. On another host that depends on
/// whether the folder is shared, which a mark that its rank leaves beside the file shows.
bool is_taken(std::string_view op, const Communicator& comm, const std::string& place) {
  const std::vector<std::string> places = comm.all_gather(place, op);
  std::vector<int> rivals;
  for (int rank = 0; rank < comm.size() && !place.empty(); ++rank) {
    if (rank != comm.rank() && places[rank] == place) rivals.push_back(rank);
  }
  if (comm.num_hosts() == 1) return !rivals.empty();

  const auto numbers = gather_values(comm, op, std::random_device()());
  const auto mark = [&](int rank) {
    return std::filesystem::path(place).replace_filename(".hopstore-" + std::to_string(rank) + '-' +
                                                         std::to_string(numbers[rank]));
  };
  std::error_code ignored;
  const auto erase = [&](const std::filesystem::path* own) { remove(*own, ignored); };
  const std::filesystem::path own = mark(comm.rank());
  const std::unique_ptr<const std::filesystem::path, decltype(erase)> left(
      !rivals.empty() && std::ofstream(own) ? &own : nullptr, erase);
  comm.barrier(op);
  const bool is_seen =
      std::ranges::any_of(rivals, [&](int rank) { return exists(mark(rank), ignored); });
  comm.barrier(op);
  return is_seen;
}

}  // namespace

void load(std::string_view op, const Communicator& comm, const Table& table,
          std::span<const std::string> paths, std::int64_t round_robin, const Stream& stream) {
  comm.together(op, [&] {
    require_sharded(op, comm, table);
    const std::vector<RowFile> files =
        open_files(op, paths, dense_bytes(op, shape_of_rows(table, 1), table.dtype()));
    std::int64_t total = 0;
    for (const RowFile& file : files) total += file.rows;
    const Share share = share_of(op, table.owners(), total, round_robin);
    finish_work(op, table, stream);
    require_same_files(op, comm, files);
    comm.require_same(op, "round_robin_size", std::to_string(round_robin));
    read_rows(op, files, share.pattern, table.local().rows(0, share.rows), stream);
    note_own_writes(op, table, stream);
  });
}

void store(std::string_view op, const Communicator& comm, const Table& table,
           const std::string& path, const Stream& stream) {
  comm.together(op, [&] {
    require_sharded(op, comm, table);
    finish_work(op, table, stream);
    std::error_code ignored;
    const std::string place =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    const bool is_device = std::filesystem::is_character_file(path, ignored);
    if (is_taken(op, comm, is_device ? "" : place)) {
      throw std::invalid_argument(
          message(op, "Expected a file for each rank, got ", path, " on several."));
    }
    write_rows(op, path, table.local(), stream);
  });
}

}  // namespace hopstore::wholegraph
