// What the tests of the GPU backend share. They run on a real GPU and on the simulator alike.
#pragma once

#include <array>
#include <limits>
#include <memory>
#include <sstream>

#include "../support.h"

namespace hopstore::test {

inline constexpr auto kMax = std::numeric_limits<std::int64_t>::max();

inline constexpr Device kGpu = Device::gpu();
inline constexpr Placement kOnHost = Placement::host();
inline constexpr Placement kPinned = Placement::pinned();
inline constexpr Placement kOnGpu = Placement::gpu();
inline constexpr std::array kPlacements{kOnHost, kPinned, kOnGpu};

/// How the elements of a made-up array lie in memory.
enum class Layout : std::uint8_t {
  kDense,
  kShifted,    ///< Dense, and aligned to no more than an element.
  kPadded,     ///< An element's gap after each row.
  kReversed,   ///< The last row first.
  kByColumns,  ///< In Fortran's order.
};
inline constexpr int kNumLayouts = 5;

/// The ways to keep a table.
enum class Home : std::uint8_t {
  kHost,
  kPinned,
  kGpu,
  kTiered,
  kTieredInOrder,
  kParts,  ///< On the GPU, empty and pinned, behind a row map.
  kBorrowedOnGpu,
  kBorrowedPinned,
};
inline constexpr std::array kHomes{Home::kHost,          Home::kPinned,        Home::kGpu,
                                   Home::kTiered,        Home::kTieredInOrder, Home::kParts,
                                   Home::kBorrowedOnGpu, Home::kBorrowedPinned};

[[nodiscard]] std::string name_of(Home home);

template <typename... Parts>
[[nodiscard]] std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Nothing if the two are equal, and else where they first differ.
[[nodiscard]] std::string difference(const std::string& got, const std::string& expected);

/// The type and message of what `call` throws, or nothing.
[[nodiscard]] std::string failure_of(const std::function<void()>& call);

#define EXPECT_SAME(got, expected) EXPECT_EQ(::hopstore::test::difference(got, expected), "")
#define ASSERT_SAME(got, expected) ASSERT_EQ(::hopstore::test::difference(got, expected), "")
#define FAILURE_OF(call) ::hopstore::test::failure_of([&] { static_cast<void>(call); })

/// A caller like torch: it has a stream that is not the default one, an allocator whose memory is
/// good on that stream alone, and inputs that are ready only in that stream's order.
class GpuTest : public ::testing::Test {
 public:
  void SetUp() override;
  void TearDown() override;

  [[nodiscard]] std::int64_t below(std::int64_t limit);
  [[nodiscard]] Layout any_layout() { return static_cast<Layout>(below(kNumLayouts)); }

  /// Random bytes on the host.
  [[nodiscard]] Array noise(const Shape& shape, DType dtype, Layout layout = Layout::kDense);

  /// `ids` on the host, in another dtype and layout.
  [[nodiscard]] Array typed(const Ids& ids, DType dtype, Layout layout = Layout::kDense);

  /// A random graph on the host.
  [[nodiscard]] Graph random_graph(std::int64_t nodes, std::int64_t edges);

  /// A copy of a host array with its strides, gaps and alignment. To a GPU it is only queued.
  [[nodiscard]] Array put(const ArrayView& array, Placement where = kOnGpu);

  /// A table with a copy of `rows`. One that borrows keeps their layout.
  [[nodiscard]] Table table_of(const ArrayView& rows, Home home);

  /// Dtype, shape and all bytes from the first to the last, gaps included. This waits for `stream`
  /// alone, and only if the memory is a GPU's.
  [[nodiscard]] std::string dump(const ArrayView& array);
  [[nodiscard]] std::string dump(const Table& table);
  [[nodiscard]] std::string dump(const Graph& graph);
  [[nodiscard]] std::string dump(const Sample& sample);
  [[nodiscard]] std::string dump(const TypedSample& sample);
  [[nodiscard]] std::string dump(const Batch& batch);

  /// Whether `array` lies in memory that the allocator of `stream` gave.
  [[nodiscard]] bool is_callers(const ArrayView& array) const;

  void wait();

  std::mt19937_64 rng{0};
  Stream stream;

 private:
  struct Allocation {
    std::weak_ptr<void> owner;
    ArrayView array;
  };

  [[nodiscard]] Array on_stream(const Shape& shape, DType dtype, Device device) const;

  std::vector<Array> uploads_;
  std::vector<Allocation> allocations_;
};

/// Each executable defines these. The simulator's fails a test that leaked or misused something.
void before_test();
void after_test();

}  // namespace hopstore::test
