#include "ingest/id_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <stdexcept>

#include "core/message.h"
#include "core/parallel.h"
#include "core/random.h"
#include "ingest/plain_integer.h"
#include "ingest/scratch_file.h"

namespace hopstore::ingest {
namespace {

constexpr std::int64_t kLinesAtOnce = 32;
constexpr std::int64_t kLinesInTask = 1 << 14;
constexpr std::int64_t kLeastSlots = 256;
constexpr std::int64_t kAlwaysDirect = 1 << 22;

void require_columns(std::span<const IdColumn> columns, std::int64_t length, std::int64_t rows) {
  const auto is_sound = [&](const IdColumn& column) {
    if (column.size() != length || length < 0) return false;
    return !column.is_text ||
           (column.values.front() >= 0 && std::ranges::is_sorted(column.values) &&
            column.values.back() <= std::ssize(column.bytes));
  };
  if (std::ranges::all_of(columns, is_sound) && rows == length * std::ssize(columns)) return;
  throw std::invalid_argument(
      message(kImport, "Expected whole columns of ", length, " ids, and a row for each."));
}

}  // namespace

IdMap::IdMap(std::shared_ptr<Allowance> allowance) : allowance_(std::move(allowance)) {}

IdMap::Key IdMap::key_of(std::string_view text) {
  Key key;
  const char* begin = text.data();
  const char* end = begin + text.size();
  if (!text.empty() && read_plain_integer(begin, end, key.value) == end) return key;
  return {static_cast<std::int64_t>(std::hash<std::string_view>{}(text)), true, text};
}

inline IdMap::Key IdMap::key_of(const IdColumn& column, std::int64_t line) {
  const std::int64_t value = column.values[line];
  if (!column.is_text) return {value};
  return key_of(column.bytes.substr(value, column.values[line + 1] - value));
}

std::string_view IdMap::word_of(std::int64_t row) const {
  const char* at = text_.data() + values_[row];
  return {at + sizeof(std::uint32_t), load<std::uint32_t>(at)};
}

inline bool IdMap::is_direct(const Key& key) const {
  return !key.is_word && in_range(key.value, direct_.size());
}

HOPSTORE_KERNEL void IdMap::prefetch(const Key& key) const {
  if (is_direct(key)) {
    __builtin_prefetch(&direct_[key.value]);
  } else {
    __builtin_prefetch(&slots_[hash_slot(key.value, slots_.size())]);
  }
}

/// The slot that has a key, or else the free one where it belongs.
inline IdMap::Slot& IdMap::slot_of(const Key& key) const {
  for (std::int64_t at = hash_slot(key.value, slots_.size());; ++at) {
    if (at == slots_.size()) at = 0;
    Slot& slot = slots_[at];
    if (slot.entry == 0 || (slot.value == key.value && slot.is_word == key.is_word &&
                            (!key.is_word || word_of(slot.entry - 1) == key.word))) {
      return slot;
    }
  }
}

/// The entry of a key. If it is 0, the caller fills it in.
inline std::uint32_t& IdMap::entry_of(const Key& key) {
  if (is_direct(key)) return direct_[key.value];
  Slot& slot = slot_of(key);
  slot = {key.value, slot.entry, key.is_word};
  return slot.entry;
}

void IdMap::look_up(const IdColumn& column, std::int64_t begin, std::int64_t end,
                    std::uint32_t* rows) const {
  // A loop this short keeps more misses in flight than prefetches do.
  const std::uint32_t* direct = direct_.data();
  const std::int64_t limit = column.is_text ? 0 : direct_.size();
  const std::int64_t* values = column.values.data();
  for (; begin < end && in_range(values[begin], limit); ++begin) {
    rows[begin] = direct[values[begin]] - 1;
  }
  std::array<Key, kLinesAtOnce> keys;
  for (; begin < end; begin += kLinesAtOnce) {
    const std::int64_t count = std::min(kLinesAtOnce, end - begin);
    for (std::int64_t i = 0; i < count; ++i) prefetch(keys[i] = key_of(column, begin + i));
    for (std::int64_t i = 0; i < count; ++i) {
      rows[begin + i] = (is_direct(keys[i]) ? direct[keys[i].value] : slot_of(keys[i]).entry) - 1;
    }
  }
}

std::uint32_t IdMap::append(const Key& key) {
  if (size_ == kNoRow) {
    throw std::invalid_argument(
        message(kImport, "Expected at most ", kNoRow, " nodes of one type, got more."));
  }
  values_[size_] = key.is_word ? text_size_ : key.value;
  if (key.is_word) {
    const auto length = static_cast<std::uint32_t>(key.word.size());
    const std::int64_t start = text_size_ + static_cast<std::int64_t>(sizeof(length));
    text_.grow(*allowance_, start + length);
    store(text_.data() + text_size_, length);
    std::ranges::copy(key.word, text_.data() + start);
    text_size_ = start + length;
    is_word_[size_] = true;
    ++num_words_;
  }
  num_hashed_ += is_direct(key) ? 0 : 1;
  return static_cast<std::uint32_t>(++size_);
}

/// Makes room for one more id.
void IdMap::make_room() {
  values_.grow(*allowance_, size_ + 1);
  is_word_.grow(*allowance_, size_ + 1);
  if (4 * num_hashed_ < 3 * slots_.size()) return;

  // The array takes at most 64 bytes an id, and grows only for ids that would fill the hash table.
  const std::int64_t bound = std::max(kAlwaysDirect, 8 * size_);
  std::uint64_t largest = 0;
  for (std::int64_t row = 0; row < size_; ++row) {
    if (is_word_[row] || !in_range(values_[row], bound)) continue;
    largest = std::max<std::uint64_t>(largest, values_[row]);
  }
  slots_ = {};
  direct_.reset(*allowance_, static_cast<std::int64_t>(std::bit_ceil(largest + 1)));
  num_hashed_ = 0;
  for (std::int64_t row = 0; row < size_; ++row) {
    num_hashed_ += is_direct({values_[row], is_word_[row]}) ? 0 : 1;
  }
  // The share of all rows spreads the cost of this pass over many new ids.
  slots_.reset(*allowance_, kLeastSlots + (5 * num_hashed_ / 2) + (size_ / 8));
  for (std::int64_t row = 0; row < size_; ++row) {
    const Key key = is_word_[row] ? key_of(word_of(row)) : Key{values_[row]};
    entry_of(key) = static_cast<std::uint32_t>(row + 1);
  }
}

void IdMap::number(std::span<const IdColumn> columns, bool add, std::span<std::uint32_t> rows) {
  const std::int64_t width = std::ssize(columns);
  const std::int64_t length = columns.empty() ? 0 : columns[0].size();
  require_columns(columns, length, std::ssize(rows));
  make_room();
  // Most ids are known, and any thread can find those. Only the new ones need an order.
  parallel_blocks(length, kLinesInTask, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = 0; i < width; ++i) look_up(columns[i], begin, end, &rows[i * length]);
  });
  if (!add || std::ranges::find(rows, kNoRow) == rows.end()) return;
  for (std::int64_t line = 0; line < length; ++line) {
    for (std::int64_t i = 0; i < width; ++i) {
      std::uint32_t& row = rows[(i * length) + line];
      if (row != kNoRow) continue;
      make_room();
      const Key key = key_of(columns[i], line);
      std::uint32_t& entry = entry_of(key);
      if (entry == 0) entry = append(key);
      row = entry - 1;
    }
  }
}

std::span<const std::int64_t> IdMap::integers(std::int64_t begin, std::int64_t end) const {
  if (num_words_ > 0 || begin < 0 || begin > end || end > size_) {
    throw std::out_of_range(message(kImport, "Expected rows of integer ids below ", size_,
                                    ", got [", begin, ", ", end, ")."));
  }
  return {values_.data() + begin, values_.data() + end};
}

Spellings IdMap::spellings(std::int64_t begin, std::int64_t bytes) const {
  if (!in_range(begin, size_)) {
    throw std::out_of_range(message(kImport, "Expected a row below ", size_, ", got ", begin, "."));
  }
  Spellings out{{0}, {}};
  do {
    out.bytes += is_word_[begin] ? word_of(begin) : std::to_string(values_[begin]);
    out.offsets.push_back(std::ssize(out.bytes));
  } while (++begin < size_ && std::ssize(out.bytes) + (8 * std::ssize(out.offsets)) < bytes);
  return out;
}

}  // namespace hopstore::ingest
