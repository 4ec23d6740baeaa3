#include "ingest/spill.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

namespace hopstore::ingest {

Spill::Spill(const std::string& folder, std::int64_t words, Field field, Word least)
    : file_(folder), words_(words), field_(field), least_(least) {}

void Spill::write(std::span<const Word> records, Word* buffer) {
  const Word* first = records.data();
  const Word* end = first + records.size();
  const Field field = field_;
  const Word least = least_;
  const std::int64_t words = words_;

  Run run{0, shift_, std::vector<std::uint32_t>(kBuckets + 1)};
  std::uint32_t* counts = run.starts.data();
  for (const Word* record = first; record != end; record += words) {
    const Word key = field(record) - least;
    while ((key >> run.shift) >= kBuckets) {
      for (int i = 0; i < kBuckets / 2; ++i) counts[i] = counts[2 * i] + counts[(2 * i) + 1];
      std::fill(counts + (kBuckets / 2), counts + kBuckets, 0);
      ++run.shift;
    }
    ++counts[key >> run.shift];
  }
  std::exclusive_scan(run.starts.begin(), run.starts.end(), run.starts.begin(), 0U);

  std::vector<Word*> cursors(kBuckets);
  for (int i = 0; i < kBuckets; ++i) cursors[i] = buffer + (run.starts[i] * words);
  const int shift = run.shift;
  for (const Word* record = first; record != end; record += words) {
    Word*& cursor = cursors[(field(record) - least) >> shift];
    Word* to = std::exchange(cursor, cursor + words);
    __builtin_prefetch(to + 8, 1, 2);  // There are too many streams for the hardware to follow.
    std::memcpy(to, record, 2 * sizeof(Word));
    for (std::int64_t word = 2; word < words; ++word) to[word] = record[word];
  }
  run.offset = file_.append(buffer, static_cast<std::int64_t>(records.size_bytes()));
  shift_ = shift;
  runs_.push_back(std::move(run));
}

std::int64_t Spill::start(const Run& run, int bucket) const {
  return run.starts[std::min(bucket << std::min(shift_ - run.shift, kBits), kBuckets)];
}

std::int64_t Spill::size(int bucket) const {
  std::int64_t total = 0;
  for (const Run& run : runs_) total += start(run, bucket + 1) - start(run, bucket);
  return total;
}

std::int64_t Spill::read(Cursor& cursor, std::int64_t count, Word* records) const {
  const std::int64_t bytes = words_ * static_cast<std::int64_t>(sizeof(Word));
  std::int64_t got = 0;
  while (got < count && cursor.run < runs_.size()) {
    const Run& run = runs_[cursor.run];
    const std::int64_t from = start(run, cursor.bucket) + cursor.done;
    const std::int64_t left = start(run, cursor.bucket + 1) - from;
    const std::int64_t taken = std::min(left, count - got);
    file_.read(run.offset + (from * bytes), records + (got * words_), taken * bytes);
    got += taken;
    cursor.done += taken;
    if (taken == left) cursor = {cursor.bucket, cursor.run + 1, 0};
  }
  return got;
}

}  // namespace hopstore::ingest
