#include "kernels/cpu/move_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/parallel.h"
#include "core/random.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/row_copier.h"
#include "kernels/rows.h"

namespace hopstore::cpu {
namespace {

constexpr std::int64_t kTaskBytes = 256 << 10;
constexpr std::int64_t kLine = 64;
// Narrower rows gain nothing by streaming, and a smaller output may be read from the cache next.
constexpr std::int64_t kStreamedRow = 768;
constexpr std::int64_t kStreamedOutput = 32 << 20;

/// Rows for one parallel task. A narrow row still costs a cache line.
std::int64_t rows_per_task(const RowCopier& copier) {
  return ceil_div(kTaskBytes, std::max({copier.from_bytes(), copier.to_bytes(), kLine}));
}

/// Moves a row of `kWord` to `2 * kWord` bytes as two words that may overlap.
template <std::int64_t kWord>
struct ShortMove {
  std::int64_t bytes;

  HOPSTORE_KERNEL void operator()(const std::byte* from, std::byte* to) const {
    std::memcpy(to, from, kWord);
    std::memcpy(to + bytes - kWord, from + bytes - kWord, kWord);
  }
};

/// Moves a row of at least 32 bytes in 32-byte words, without the library call's dispatch.
struct WordMove {
  using Word = char __attribute__((vector_size(32), aligned(1), may_alias));
  std::int64_t bytes;

  HOPSTORE_KERNEL void operator()(const std::byte* from, std::byte* to) const {
    const std::int64_t last = bytes - 32;
    for (std::int64_t at = 0; at < last; at += 32) {
      *reinterpret_cast<Word*>(to + at) = *reinterpret_cast<const Word*>(from + at);
      asm("");  // Or the compiler turns the loop back into that call.
    }
    *reinterpret_cast<Word*>(to + last) = *reinterpret_cast<const Word*>(from + last);
  }
};

/// Calls `visit` with the fastest way to copy a row.
template <typename Visit>
void visit_move(const RowCopier& copier, const Visit& visit) {
  const std::int64_t bytes = copier.from_bytes();
  if (!copier.moves_bytes()) return visit(std::cref(copier));
  if (bytes >= 32) return visit(WordMove{bytes});
  if (bytes >= 16) return visit(ShortMove<16>{bytes});
  if (bytes >= 8) return visit(ShortMove<8>{bytes});
  if (bytes >= 4) return visit(ShortMove<4>{bytes});
  if (bytes >= 2) return visit(ShortMove<2>{bytes});
  visit(ShortMove<1>{bytes});
}

template <typename Rows, typename Move>
HOPSTORE_KERNEL void gather_block(Rows table, std::span<const std::int64_t> ids, FlatRows out,
                                  Move move, std::int64_t row_bytes) {
  walk_prefetched<16>(
      ids, table, [=](std::int64_t i, std::int64_t id) { move(table(id), out(i)); },
      row_bytes > 8 ? row_bytes : 1);
}

/// The gather of rows of a cache line or more. With each line that it copies, it asks for one of
/// the output and one of a later row, which keeps more misses in flight than asking in bursts does.
template <typename Rows>
HOPSTORE_KERNEL void gather_lines(Rows table, std::span<const std::int64_t> ids, FlatRows out,
                                  std::int64_t bytes) {
  using Word = WordMove::Word;
  const std::int64_t lead = std::min<std::int64_t>(8, (32 << 10) / bytes);
  const std::int64_t last = std::ssize(ids) - 1;
  const auto copy_row = [=](std::int64_t i, std::int64_t id) {
    const std::byte* from = table(id);
    const std::byte* later = table(ids[std::min(i + lead, last)]);
    std::byte* to = out(i);
    for (std::int64_t at = 0;; at += kLine) {
      const bool is_tail = at + kLine >= bytes;
      if (is_tail) at = bytes - kLine;
      prefetch_ahead(to + at + 1024);
      if (!is_tail) prefetch_ends(later + at + kLine, 1);
      const Word low = *reinterpret_cast<const Word*>(from + at);
      const Word high = *reinterpret_cast<const Word*>(from + at + 32);
      *reinterpret_cast<Word*>(to + at) = low;
      *reinterpret_cast<Word*>(to + at + 32) = high;
      if (is_tail) return;
    }
  };
  walk_prefetched<16>(ids, table, copy_row, bytes);
}

#ifdef __x86_64__
/// The same with stores that bypass the cache, which spares reading the output first.
template <typename Rows>
HOPSTORE_AVX2 void gather_streaming(Rows table, std::span<const std::int64_t> ids, FlatRows out,
                                    std::int64_t bytes) {
  const std::int64_t lead = ceil_div(4 << 10, bytes);
  const std::int64_t last = std::ssize(ids) - 1;
  for (std::int64_t i = 0; i <= last; ++i) {
    const std::byte* from = table(ids[i]);
    const std::byte* later = table(ids[std::min(i + lead, last)]);
    std::byte* to = out(i);
    prefetch_ends(table(ids[std::min(i + lead + 8, last)]), bytes);
    // A line that two rows share is stored in the usual way.
    std::int64_t at = -reinterpret_cast<std::intptr_t>(to) & (kLine - 1);
    if (at > 0) std::memcpy(to, from, at);
    if (at > 0 || bytes % kLine != 0) __builtin_prefetch(out(std::min(i + lead, last)));
    for (; at + kLine <= bytes; at += kLine) {
      __builtin_prefetch(later + at + kLine - 1);
      for (const std::int64_t half : {at, at + 32}) {
        _mm256_stream_si256(reinterpret_cast<__m256i*>(to + half),
                            _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + half)));
      }
    }
    if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
  }
  _mm_sfence();
}
#endif

std::vector<std::int64_t> look_up(const std::int64_t* row_map, std::span<const std::int64_t> ids) {
  std::vector<std::int64_t> slots(ids.size());
  const auto as_rows = [](const std::int64_t* values) {
    return FlatRows{reinterpret_cast<std::byte*>(const_cast<std::int64_t*>(values)), 8};
  };
  gather_block(as_rows(row_map), ids, as_rows(slots.data()), ShortMove<8>{8}, 8);
  return slots;
}

/// Writes the rows whose ids fall to one of `shares` threads. Each id has one writer, which goes
/// through the input in order, so the last row wins.
template <typename Rows, typename Move>
HOPSTORE_KERNEL void scatter_share(Rows table, std::span<const std::int64_t> ids, FlatRows rows,
                                   Move move, std::int64_t share, std::int64_t shares) {
  constexpr std::int64_t kBlock = 2048;
  std::array<std::int64_t, kBlock> mine;  // NOLINT(*-member-init): written before it is read.
  for (std::int64_t begin = 0; begin < std::ssize(ids); begin += kBlock) {
    std::size_t count = 0;
    for (std::int64_t i = begin; i < std::min(begin + kBlock, std::ssize(ids)); ++i) {
      mine[count] = i;
      // Runs of 64 rows have one writer, so that threads seldom share a cache line.
      count += static_cast<int>(hash_slot(ids[i] / 64, shares) == share);
    }
    walk_prefetched<16>(
        {mine.data(), count}, [=](std::int64_t i) { return table(ids[i]); },
        [=](std::int64_t /*k*/, std::int64_t i) { move(rows(i), table(ids[i])); });
  }
}

}  // namespace

void gather(const TableView& table, const ArrayView& layout, std::span<const std::int64_t> ids,
            const ArrayView& out) {
  if (out.size() == 0) return;
  const RowCopier copier(layout, out);
  const std::int64_t bytes = copier.from_bytes();
  [[maybe_unused]] const bool streams = copier.moves_bytes() && bytes >= kStreamedRow &&
                                        out.nbytes() >= kStreamedOutput && streams_stores();
  TableView slots = table;
  slots.row_map = nullptr;
  const auto task = [&](std::int64_t begin, std::int64_t end) {
    const FlatRows target{out.data + (begin * out.strides[0]), out.strides[0]};
    auto some = ids.subspan(begin, end - begin);
    // A row cannot be asked for before its slot is known, so the map gets a pass of its own.
    std::vector<std::int64_t> found;
    if (table.row_map != nullptr) some = found = look_up(table.row_map, some);
    visit_rows(slots, [&](auto rows) {
#ifdef __x86_64__
      if (streams) return gather_streaming(rows, some, target, bytes);
#endif
      if (copier.moves_bytes() && bytes >= kLine) {
        return run_native([&] { gather_lines(rows, some, target, bytes); });
      }
      visit_move(copier, [&](auto move) {
        run_native([&] { gather_block(rows, some, target, move, bytes); });
      });
    });
  };
  parallel_blocks(std::ssize(ids), rows_per_task(copier), task);
}

void scatter(const TableView& table, const ArrayView& layout, std::span<const std::int64_t> ids,
             const ArrayView& rows) {
  if (rows.size() == 0) return;
  const RowCopier copier(rows, layout);
  // Every share reads all the ids, so beyond a point more of them do not help.
  const auto shares = std::min<std::int64_t>(
      {parallel_width(), 16, ceil_div(rows.shape[0], rows_per_task(copier))});
  parallel_for(shares, [&](std::int64_t share) {
    visit_rows(table, [&](auto target) {
      visit_move(copier, [&](auto move) {
        run_native(
            [&] { scatter_share(target, ids, {rows.data, rows.strides[0]}, move, share, shares); });
      });
    });
  });
}

void copy(const ArrayView& from, const ArrayView& to) {
  if (from.size() == 0) return;
  const ConvertRun convert = convert_run(from.dtype, to.dtype);
  const bool dense = from.is_dense() && to.is_dense();
  if (dense || from.ndim() == 1) {
    const std::int64_t from_stride = dense ? size_of(from.dtype) : from.strides[0];
    const std::int64_t to_stride = dense ? size_of(to.dtype) : to.strides[0];
    parallel_blocks(from.size(), kTaskBytes / 4, [&](std::int64_t begin, std::int64_t end) {
      convert(from.data + (begin * from_stride), from_stride, to.data + (begin * to_stride),
              to_stride, end - begin);
    });
    return;
  }
  const RowCopier copier(from, to);
  parallel_blocks(from.shape[0], rows_per_task(copier), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      copier(from.data + (i * from.strides[0]), to.data + (i * to.strides[0]));
    }
  });
}

}  // namespace hopstore::cpu
