#include "hopstore/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <random>
#include <stdexcept>

#include "core/descriptor.h"
#include "core/message.h"
#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "table/internal.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::int64_t kTaskBytes = 4 << 20;

// Reading past a gap of this size costs less than another system call.
constexpr std::int64_t kSmallGap = 4096;

Descriptor open_to_read(std::string_view op, const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) throw_errno(op, "open " + path);
  return file;
}

std::int64_t row_bytes_of(const ArrayView& array) {
  return array.shape[0] > 0 ? array.nbytes() / array.shape[0] : 0;
}

/// Files laid end to end. A reader keeps one open at a time, since there may be thousands.
class Reader {
 public:
  Reader(std::string_view op, std::span<const RowFile> files, std::span<const std::int64_t> ends,
         std::int64_t row_bytes)
      : op_(op), files_(files), ends_(ends), row_bytes_(row_bytes) {}

  /// Reads the rows `begin` to `end` of the pattern.
  void read(const RowPattern& pattern, std::int64_t begin, std::int64_t end, std::byte* into) {
    const auto row_of = [&](std::int64_t i) {
      return pattern.first + (i / pattern.run * pattern.period) + (i % pattern.run);
    };
    const std::int64_t first = row_of(begin);
    const std::int64_t span = row_of(end - 1) + 1 - first;
    if (span == end - begin) return read_run(first, span, into);
    Array all;
    if (has_small_gaps(pattern, row_bytes_)) {
      all = allocate(op_, {span, row_bytes_}, DType::kUInt8);
      read_run(first, span, all.data);
    }
    for (std::int64_t i = begin, count = 0; i < end; i += count, into += count * row_bytes_) {
      count = std::min(pattern.run - (i % pattern.run), end - i);
      if (all.data == nullptr) {
        read_run(row_of(i), count, into);
      } else {
        std::memcpy(into, all.data + ((row_of(i) - first) * row_bytes_), count * row_bytes_);
      }
    }
  }

  static bool has_small_gaps(const RowPattern& pattern, std::int64_t row_bytes) {
    return pattern.period - pattern.run <= kSmallGap / row_bytes;
  }

 private:
  void read_run(std::int64_t row, std::int64_t count, std::byte* into) {
    for (std::int64_t step = 0; count > 0; row += step, count -= step, into += step * row_bytes_) {
      const auto index = std::ranges::upper_bound(ends_, row) - ends_.begin();
      const RowFile& file = files_[index];
      if (std::exchange(open_index_, index) != index) open_ = open_to_read(op_, file.path);
      step = std::min(count, ends_[index] - row);
      const std::int64_t start = file.offset + ((row - ends_[index] + file.rows) * row_bytes_);
      for (std::int64_t done = 0; done < step * row_bytes_;) {
        const ssize_t got =
            pread(open_.get(), into + done, (step * row_bytes_) - done, start + done);
        if (got < 0 && errno != EINTR) throw_errno(op_, "read " + file.path);
        if (got == 0) {
          throw std::invalid_argument(message(op_, file.path, " is incomplete: expected ",
                                              file.offset + (file.rows * row_bytes_),
                                              " bytes, got ", file_size(op_, open_.get()), "."));
        }
        done += std::max<ssize_t>(got, 0);
      }
    }
  }

  std::string_view op_;
  std::span<const RowFile> files_;
  std::span<const std::int64_t> ends_;
  std::int64_t row_bytes_;
  std::int64_t open_index_ = -1;
  Descriptor open_;
};

/// Calls `visit(begin, rows, staged)` for the pieces of `array`. `rows` is dense and on the host:
/// the piece itself if it is so, and else a stage.
template <typename Visit>
void for_each_stage(std::string_view op, const ArrayView& array, const Visit& visit) {
  if (array.size() == 0) return;
  if (array.is_dense() && !array.device.is_gpu()) return visit(0, array, false);
  const std::int64_t step = std::min(rows_per_stage(array), array.shape[0]);
  const Array stage = allocate(op, array.rows(0, step).shape, array.dtype);
  for (std::int64_t begin = 0; begin < array.shape[0]; begin += step) {
    visit(begin, stage.rows(0, std::min(step, array.shape[0] - begin)), true);
  }
}

void write_all(std::string_view op, const std::string& path, int fd, const ArrayView& rows,
               const Stream& stream) {
  for_each_stage(op, rows, [&](std::int64_t begin, const ArrayView& dense, bool staged) {
    if (staged) transfer(op, rows.rows(begin, begin + dense.shape[0]), dense, stream);
    for (std::int64_t done = 0; done < dense.nbytes();) {
      const ssize_t count = write(fd, dense.data + done, dense.nbytes() - done);
      if (count < 0 && errno != EINTR) throw_errno(op, "write " + path);
      done += std::max<ssize_t>(count, 0);
    }
  });
}

}  // namespace

RowFile raw_file(std::string_view op, const std::string& path, std::int64_t row_bytes) {
  if (row_bytes < 1) {
    throw std::invalid_argument(
        message(op, "Expected rows of 1 byte or more, got ", row_bytes, "."));
  }
  struct stat status{};
  if (fstat(open_to_read(op, path).get(), &status) != 0) throw_errno(op, "read " + path);
  if (!S_ISREG(status.st_mode)) {
    throw std::invalid_argument(message(op, "Expected a regular file, got ", path, "."));
  }
  if (status.st_size % row_bytes != 0) {
    throw std::invalid_argument(
        message(op, path, " is incomplete, or has rows of another size: expected a multiple of ",
                row_bytes, " bytes, got ", status.st_size, "."));
  }
  return {path, status.st_size / row_bytes};
}

std::string describe_files(std::span<const RowFile> files) {
  if (files.empty()) return "no files";
  std::string all;
  std::int64_t rows = 0;
  for (const RowFile& file : files) {
    std::error_code ignored;
    all.append(std::filesystem::canonical(file.path, ignored)).push_back('\0');
    rows += file.rows;
  }
  std::ostringstream text;
  text << all.c_str();
  if (files.size() > 1) {
    text << " and " << files.size() - 1 << " more (list " << std::hex
         << std::hash<std::string>{}(all) << std::dec << ")";
  }
  text << " with " << rows << " rows";
  return text.str();
}

void read_rows(std::string_view op, std::span<const RowFile> files, const RowPattern& pattern,
               const ArrayView& target, const Stream& stream) {
  require_rows(op, target.shape);
  const std::int64_t row_bytes = row_bytes_of(target);
  if (row_bytes == 0) return;
  std::vector<std::int64_t> ends;
  std::int64_t total = 0;
  for (const RowFile& file : files) {
    if (!in_range(file.rows, kTooMany / row_bytes) || !in_range(file.offset, kTooMany)) {
      throw std::invalid_argument(message(op, "Expected rows and an offset within ", file.path,
                                          ", got ", file.rows, " and ", file.offset, "."));
    }
    ends.push_back(total = std::min(total + file.rows, kTooMany));
  }
  const auto [first, run, period] = pattern;
  const std::int64_t last = target.shape[0] - 1;
  if (!in_range(first, total) || run < 1 || period < run || last / run > total / period ||
      first + (last / run * period) + (last % run) >= total) {
    throw std::invalid_argument(message(op, "Expected files that have ", last + 1,
                                        " rows from row ", first, " on, in runs of ", run,
                                        " every ", period, ", got ", total, " rows in all."));
  }
  const std::int64_t spread = Reader::has_small_gaps(pattern, row_bytes) ? period / run : 1;
  const std::int64_t task = ceil_div(kTaskBytes, row_bytes * spread);
  for_each_stage(op, target, [&](std::int64_t at, const ArrayView& dense, bool staged) {
    parallel_blocks(dense.shape[0], task, [&](std::int64_t begin, std::int64_t end) {
      Reader(op, files, ends, row_bytes)
          .read(pattern, at + begin, at + end, dense.data + (begin * row_bytes));
    });
    if (staged) transfer(op, dense, target.rows(at, at + dense.shape[0]), stream);
  });
}

void write_rows(std::string_view op, const std::string& path, const ArrayView& rows,
                const Stream& stream) {
  require_rows(op, rows.shape);
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // Such as /dev/null, which must not be replaced.
    const Descriptor device(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK));
    if (!device || fcntl(device.get(), F_SETFL, 0) != 0) throw_errno(op, "open " + path);
    return write_all(op, path, device.get(), rows, stream);
  }
  const std::string target = exists ? std::filesystem::canonical(path).string() : path;
  const std::string draft = target + "." + std::to_string(std::random_device{}()) + ".tmp";
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw_errno(op, "create " + path);
  try {
    write_all(op, path, file.get(), rows, stream);
    if ((exists && fchmod(file.get(), old.st_mode & 0777) != 0) || fdatasync(file.get()) != 0 ||
        rename(draft.c_str(), target.c_str()) != 0) {
      throw_errno(op, "write " + path);
    }
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace hopstore
