// Edges on their way through scratch files.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ingest/scratch_file.h"

namespace hopstore::ingest {

/// An edge is a record of words: its ends, its id, perhaps its time, and any payload.
using Word = std::uint64_t;

/// Takes a number to sort by from a record.
struct Field {
  int word = 0;
  int shift = 0;
  Word mask = 0;  ///< 0 for a field that is the same in all records.

  Word operator()(const Word* record) const { return (record[word] >> shift) & mask; }
};

inline constexpr Field kDestination{0, 32, 0xFFFFFFFF};
inline constexpr Field kSource{0, 0, 0xFFFFFFFF};
inline constexpr Field kEdgeId{1, 0, ~Word{0}};
inline constexpr Field kTime{2, 0, ~Word{0}};  ///< With the sign bit flipped, to sort as unsigned.

/// The range of a field over some records.
struct Extent {
  Word least = ~Word{0};
  Word most = 0;

  void add(const Word* records, std::int64_t count, std::int64_t words, Field field) {
    for (std::int64_t i = 0; i < count; ++i) {
      least = std::min(least, field(records + (i * words)));
      most = std::max(most, field(records + (i * words)));
    }
  }
};

/// Records in a file, divided into buckets by ranges of one field. Each run that is written is
/// divided by itself, so the range of the field need not be known in advance. Records whose fields
/// are equal are read in the order that they were written.
class Spill {
 public:
  static constexpr int kBits = 10;
  static constexpr int kBuckets = 1 << kBits;

  /// No record's `field` may be below `least`.
  Spill(const std::string& folder, std::int64_t words, Field field, Word least = 0);

  /// Appends a run of fewer than 2^32 records. `buffer` has room for them.
  void write(std::span<const Word> records, Word* buffer);

  /// The number of records in a bucket.
  [[nodiscard]] std::int64_t size(int bucket) const;

  /// Where a reader of a bucket is.
  struct Cursor {
    int bucket = 0;
    std::size_t run = 0;
    std::int64_t done = 0;
  };

  /// Reads up to `count` more records, and returns how many there were. Thread-safe.
  std::int64_t read(Cursor& cursor, std::int64_t count, Word* records) const;

 private:
  struct Run {
    std::int64_t offset = 0;
    int shift = 0;
    std::vector<std::uint32_t> starts;
  };

  [[nodiscard]] std::int64_t start(const Run& run, int bucket) const;

  ScratchFile file_;
  std::int64_t words_;
  Field field_;
  Word least_;
  int shift_ = 0;  // A record's bucket is `(field - least) >> shift`. It grows from run to run.
  std::vector<Run> runs_;
};

}  // namespace hopstore::ingest
