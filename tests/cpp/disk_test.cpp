#include <fcntl.h>

#include <cstdio>
#include <system_error>
#include <thread>

#include "support.h"

namespace hopstore::test {
namespace {

/// A file of `rows` rows of `width` int64s that count up from 0, which the page cache has lost.
class CountingFile {
 public:
  CountingFile(std::int64_t rows, std::int64_t width) : shape_{rows, width} {
    const Ids values = iota(rows * width);
    EXPECT_EQ(pwrite(fd(), values.data(), values.size() * 8, kStart), rows * width * 8);
    fdatasync(fd());
    posix_fadvise(fd(), 0, 0, POSIX_FADV_DONTNEED);
  }
  CountingFile(const CountingFile&) = delete;
  CountingFile& operator=(const CountingFile&) = delete;
  ~CountingFile() { std::fclose(file_); }

  [[nodiscard]] int fd() const { return fileno(file_); }

  [[nodiscard]] Table on_disk(std::int64_t budget) const {
    const Table mapped = Table::map_file(fd(), "counts", kStart, shape_, DType::kInt64);
    return keep_on_disk({{mapped, "counts"}}, budget)[0];
  }

  [[nodiscard]] bool is_read_by(const Table& table, const Ids& ids) const {
    Ids wanted;
    for (const std::int64_t id : ids) {
      for (std::int64_t at = 0; at < shape_[1]; ++at) wanted.push_back((id * shape_[1]) + at);
    }
    return to_vector(table.gather(ids)) == wanted;
  }

 private:
  static constexpr std::int64_t kStart = 24;
  Shape shape_;
  std::FILE* file_ = std::tmpfile();
};

CacheStats stats_of(const Table& table) {
  return cache_stats(table).value_or(CacheStats{});
}

TEST(Disk, GathersRowsOfAnyWidthWithinAnyBudget) {
  std::mt19937_64 rng(0);
  for (const std::int64_t width : {1, 50, 1500}) {
    const std::int64_t rows = 150'000 / width;
    for (const std::int64_t budget : {0, 200, 100'000, 10'000'000}) {
      const CountingFile file(rows, width);
      const Table table = file.on_disk(budget);
      for (const std::int64_t count : {20, 100, 0, 100}) {
        ASSERT_TRUE(file.is_read_by(table, random_ids(rng, count, rows))) << width << " " << budget;
      }
      EXPECT_EQ(stats_of(table).hits + stats_of(table).misses, 220);
      EXPECT_LE(stats_of(table).bytes, budget);
    }
  }
}

TEST(Disk, ThreadsThatEvictEachOthersRowsAllReadTheirOwn) {
  const Threads threads(3);
  const CountingFile file(100'000, 5);
  const Table table = file.on_disk(4000);
  std::vector<std::thread> readers;
  readers.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    readers.emplace_back([&, seed] {
      std::mt19937_64 rng(seed);
      for (int round = 0; round < 40; ++round) {
        const Ids ids =
            round % 10 == 0 ? random_ids(rng, 5000, 100'000) : random_ids(rng, 300, 150);
        EXPECT_TRUE(file.is_read_by(table, ids));
      }
    });
  }
  for (std::thread& reader : readers) reader.join();
  EXPECT_GT(stats_of(table).hits, 0);
  EXPECT_EQ(stats_of(table).rows, stats_of(table).capacity);
}

TEST(Disk, RefusesWritesAndNamesAFileThatWasCut) {
  const CountingFile file(10'000, 4);
  const Table table = file.on_disk(1000);
  const Table column = table.slice(0, 5, 9).slice(1, 2, 3);
  EXPECT_EQ(to_vector(column.gather(Ids{3, 0})), (Ids{34, 22}));
  EXPECT_EQ(stats_of(table).misses, 2);
  EXPECT_ERROR(std::invalid_argument, column.scatter(Ids{0}, column.gather(Ids{1})), "on disk");
  EXPECT_ERROR(std::invalid_argument, keep_on_disk({{table, "twice"}}, 0), "twice to be the rows");
  EXPECT_FALSE(cache_stats(Table::copy_of(Ids{1})));

  ASSERT_EQ(ftruncate(file.fd(), 100'000), 0);
  EXPECT_ERROR(std::system_error, table.gather(Ids{0, 2000, 5000, 9999}), "counts: Expected at");
  EXPECT_TRUE(file.is_read_by(table, {2000, 0}));
}

}  // namespace
}  // namespace hopstore::test
