// The random numbers of an epoch.
#include <numeric>
#include <utility>

#include "core/random.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/loader.h"

namespace hopstore {
namespace {

// What they are for.
constexpr std::uint64_t kOrder = 0;
constexpr std::uint64_t kBatches = 1;

}  // namespace

std::uint64_t batch_seed(std::uint64_t seed, std::uint64_t epoch, std::uint64_t batch) {
  return RandomStream(seed).child(epoch).child(kBatches).bits(batch);
}

Array epoch_order(std::int64_t count, std::uint64_t seed, std::uint64_t epoch) {
  Array order = allocate("epoch_order", {count}, DType::kInt64);
  const auto values = order.values<std::int64_t>();
  std::iota(values.begin(), values.end(), 0);
  // Fisher and Yates. The draws do not depend on the swaps, so their targets can be prefetched.
  constexpr std::int64_t kAhead = 16;
  const RandomStream random = RandomStream(seed).child(epoch).child(kOrder);
  for (std::int64_t i = count - 1; i > 0; --i) {
    if (i > kAhead) __builtin_prefetch(&values[random.below(i - kAhead + 1, i - kAhead)], 1);
    std::swap(values[i], values[random.below(i + 1, i)]);
  }
  return order;
}

}  // namespace hopstore
