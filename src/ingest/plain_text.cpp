#include "ingest/plain_text.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/message.h"
#include "ingest/plain_integer.h"
#include "ingest/scratch_file.h"

namespace hopstore::ingest {
namespace {

// Each returns where its field ends, or null. The text ends in LF, at which all of them stop.

const char* read_real(const char* at, const char* end, double& value) {
  const auto [stop, error] = std::from_chars(at, end, value);
  return error == std::errc{} && std::abs(value) < 0x1p53 ? stop : nullptr;
}

const char* pass_field(const char* at, char delimiter) {
  const char* first = at;
  while (*at != delimiter && *at >= ' ' && *at <= '~' && *at != '"') ++at;
  return at == first && delimiter == ' ' ? nullptr : at;
}

const char* pass_blanks(const char* at) {
  while (*at == ' ' || *at == '\t') ++at;
  return at;
}

template <bool kBlanks>
bool parse_lines(std::string_view text, char delimiter, std::string_view kinds, std::int64_t lines,
                 std::int64_t* integers, double* reals) {
  const char* at = text.data();
  const char* end = at + text.size();
  for (std::int64_t line = 0; line < lines; ++line) {
    if (at == end) return false;
    if (kBlanks) at = pass_blanks(at);
    if (*at == '#' || *at == '%' || *at == ' ') return false;
    std::int64_t slot = line;
    for (std::size_t field = 0;;) {
      if (kinds[field] == 'i') {
        at = read_plain_integer(at, end, integers[slot]);
        slot += lines;
      } else {
        at = kinds[field] == 'f' ? read_real(at, end, *reals++) : pass_field(at, delimiter);
      }
      if (at == nullptr) return false;
      if (++field == kinds.size()) break;
      if (*at != delimiter && !(kBlanks && *at == '\t')) return false;
      at = kBlanks ? pass_blanks(at + 1) : at + 1;
    }
    if (kBlanks) at = pass_blanks(at);
    if (*at == '\r') ++at;
    if (*at++ != '\n') return false;
  }
  return at == end;
}

}  // namespace

bool parse_plain(std::string_view text, char delimiter, std::string_view kinds,
                 const ArrayView& integers, const ArrayView& reals) {
  const std::int64_t lines = reals.ndim() == 2 ? reals.shape[0] : 0;
  const std::int64_t num_integers = std::ranges::count(kinds, 'i');
  const std::int64_t num_reals = std::ranges::count(kinds, 'f');
  if (integers.shape != Shape{num_integers, lines} || reals.shape != Shape{lines, num_reals}) {
    throw std::invalid_argument(message(kImport, "Expected outputs for the fields ", kinds,
                                        ", got ", describe(integers.shape), " and ",
                                        describe(reals.shape), "."));
  }
  // A delimiter that a number may hold would be read as part of one.
  const bool is_apart = std::string_view("+-.\n\r").find(delimiter) == std::string_view::npos;
  if (num_integers + num_reals == 0 || !is_apart || !text.ends_with('\n')) return false;
  return (delimiter == ' ' ? parse_lines<true>
                           : parse_lines<false>)(text, delimiter, kinds, lines,
                                                 integers.values<std::int64_t>().data(),
                                                 reals.values<double>().data());
}

std::int64_t count_lines(std::string_view text) {
  std::int64_t lines = 0;
  // Counts that fit a byte let the compiler compare and add a whole vector at a time.
  for (constexpr std::size_t kStep = 240; text.size() >= kStep; text.remove_prefix(kStep)) {
    std::uint8_t count = 0;
    for (std::size_t i = 0; i < kStep; ++i) count += text[i] == '\n' ? 1 : 0;
    lines += count;
  }
  return lines + std::ranges::count(text, '\n');
}

}  // namespace hopstore::ingest
