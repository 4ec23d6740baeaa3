// Rows in raw files: packed, in this machine's byte order, and without a header of their own.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "hopstore/array.h"
#include "hopstore/stream.h"

namespace hopstore {

struct RowFile {
  std::string path;
  std::int64_t rows = 0;
  std::int64_t offset = 0;  ///< Of the first row, in bytes.
};

/// Which rows to read: runs of `run` rows that start `period` apart, from row `first` on.
struct RowPattern {
  std::int64_t first = 0;
  std::int64_t run = 1;
  std::int64_t period = 1;
};

// In each function `op` names the caller in errors, and a failed system call is a
// std::system_error that names the file.

/// Describes a file that holds nothing but rows of `row_bytes`.
/// @throws std::invalid_argument if it is no regular file, or ends within a row.
[[nodiscard]] RowFile raw_file(std::string_view op, const std::string& path,
                               std::int64_t row_bytes);

/// A short text that tells lists of files apart, for ranks to compare.
[[nodiscard]] std::string describe_files(std::span<const RowFile> files);

/// Fills `target`, which may be strided or on a GPU, with rows of the files laid end to end. It
/// reads in parallel, in bounded memory, and is complete on return.
/// @throws std::invalid_argument if the files have too few rows.
void read_rows(std::string_view op, std::span<const RowFile> files, const RowPattern& pattern,
               const ArrayView& target, const Stream& stream = {});

/// Makes `rows` the contents of a file. A regular file is replaced whole or left as it was.
void write_rows(std::string_view op, const std::string& path, const ArrayView& rows,
                const Stream& stream = {});

}  // namespace hopstore
