// WholeGraph's rules over this library's tables. The C API and pylibwholegraph both translate to
// it.
//
// `op` names the caller in errors, whose types stand for WholeGraph's codes: std::invalid_argument
// and std::out_of_range for INVALID_INPUT, std::domain_error for INVALID_VALUE, and a plain
// std::logic_error for LOGIC_ERROR. Tables are flat, or across hosts. Arguments may be on the host
// or on a GPU, and a call runs where `Table::gather` would.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "hopstore/sharding.h"

namespace hopstore::wholegraph {

// These have WholeGraph's numbers. On one host all types are the same memory, and differ in the
// views that they allow. Only the distributed and hierarchy types can span hosts.
enum class MemoryType : std::uint8_t { kNone, kContinuous, kChunked, kDistributed, kHierarchy };
enum class Location : std::uint8_t { kNone, kDevice, kHost };

/// What a table was allocated as. The default stands for an array of the caller's own.
struct Memory {
  Communicator comm;
  MemoryType type = MemoryType::kNone;
  Location location = Location::kNone;

  /// Whether a program may ask for a view of all rows, and for views of other ranks' rows.
  [[nodiscard]] bool offers_whole() const {
    return type == MemoryType::kContinuous ||
           (type == MemoryType::kChunked && location == Location::kHost);
  }
  [[nodiscard]] bool offers_chunks() const {
    return type == MemoryType::kContinuous || type == MemoryType::kChunked;
  }

  /// Whether `scatter` is collective.
  [[nodiscard]] bool scatters_together() const {
    return type == MemoryType::kDistributed || type == MemoryType::kHierarchy;
  }
};

/// Whether `allocate` can succeed. `gpu` is the one that this rank uses, or the CPU for none.
[[nodiscard]] bool supports(const Memory& memory, Device gpu);

/// @throws Unsupported if the ranks are on several hosts, and the type needs one.
void require_reachable(std::string_view op, const Memory& memory);

/// Collective. Zeros: on `gpu` or pinned for it, by the location, or without a GPU on the host.
/// @throws std::domain_error unless the partition is positive and sums to the rows.
/// @throws Unsupported for a type or location of `kNone`, and as `require_reachable` does.
[[nodiscard]] Table allocate(std::string_view op, const Memory& memory, Device gpu,
                             const Shape& shape, DType dtype,
                             const std::optional<Partition>& partition, const Stream& stream = {});

/// A view, half-open on each axis, where -1 is the start or the end. It must not be empty.
[[nodiscard]] Table sub_table(std::string_view op, const Table& table,
                              std::span<const std::int64_t> starts,
                              std::span<const std::int64_t> ends);

/// Sets `out[i]` to row `ids[i]`, unless that is negative. The table is 1-D or 2-D, and a 1-D one
/// also takes [n, 1]. Ids are int32 or int64. Floats convert to floats by way of float32 if one is
/// of 16 bits, and integers to integers as C casts them. Collective only across hosts.
void gather(std::string_view op, const Table& table, const ArrayView& ids, const ArrayView& out,
            const Stream& stream = {});

/// The same into a new array on the device of `ids`, with zeros for a negative id.
[[nodiscard]] Array gather_rows(std::string_view op, const Table& table, const ArrayView& ids,
                                DType dtype, const Stream& stream = {});

/// The reverse of `gather`, in which the last of repeated ids wins. For the distributed and
/// hierarchy types it is collective, and lies between two barriers.
void scatter(std::string_view op, const Memory& memory, const Table& table, const ArrayView& ids,
             const ArrayView& rows, const Stream& stream = {});

/// Collective. Fills a table that is sharded over `comm` from raw files, which may have fewer rows.
/// With `round_robin`, blocks of that many rows are dealt to the ranks in turn. Nothing is written
/// unless all ranks find the files sound.
/// @throws std::invalid_argument for a file that cannot be opened or ends within a row.
/// @throws std::domain_error if the rows do not fit.
void load(std::string_view op, const Communicator& comm, const Table& table,
          std::span<const std::string> paths, std::int64_t round_robin, const Stream& stream = {});

/// Collective. Between two barriers, each rank writes its own rows to its own file.
void store(std::string_view op, const Communicator& comm, const Table& table,
           const std::string& path, const Stream& stream = {});

/// 1-D tables.
struct Csr {
  Table row_ptr;                                ///< int64.
  Table columns;                                ///< int32 or int64.
  std::optional<Table> weights = std::nullopt;  ///< float32 or float64, one per edge.
};

struct NeighborOptions {
  std::int64_t max_count = 0;  ///< Of a centre. 0 or less takes all.
  std::uint64_t seed = 0;
  bool with_centers = false;
  bool with_edges = false;
};

/// Dense arrays on the device of the centres. One that was not asked for has no shape.
struct Neighbors {
  Array offsets;  ///< [n + 1] int32: where each centre's edges start.
  Array columns;  ///< [m] In the dtype of the graph's.
  Array centers;  ///< [m] int32 positions among the centres.
  Array edges;    ///< [m] int64 positions in the graph's columns.
};

/// One hop without replacement, by weight if there are weights, with WholeGraph's random numbers.
/// Collective only if a table is across hosts, and then the CPU picks. Waits for `stream`.
/// @throws std::domain_error if a weight that enters a draw is negative or NaN.
[[nodiscard]] Neighbors sample(std::string_view op, const Csr& graph, const ArrayView& centers,
                               const NeighborOptions& options, const Stream& stream = {});

/// Dense arrays on the GPU of the inputs, or on the host if both are there.
struct Unique {
  Array nodes;    ///< The targets as given, then the other neighbours as they first appear.
  Array mapping;  ///< int32: each neighbour's first position in `nodes`.
};

/// The inputs are 1-D, both int32 or both int64, and may hold any value. Waits for `stream`.
[[nodiscard]] Unique append_unique(std::string_view op, const ArrayView& targets,
                                   const ArrayView& neighbors, const Stream& stream = {});

struct CsrArrays {
  ArrayView row_ptr;
  ArrayView columns;
};

/// Makes row `i` of `out` the column `i` and then row `i` of `graph`. All arrays are 1-D and int32
/// or int64, and those of `out` have the dtypes of `graph` and just the room. Complete on return.
void add_self_loops(std::string_view op, const CsrArrays& graph, const CsrArrays& out,
                    const Stream& stream = {});

/// Fill a 1-D array on the host from the start of a stream: int32 or int64 with integers of 0 or
/// more, and float32 with base-2 logarithms of uniform numbers.
void random_integers(std::string_view op, std::uint64_t seed, std::uint64_t subsequence,
                     const ArrayView& out);
void random_exponentials(std::string_view op, std::uint64_t seed, std::uint64_t subsequence,
                         const ArrayView& out);

/// [count, D] on the host, for the call that tests allocation callbacks: row `i` is the 1-D `input`
/// plus `i`, in its dtype.
[[nodiscard]] Array test_rows(std::string_view op, const ArrayView& input, std::int64_t count,
                              const Stream& stream = {});

}  // namespace hopstore::wholegraph
