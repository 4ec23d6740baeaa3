// The fast path for delimited text: lines of bare numbers, as machines write them.
#pragma once

#include <cstdint>
#include <string_view>

#include "hopstore/array.h"

namespace hopstore::ingest {

/// Parses lines that each end in LF or CRLF. `kinds` has a letter for each field: 'i' for an int64
/// that is spelled plainly, 'f' for a decimal number below 2^53 in size, and '-' to pass over
/// printable ASCII without quotes. A space as `delimiter` stands for any run of spaces and tabs.
///
/// `integers` is int64 ['i' fields, lines], and `reals` float64 [lines, 'f' fields]. Returns false,
/// with both in any state, if the text holds anything else, such as padding, a comment, a blank
/// line or another number of lines.
[[nodiscard]] bool parse_plain(std::string_view text, char delimiter, std::string_view kinds,
                               const ArrayView& integers, const ArrayView& reals);

[[nodiscard]] std::int64_t count_lines(std::string_view text);

}  // namespace hopstore::ingest
