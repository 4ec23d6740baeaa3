#include "fixture.h"

#include <cstring>
#include <new>
#include <typeinfo>

#include "core/portable.h"
#include "graph/internal.h"
#include "memory/gpu_runtime.h"

namespace hopstore::test {
namespace {

constexpr std::string_view kOp = "test";

struct Extent {
  std::byte* first;
  std::int64_t bytes;
};

Extent extent_of(const ArrayView& array) {
  if (array.size() == 0) return {array.data, 0};
  Extent extent{array.data, size_of(array.dtype)};
  for (int axis = 0; axis < array.ndim(); ++axis) {
    const std::int64_t reach = (array.shape[axis] - 1) * array.strides[axis];
    extent.first += std::min<std::int64_t>(reach, 0);
    extent.bytes += std::abs(reach);
  }
  return extent;
}

/// Exactly sized for ASan's sake, unless it is pinned, which a driver does to whole pages.
Array host_bytes(std::int64_t count, bool is_pinned = false) {
  const std::int64_t page = getpagesize();
  const std::int64_t used = std::max<std::int64_t>(count, 1);
  const auto alignment = static_cast<std::align_val_t>(is_pinned ? page : 16);
  auto* data =
      static_cast<std::byte*>(operator new(is_pinned ? round_up(used, page) : used, alignment));
  if (is_pinned) gpu::pin(kOp, data, used);
  return {{data, DType::kUInt8, {count}}, {data, [=](void*) {
                                             if (is_pinned) gpu::unpin(data);
                                             operator delete(data, alignment);
                                           }}};
}

std::string text_of(const Ids& numbers) {
  std::string text = "(";
  for (const std::int64_t number : numbers) text += std::to_string(number) + ",";
  return text + ")";
}

}  // namespace

std::string name_of(Home home) {
  return std::array{"host",
                    "pinned",
                    "gpu",
                    "tiered",
                    "tiered in order",
                    "parts",
                    "borrowed on the gpu",
                    "borrowed pinned"}[static_cast<int>(home)];
}

std::string difference(const std::string& got, const std::string& expected) {
  if (got == expected) return "";
  const auto [ours, theirs] = std::ranges::mismatch(got, expected);
  const auto at = static_cast<std::size_t>(ours - got.begin());
  return concat("Byte ", at, " of ", got.size(), " is ", got[at] & 0xFF, ", expected ",
                expected[at] & 0xFF, " and ", expected.size(), " bytes.");
}

std::string failure_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return concat(typeid(error).name(), ": ", error.what());
  }
  return "";
}

void GpuTest::SetUp() {
  if (std::getenv("HOPSTORE_REQUIRE_GPU") != nullptr) gpu::require(kOp, kGpu);
  if (num_gpus() == 0) GTEST_SKIP() << why_no_gpu();
  before_test();
  stream.handle = gpu::create_stream(kOp);
  stream.allocate = [this](const Shape& shape, DType dtype, Device device) {
    std::erase_if(allocations_, [](const Allocation& made) { return made.owner.expired(); });
    Array array = on_stream(shape, dtype, device);
    allocations_.push_back({array.owner, array});
    return array;
  };
}

void GpuTest::TearDown() {
  if (stream.handle == nullptr) return;
  wait();
  gpu::destroy_stream(kGpu, stream.handle);
  after_test();
}

void GpuTest::wait() {
  gpu::wait(kOp, stream.handle);
  uploads_.clear();
}

Array GpuTest::on_stream(const Shape& shape, DType dtype, Device device) const {
  const std::int64_t bytes = dense_bytes(kOp, shape, dtype);
  // As with torch, an empty array has no address.
  if (bytes == 0) return {{nullptr, dtype, shape, device}, nullptr};
  std::byte* data = gpu::allocate_on_stream(kOp, device, bytes, stream.handle);
  const auto release = [=, handle = stream.handle](void*) {
    gpu::release_on_stream(device, data, handle);
  };
  return {{data, dtype, shape, device}, {data, release}};
}

bool GpuTest::is_callers(const ArrayView& array) const {
  return std::ranges::any_of(allocations_, [&](const Allocation& made) {
    return !made.owner.expired() && made.array.overlaps(array);
  });
}

std::int64_t GpuTest::below(std::int64_t limit) {
  return static_cast<std::int64_t>(rng() % limit);
}

Array GpuTest::noise(const Shape& shape, DType dtype, Layout layout) {
  const std::int64_t element = size_of(dtype);
  ArrayView view(nullptr, dtype, shape);
  std::int64_t bytes = view.nbytes();
  std::int64_t offset = 0;
  if (layout == Layout::kShifted) {
    offset = element;
    bytes += element;
  } else if (layout == Layout::kPadded) {
    view.strides[0] += element;
    bytes += shape[0] * element;
  } else if (layout == Layout::kReversed && bytes > 0) {
    offset = bytes - view.strides[0];
    view.strides[0] *= -1;
  } else if (layout == Layout::kByColumns) {
    std::exclusive_scan(shape.begin(), shape.end(), view.strides.begin(), element,
                        std::multiplies{});
  }
  const Array memory = host_bytes(bytes);
  for (std::int64_t at = 0; at < bytes; at += 8) {
    const std::uint64_t word = rng();
    std::memcpy(memory.data + at, &word, std::min<std::int64_t>(8, bytes - at));
  }
  view.data = memory.data + offset;
  return {view, memory.owner};
}

Array GpuTest::typed(const Ids& ids, DType dtype, Layout layout) {
  Array array = noise({std::ssize(ids)}, dtype, layout);
  Table::borrow(ids).gather_into(iota(std::ssize(ids)), array);
  return array;
}

Graph GpuTest::random_graph(std::int64_t nodes, std::int64_t edges) {
  const Ids src = random_ids(rng, edges, nodes);
  return Graph::from_edges(src, random_ids(rng, edges, nodes), nodes);
}

Array GpuTest::put(const ArrayView& array, Placement where) {
  const Extent extent = extent_of(array);
  const std::int64_t shift =
      extent.bytes == 0 ? 0 : reinterpret_cast<std::intptr_t>(extent.first) % 16;
  Array memory = host_bytes(shift + extent.bytes, where.is_pinned);
  std::memset(memory.data, 0, shift);
  std::copy_n(extent.first, extent.bytes, memory.data + shift);
  if (where.device.is_gpu()) {
    const Array& source = uploads_.emplace_back(memory);
    memory = on_stream(source.shape, source.dtype, where.device);
    if (source.size() > 0) gpu::copy(kOp, memory.data, source.data, source.size(), stream.handle);
  }
  Array copy(array, memory.owner);
  copy.data = memory.data + shift + (array.data - extent.first);
  copy.device = where.device;
  return copy;
}

Table GpuTest::table_of(const ArrayView& rows, Home home) {
  const std::int64_t count = rows.shape[0];
  Ids order = iota(count);
  std::shuffle(order.begin(), order.end(), rng);
  switch (home) {
    case Home::kHost:
      return Table::copy_of(rows);
    case Home::kPinned:
      return Table::copy_of(rows, kPinned, stream);
    case Home::kGpu:
      return Table::copy_of(rows, kOnGpu, stream);
    case Home::kTiered:
      return Table::borrow(rows).tiered(kGpu, count / 3, std::nullopt, stream);
    case Home::kTieredInOrder:
      order.resize(count / 4);
      return Table::borrow(rows).tiered(kGpu, count / 2, order, stream);
    case Home::kParts: {
      const Array slots = Table::borrow(rows).gather(order);
      const auto part = [&](std::int64_t begin, std::int64_t end, Placement where) {
        return Table::copy_of(slots.rows(begin, end), where, stream).parts()[0];
      };
      Ids map(count);
      for (std::int64_t slot = 0; slot < count; ++slot) map[order[slot]] = slot;
      const std::int64_t cut = count / 3;
      return Table::from_parts({part(0, cut, kPinned), part(cut, cut, kOnGpu),
                                part(cut, 2 * cut, kOnGpu), part(2 * cut, count, kPinned)},
                               map);
    }
    case Home::kBorrowedOnGpu: {
      const Array copy = put(rows);
      return Table::borrow(copy, copy.owner);
    }
    case Home::kBorrowedPinned:
      break;
  }
  const Array copy = put(rows, kPinned);
  return Table::borrow_pinned(copy, copy.owner);
}

std::string GpuTest::dump(const ArrayView& array) {
  const Extent extent = extent_of(array);
  std::string bytes(extent.bytes, '\0');
  auto* first = reinterpret_cast<std::byte*>(bytes.data());
  if (array.device.is_gpu() && extent.bytes > 0) {
    gpu::copy(kOp, first, extent.first, extent.bytes, stream.handle);
    wait();
  } else {
    std::copy_n(extent.first, extent.bytes, first);
  }
  return std::string(name_of(array.dtype)) + text_of(array.shape) + bytes;
}

std::string GpuTest::dump(const Table& table) {
  return dump(table.gather(iota(table.num_rows()), std::nullopt, stream));
}

std::string GpuTest::dump(const Graph& graph) {
  std::string text = concat(graph.num_sources(), dump(graph.indptr()), dump(graph.indices()));
  for_each_optional_table(graph.tables(), [&](const std::optional<Table>& table, const char* name) {
    if (table) text += name + dump(*table);
  });
  return text;
}

std::string GpuTest::dump(const Sample& sample) {
  return text_of(sample.nodes_per_hop) + text_of(sample.edges_per_hop) + dump(sample.nodes) +
         dump(sample.edges) + dump(sample.edge_ids) + (sample.batch ? dump(*sample.batch) : "");
}

std::string GpuTest::dump(const TypedSample& sample) {
  const auto maybe = [&](const std::optional<Array>& array) { return array ? dump(*array) : "-"; };
  std::string text = maybe(sample.link_src) + maybe(sample.link_dst);
  for (const auto& [ids, per_hop, batch] : sample.nodes)
    text += text_of(per_hop) + dump(ids) + maybe(batch);
  for (const auto& [ends, ids, per_hop] : sample.edges)
    text += text_of(per_hop) + dump(ends) + dump(ids);
  return text;
}

std::string GpuTest::dump(const Batch& batch) {
  std::string text = dump(batch.sample);
  for (const Array& rows : batch.node_rows) text += dump(rows);
  for (const Array& rows : batch.edge_rows) text += dump(rows);
  for (const Array& rows : batch.means) text += dump(rows);
  return text;
}

}  // namespace hopstore::test
