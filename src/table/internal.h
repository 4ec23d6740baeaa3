// What the layers above may do with tables, beyond the public interface.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "hopstore/table.h"
#include "memory/gpu_queue.h"

namespace hopstore {

struct OnDisk;
struct PeerGroup;
struct Spread;

/// @throws std::invalid_argument if the shape has no dimension.
void require_rows(std::string_view op, const Shape& shape);

/// `Table::zeros`, with errors that name `op`.
[[nodiscard]] Table zero_table(std::string_view op, const Shape& shape, DType dtype,
                               Placement where, const Stream& stream);

/// `Table::zeros` on the host, with errors that name `op`.
[[nodiscard]] Table shared_table(std::string_view op, const Shape& shape, DType dtype);

/// A dense table, which on a GPU is not initialised.
[[nodiscard]] Table new_table(std::string_view op, const Shape& shape, DType dtype,
                              Placement where);

/// Fills `target`, on any device, with the rows from `first` on. Complete on return.
void copy_rows(std::string_view op, const Table& table, std::int64_t first, const ArrayView& target,
               const Stream& stream);

/// The shape of `count` rows.
[[nodiscard]] Shape shape_of_rows(const Table& table, std::int64_t count);

[[nodiscard]] bool overlaps(const Table& table, const ArrayView& array);

[[nodiscard]] bool spans_hosts(const Table& table);

/// Changes its `version()`. Across hosts, every rank does so once all have written.
void note_write(const Table& table);

/// Tells its regions that the CPU has read so many rows at random.
void note_reads(const Table& table, std::int64_t count);

/// Whether all rows of the table are in a GPU's memory, and none on another host.
[[nodiscard]] bool is_wholly_on_gpu(const Table& table);

/// Waits for what is queued on the stream, which may read or write the table, if a GPU can do so.
void finish_work(std::string_view op, const Table& table, const Stream& stream);

/// `Table::gather_into` on the CPU, for ids that are known to be rows and that nobody else can
/// change, and an `out` that is apart from the table.
void gather_checked(const Table& table, std::span<const std::int64_t> ids, const ArrayView& out);

/// Queues the same on a GPU that can read the table. `ids` is dense and int64, and a negative one
/// leaves its row of `out` alone.
void gather_checked(const gpu::Queue& queue, const Table& table, const ArrayView& ids,
                    const ArrayView& out);

/// Queues a scatter under the same rules. It overwrites `ids`.
void scatter_checked(const gpu::Queue& queue, const Table& table, const ArrayView& ids,
                     const ArrayView& rows);

struct TableInternals {
  /// The view for a `RowFinder`, of a table that GPUs can read.
  /// @throws std::invalid_argument if its rows are not aligned.
  [[nodiscard]] static TableView gpu_view(std::string_view op, const Table& table);

  /// Null unless the table stays on disk.
  [[nodiscard]] static std::shared_ptr<OnDisk> disk(const Table& table);

  /// The same table, whose gathers go to `disk` if that is not null.
  [[nodiscard]] static Table with_disk(const Table& table, std::shared_ptr<OnDisk> disk);

  /// Null unless the table is divided over a group of GPUs.
  [[nodiscard]] static const std::shared_ptr<PeerGroup>& group(const Table& table);
  [[nodiscard]] static Table with_group(const Table& table, std::shared_ptr<PeerGroup> group);

  /// Null unless the table is sharded across hosts. Its parts are then this host's rows alone.
  [[nodiscard]] static const std::shared_ptr<const Spread>& spread(const Table& table);
  [[nodiscard]] static Table with_spread(Spread spread, Owners owners);

  /// For gathers from a flat pinned table: the same rows, of which `gpu` has copies of `hot`. Those
  /// are distinct and checked. The copies miss later writes.
  [[nodiscard]] static Table with_copies(std::string_view op, const Table& table, Device gpu,
                                         std::span<const std::int64_t> hot, const Stream& stream);

  /// The row map on the host, if there is one.
  [[nodiscard]] static std::optional<Array> row_map(std::string_view op, const Table& table);

  /// Whether `table` has no copies.
  [[nodiscard]] static bool is_only_handle(const Table& table);
};

}  // namespace hopstore
