#include "table/sharding.h"

#include <algorithm>
#include <stdexcept>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "core/message.h"
#include "core/portable.h"
#include "hopstore/error.h"
#include "memory/gpu_mosaic.h"
#include "memory/pages.h"
#include "memory/shared_file.h"
#include "memory/shared_gpu.h"
#include "table/internal.h"
#include "table/spread.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

using Offsets = std::vector<std::int64_t>;

/// Moves the ranks' first bytes up to the next page, and ends at `size`.
Offsets page_offsets(const Offsets& rows, std::int64_t row_bytes, std::int64_t page,
                     std::int64_t size) {
  Offsets bytes;
  for (const std::int64_t row : rows)
    bytes.push_back(row == rows.back() ? size : std::min(round_up(row * row_bytes, page), size));
  return bytes;
}

std::shared_ptr<Region> share_host_memory(std::string_view op, const Communicator& comm,
                                          const Offsets& rows, std::int64_t row_bytes,
                                          bool pinned) {
  const std::int64_t bytes = rows.back() * row_bytes;
  const int first = first_on_host(comm);
  Descriptor file = comm.rank() == first ? create_shared_file(op, bytes) : Descriptor();
  std::vector<Descriptor> files = CommInternals::share(comm, op, file.get());
  if (comm.rank() != first) file = std::move(files[first]);
  const Offsets own = page_offsets(rows, row_bytes, kHugePage, shared_file_size(bytes));
  commit_shared_file(op, file.get(), own[comm.rank()], own[comm.rank() + 1]);
  comm.barrier(op);  // Mapping touches every page, and the first touch decides where it lies.
  std::shared_ptr<Region> region = Region::attach_shared(op, file.get(), bytes, pinned);
  region->expose_to_gpus(op);
  return region;
}

std::shared_ptr<Region> share_gpu_memory(std::string_view op, const Communicator& comm,
                                         const Offsets& rows, std::int64_t row_bytes, Device device,
                                         const Stream& stream) {
  const std::int64_t bytes = rows.back() * row_bytes;
  const std::int64_t page =
      std::ranges::max(gather_values(comm, op, gpu::Mosaic::granule(op, device)));
  const Offsets tiles = page_offsets(rows, row_bytes, page, round_up(bytes, page));
  const auto size_of_tile = [&](int rank) { return tiles[rank + 1] - tiles[rank]; };

  const auto mosaic = std::make_shared<gpu::Mosaic>(op, device, tiles.back());
  Descriptor own;
  if (const int rank = comm.rank(); size_of_tile(rank) > 0) {
    own = mosaic->create(tiles[rank], size_of_tile(rank));
    gpu::Queue queue(op, device, stream);
    queue.fill({mosaic->data() + tiles[rank], DType::kUInt8, {size_of_tile(rank)}, device}, 0);
    queue.wait();
  }
  std::vector<Descriptor> others = CommInternals::share(comm, op, own.get());
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (others[rank]) mosaic->attach(tiles[rank], size_of_tile(rank), others[rank].get());
  }
  others[comm.rank()] = std::move(own);
  const auto memory = std::make_shared<SharedGpuMemory>();
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (!others[rank]) continue;
    memory->tiles.push_back(std::move(others[rank]));
    memory->tile_bytes.push_back(size_of_tile(rank));
  }
  memory->bytes = bytes;
  memory->counter = share_host_memory(op, comm, rows, 0, false);
  return Region::adopt_gpu(mosaic, mosaic->data(), device, memory);
}

/// The dtype and then the shape of each rank's array.
std::vector<Shape> gather_layouts(std::string_view op, const Communicator& comm,
                                  const ArrayView& rows) {
  Shape own{static_cast<std::int64_t>(rows.dtype)};
  for (const std::int64_t extent : rows.shape) own.push_back(extent);
  std::vector<Shape> layouts;
  for (const std::string& bytes :
       comm.all_gather({reinterpret_cast<const char*>(own.data()), own.size() * 8}, op)) {
    Shape& layout = layouts.emplace_back(std::max<std::size_t>(bytes.size() / 8, 2));
    bytes.copy(reinterpret_cast<char*>(layout.data()), layout.size() * 8);
    if (in_range(layout[0], kNumDTypes) && in_range(layout[1], kTooMany / Communicator::kMaxSize))
      continue;
    throw CommError(message(op, "Expected rank ", layouts.size() - 1,
                            " to send a dtype and a shape, got ", describe(layout), "."));
  }
  return layouts;
}

}  // namespace

Partition even_partition(std::int64_t rows, int ranks) {
  if (rows < 0 || ranks < 1) {
    throw std::invalid_argument(message("even_partition", "Expected 0 or more rows and 1 or more ",
                                        "ranks, got ", rows, " and ", ranks, "."));
  }
  const std::int64_t share = (rows / ranks) + (rows % ranks != 0 ? 1 : 0);
  Partition partition(ranks);
  for (std::int64_t& count : partition) {
    count = std::min(share, rows);
    rows -= count;
  }
  return partition;
}

Offsets partition_offsets(std::string_view op, const std::optional<Partition>& partition,
                          std::int64_t rows, int ranks) {
  const Partition counts = partition.value_or(even_partition(rows, ranks));
  Offsets offsets{0};
  for (const std::int64_t count : counts) {
    if (in_range(count, rows - offsets.back() + 1)) offsets.push_back(offsets.back() + count);
  }
  if (std::ssize(counts) != ranks || std::ssize(offsets) != ranks + 1 || offsets.back() != rows) {
    throw std::domain_error(message(op, "Expected a partition with a count for each rank (", ranks,
                                    ") that sums to ", rows, ", got ", describe(counts), "."));
  }
  return offsets;
}

Table zeros_on_host(std::string_view op, const Communicator& comm, const Offsets& offsets,
                    Shape shape, DType dtype, Placement where, const Stream& stream) {
  shape[0] = offsets.back();
  const std::int64_t row_bytes = dense_bytes(op, shape, dtype) / shape[0];
  if (row_bytes == 0) return zero_table(op, shape, dtype, where, stream);
  return Table::in_region(where.device.is_gpu()
                              ? share_gpu_memory(op, comm, offsets, row_bytes, where.device, stream)
                              : share_host_memory(op, comm, offsets, row_bytes, where.is_pinned),
                          0, shape, dtype);
}

Table zeros_on_ranks(std::string_view op, const Communicator& comm, const Shape& shape, DType dtype,
                     const ShardOptions& options, const Stream& stream) {
  require_rows(op, shape);
  const std::int64_t bytes = dense_bytes(op, shape, dtype);
  const Offsets offsets = partition_offsets(op, options.partition, shape[0], comm.size());
  const auto [device, pinned] = options.where;
  if (options.where.gpu_can_read()) gpu::require(op, pinned ? current_gpu(op) : device);
  std::ostringstream wanted;
  wanted << dtype << ' ' << describe(shape) << " on "
         << (device.is_gpu() ? "a GPU" : name_of(options.where)) << " cut at " << describe(offsets);
  comm.require_same(op, "dtype, shape, device and partition", wanted.str());

  const auto shared = [&](const Offsets& rows) {
    return zeros_on_host(op, comm, rows, shape, dtype, options.where, stream);
  };
  if (comm.num_hosts() > 1)
    return spread_table(op, comm, shared(held_offsets(comm, offsets)), offsets);
  const bool is_alone = comm.size() == 1 || bytes == 0;
  return (is_alone ? zero_table(op, shape, dtype, options.where, stream) : shared(offsets))
      .owned_as({offsets, comm.rank()});
}

Table join_on_ranks(std::string_view op, const Communicator& comm, const ArrayView& rows,
                    Placement where, const Stream& stream, std::string_view name) {
  require_rows(op, rows.shape);
  const std::vector<Shape> layouts = gather_layouts(op, comm, rows);
  const auto has_rows = [](const Shape& layout) { return layout[1] > 0; };
  const auto found = std::ranges::find_if(layouts, has_rows);
  const Shape& model = found != layouts.end() ? *found : layouts[0];
  const auto describe_rank = [&](const Shape& layout) {
    std::ostringstream text;
    text << static_cast<DType>(layout[0]) << ' ' << describe({layout.begin() + 1, layout.end()})
         << " on rank " << &layout - layouts.data();
    return text.str();
  };
  Shape shape(model.begin() + 1, model.end());
  shape[0] = 0;
  Partition partition;
  for (const Shape& layout : layouts) {
    const bool alike = layout[0] == model[0] &&
                       std::equal(layout.begin() + 2, layout.end(), model.begin() + 2, model.end());
    if (has_rows(layout) && !alike) {
      throw std::invalid_argument(
          message(op, "Expected one dtype and one shape of a row", name.empty() ? "" : " of ", name,
                  " on all ranks that have rows, got ", describe_rank(model), " and ",
                  describe_rank(layout), "."));
    }
    shape[0] += partition.emplace_back(layout[1]);
  }
  Table table =
      zeros_on_ranks(op, comm, shape, static_cast<DType>(model[0]), {where, partition}, stream);
  if (rows.shape[0] > 0) copy_rows(op, Table::borrow(rows), 0, table.local(), stream);
  return table;
}

Table copy_to_ranks(std::string_view op, const Communicator& comm, const Table& table,
                    const ShardOptions& options, const Stream& stream) {
  Table copy = zeros_on_ranks(op, comm, table.shape(), table.dtype(), options, stream);
  copy_rows(op, table, copy.owners().begin(), copy.local(), stream);
  return copy;
}

std::optional<Table> share_column(std::string_view op, const Communicator& comm,
                                  const std::optional<Table>& column) {
  struct Layout {
    std::int64_t rows = 0;
    DType dtype = DType::kInt64;
  };
  const Layout own = column ? Layout{column->num_rows(), column->dtype()} : Layout{};
  const auto [rows, dtype] = gather_values(comm, op, own)[0];
  const std::vector<Descriptor> files =
      CommInternals::share(comm, op, column ? column->parts()[0].region->fd() : -1);
  if (!files[0]) return column;
  return Table::in_region(Region::attach_shared(op, files[0].get(), rows * size_of(dtype)), 0,
                          {rows}, dtype);
}

Table sharded_zeros(const Communicator& comm, const Shape& shape, DType dtype,
                    const ShardOptions& options, const Stream& stream) {
  constexpr std::string_view kOp = "Table.zeros";
  return made_together(comm, kOp,
                       [&] { return zeros_on_ranks(kOp, comm, shape, dtype, options, stream); });
}

Table join_shards(const Communicator& comm, const ArrayView& rows, Placement where,
                  const Stream& stream) {
  constexpr std::string_view kOp = "Table.from_shards";
  return made_together(comm, kOp, [&] { return join_on_ranks(kOp, comm, rows, where, stream); });
}

Table shard(const Communicator& comm, const Table& table, const ShardOptions& options,
            const Stream& stream) {
  constexpr std::string_view kOp = "Table.shard";
  return made_together(comm, kOp, [&] { return copy_to_ranks(kOp, comm, table, options, stream); });
}

}  // namespace hopstore
