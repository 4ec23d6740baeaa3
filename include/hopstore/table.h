#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/region.h"
#include "hopstore/stream.h"
#include "hopstore/table_view.h"

namespace hopstore {

/// Which rank owns which rows of a table, and which rank this is.
struct Owners {
  std::vector<std::int64_t> offsets;  ///< [ranks + 1] The first row of each, and the end.
  int rank = 0;

  [[nodiscard]] int ranks() const { return static_cast<int>(offsets.size()) - 1; }
  [[nodiscard]] std::int64_t begin() const { return offsets[rank]; }
  [[nodiscard]] std::int64_t end() const { return offsets[rank + 1]; }
};

/// Departures from the rules of `gather_into` and `scatter`.
struct AccessOptions {
  bool skip_negative = false;  ///< A negative id is no error, and its row is not written.
  bool wrap_integers = false;  ///< A scatter converts as a gather does, and refuses no value.
};

enum class Reduce : std::uint8_t { kSum, kMean, kMax };

struct AggregateOptions {
  Reduce reduce = Reduce::kMean;
  /// [ids] Each multiplies its row first. A mean still divides by the number of rows.
  std::optional<ArrayView> weights = std::nullopt;
};

/// The dtype that `Table::aggregate` computes in and returns: float32 if that holds every value of
/// `dtype`, and else float64.
[[nodiscard]] DType aggregate_dtype(DType dtype);

/// Rows of one shape and dtype, addressed by id. A `Table` is a handle: copies share the rows.
///
/// All calls are thread-safe. A row that is gathered while it is being scattered may be torn.
/// Ids are 1-D arrays of any integer dtype, with any stride.
///
/// Arguments may be on the host or on a GPU, wherever the table is, but one call uses one GPU.
/// It runs there if the table is there, or if the table is pinned and ids or results are there. A
/// gather from a GPU's memory to its memory waits for the check of the ids alone. All other calls
/// are complete when they return. hopstore/hosts.h has the rules for a table across hosts.
class Table {
 public:
  /// Rows, and the region that keeps them alive.
  struct Part {
    std::shared_ptr<Region> region;
    ArrayView rows;
  };

  /// Zeros; on the host, in shared memory. `shape[0]` is the number of rows.
  /// @throws OutOfMemory if they do not fit.
  [[nodiscard]] static Table zeros(const Shape& shape, DType dtype, Placement where = {},
                                   const Stream& stream = {});

  /// A dense copy of `rows`, by default on their device.
  [[nodiscard]] static Table copy_of(const ArrayView& rows,
                                     std::optional<Placement> where = std::nullopt,
                                     const Stream& stream = {});

  /// Uses `rows` where they are, whatever their strides. The table holds on to `keep`.
  [[nodiscard]] static Table borrow(const ArrayView& rows, std::shared_ptr<void> keep = nullptr,
                                    bool writable = true);

  /// The same for host memory that the caller has pinned, so that GPUs read it directly.
  /// @throws std::invalid_argument if it is not pinned.
  [[nodiscard]] static Table borrow_pinned(const ArrayView& rows,
                                           std::shared_ptr<void> keep = nullptr,
                                           bool writable = true);

  /// Maps the dense rows that start `offset` bytes into an open file, in constant time. Writes to
  /// the table never reach the file. Duplicates `fd`.
  /// @throws std::invalid_argument if the file, called `name` in the message, is too short.
  [[nodiscard]] static Table map_file(int fd, std::string_view name, std::int64_t offset,
                                      const Shape& shape, DType dtype);

  /// Rows that start `offset` bytes into a shared or mapped region. They are dense unless `strides`
  /// are given, none of them negative.
  /// @throws std::invalid_argument if the region does not hold them.
  [[nodiscard]] static Table in_region(std::shared_ptr<Region> region, std::int64_t offset,
                                       const Shape& shape, DType dtype, const Shape& strides = {});

  /// Joins parts, some of which may be empty, without a copy. They must agree in dtype, row shape
  /// and the strides within a row. With `row_map`, a permutation, row `i` of the table is row
  /// `row_map[i]` of the joined parts. If one part is on a GPU, the others must be there or pinned.
  [[nodiscard]] static Table from_parts(std::vector<Part> parts,
                                        const std::optional<ArrayView>& row_map = std::nullopt);

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] std::int64_t num_rows() const { return shape()[0]; }
  [[nodiscard]] const std::vector<Part>& parts() const;

  /// The GPU that holds any of the rows; else pinned if all of them are; else the host.
  [[nodiscard]] Placement placement() const;

  /// The rows that are in a GPU's memory: all of them, none, or a tiered table's hot ones.
  [[nodiscard]] std::int64_t rows_on_gpu() const;

  /// For the CPU's kernels. Its rows must be in host memory.
  [[nodiscard]] TableView view() const;

  /// This table if all of it is at `where`, and else a dense copy there, which is not sharded.
  [[nodiscard]] Table to(Placement where, const Stream& stream = {}) const;

  /// A copy with `hot_rows` rows on `gpu` and the rest pinned. Ids keep their meaning. The hot rows
  /// are those that `order` lists first, and after those the lowest that it does not list. With an
  /// order the GPU also holds a map of 8 bytes a row.
  /// @throws std::invalid_argument if `order` repeats a row.
  [[nodiscard]] Table tiered(Device gpu, std::int64_t hot_rows,
                             const std::optional<ArrayView>& order = std::nullopt,
                             const Stream& stream = {}) const;

  /// Like `tiered`, with the hot rows divided over `gpus` in that order: `hot_rows / gpus.size()`
  /// each, and what is left to the last. A gather or scatter is one kernel on whichever of them has
  /// its arguments, or else on the first, which is the table's placement and that of `stream`.
  /// @throws std::invalid_argument if a GPU is listed twice, or has no peer access to another.
  /// @throws Unsupported if one cannot share its memory.
  [[nodiscard]] Table tiered_over(const std::vector<Device>& gpus, std::int64_t hot_rows,
                                  const std::optional<ArrayView>& order = std::nullopt,
                                  const Stream& stream = {}) const;

  /// The GPUs that hold its hot rows and can read all rows: those of `tiered_over`, one, or none.
  [[nodiscard]] std::vector<Device> gpus() const;

  /// The same rows with another of `gpus()` as their placement, as a loader for that one needs.
  /// @throws std::invalid_argument for any other device.
  [[nodiscard]] Table seen_from(Device gpu) const;

  /// The most `hot_rows` with which `tiered` takes at most `bytes` on the GPU, its map included.
  /// @throws std::invalid_argument if the map alone takes more.
  [[nodiscard]] std::int64_t hot_rows_within(std::int64_t bytes, bool ordered) const;

  /// Whether it has one part and no row map, and is on one host.
  [[nodiscard]] bool is_flat() const;

  /// All rows, without a copy. The result keeps them alive.
  /// @throws std::invalid_argument unless the table is flat.
  [[nodiscard]] Array whole() const;

  /// The same for the rows that this rank owns, which are all unless the table is sharded.
  [[nodiscard]] Array local() const;

  [[nodiscard]] const Owners& owners() const;

  /// The same rows with other owners. It moves nothing.
  /// @throws std::invalid_argument unless the offsets rise from 0 to the number of rows.
  [[nodiscard]] Table owned_as(Owners owners) const;

  /// A view of the indices [begin, end) along an axis of a flat table. Rows keep their owners.
  /// @throws std::out_of_range unless 0 <= begin <= end <= the axis's extent.
  [[nodiscard]] Table slice(int axis, std::int64_t begin, std::int64_t end) const;

  /// Changes with each scatter, also one by another process that shares the rows.
  [[nodiscard]] std::uint64_t version() const;

  /// The rows `ids`, in that order, as a dense array on the device of `ids`.
  ///
  /// Conversion to `dtype` rounds floats to nearest even. Floats become integers by truncation and
  /// saturate, with NaN as 0; integers wrap; any value but 0 is true.
  /// @throws std::out_of_range if an id is not a row.
  [[nodiscard]] Array gather(const ArrayView& ids, std::optional<DType> dtype = std::nullopt,
                             const Stream& stream = {}) const;

  /// Like `gather`, into `out` of shape [ids, row shape...] and any dtype and strides. If the call
  /// throws, `out` is unchanged.
  void gather_into(const ArrayView& ids, const ArrayView& out, const Stream& stream = {},
                   const AccessOptions& options = {}) const;

  /// Sets row `ids[i]` to `rows[i]`; of repeated ids the last wins. Float tables round what they
  /// get, and others refuse a value that they cannot hold. If the call throws, nothing is written.
  void scatter(const ArrayView& ids, const ArrayView& rows, const Stream& stream = {},
               const AccessOptions& options = {}) const;

  /// One row for each segment `ids[offsets[i]:offsets[i + 1]]`, on the device of `ids`. An empty
  /// one gives zeros. Rows are added in their order, so every backend gives the same bits, unless
  /// the table is across hosts: there the owners reduce their own.
  /// @throws std::invalid_argument unless the offsets rise from 0 to the number of ids.
  [[nodiscard]] Array aggregate(const ArrayView& ids, const ArrayView& offsets,
                                const AggregateOptions& options = {},
                                const Stream& stream = {}) const;

 private:
  friend struct TableInternals;
  struct State;
  explicit Table(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace hopstore
