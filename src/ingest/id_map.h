#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingest/allowance.h"

namespace hopstore::ingest {

/// No node has this row, so a type has at most this many nodes.
inline constexpr std::uint32_t kNoRow = 0xFFFFFFFF;

/// Borrows ids as Arrow holds them: integers, or strings in `bytes` between offsets.
struct IdColumn {
  std::span<const std::int64_t>
      values;  ///< The integers, or one offset more than there are strings.
  bool is_text = false;
  std::string_view bytes = {};

  [[nodiscard]] std::int64_t size() const { return std::ssize(values) - (is_text ? 1 : 0); }
};

struct Spellings {
  std::vector<std::int64_t> offsets;
  std::string bytes;
};

/// Numbers ids by first appearance. An integer and its plain spelling are one id, so a column may
/// turn from numbers to words at any point. Not thread-safe, and of no use after it has thrown.
class IdMap {
 public:
  explicit IdMap(std::shared_ptr<Allowance> allowance);

  [[nodiscard]] std::int64_t size() const { return size_; }

  /// How many ids are no plainly spelled int64.
  [[nodiscard]] std::int64_t num_words() const { return num_words_; }

  /// Fills `rows` [columns, length]. Ids appear line by line, and on a line in the columns' order.
  /// An unknown one gets the next row if `add` is set, and else `kNoRow`.
  /// @throws std::invalid_argument if the rows run out.
  void number(std::span<const IdColumn> columns, bool add, std::span<std::uint32_t> rows);

  /// The ids of some rows, if none is a word.
  [[nodiscard]] std::span<const std::int64_t> integers(std::int64_t begin, std::int64_t end) const;

  /// The ids from row `begin` on, as text: one, and more until they take `bytes`.
  [[nodiscard]] Spellings spellings(std::int64_t begin, std::int64_t bytes) const;

 private:
  struct Key {
    std::int64_t value = 0;  // The integer, or the word's hash.
    bool is_word = false;
    std::string_view word = {};
  };

  struct Slot {
    std::int64_t value;
    std::uint32_t entry;  // The row plus one, or 0 if the slot is free.
    bool is_word;
  };

  [[nodiscard]] static Key key_of(std::string_view text);
  [[nodiscard]] std::string_view word_of(std::int64_t row) const;
  [[nodiscard]] static Key key_of(const IdColumn& column, std::int64_t line);
  [[nodiscard]] bool is_direct(const Key& key) const;
  void prefetch(const Key& key) const;
  [[nodiscard]] Slot& slot_of(const Key& key) const;
  [[nodiscard]] std::uint32_t& entry_of(const Key& key);
  void look_up(const IdColumn& column, std::int64_t begin, std::int64_t end,
               std::uint32_t* rows) const;
  [[nodiscard]] std::uint32_t append(const Key& key);
  void make_room();

  std::shared_ptr<Allowance> allowance_;
  std::int64_t size_ = 0;
  std::int64_t num_words_ = 0;
  std::int64_t num_hashed_ = 0;
  std::int64_t text_size_ = 0;
  Room<std::int64_t> values_;  // By row: the integer, or where the word is in `text_`.
  Room<bool> is_word_;
  Room<char> text_;  // Each word after its length.
  // Small integers, as most ids are, index an array that is a tenth of their hash table's size.
  Room<std::uint32_t> direct_;
  Room<Slot> slots_;
};

}  // namespace hopstore::ingest
