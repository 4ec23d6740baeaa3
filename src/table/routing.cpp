#include "table/routing.h"

#include <numeric>

#include "hopstore/buffer_pool.h"

namespace hopstore {

Routing::Routing(std::string_view op, std::span<const std::int64_t> ids,
                 std::span<const std::int64_t> bounds)
    : op_(op), starts_(bounds.size()), places_(allocate(op, {std::ssize(ids)}, DType::kInt64)) {
  const auto place = places_.values<std::int64_t>();
  for (std::size_t i = 0; i < ids.size(); ++i)
    place[i] = ids[i] < 0 ? -1 : starts_[range_of(bounds, ids[i])]++;
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), std::int64_t{0});
  sorted_ = room();
  const auto out = sorted_.values<std::int64_t>();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0) out[place[i] += starts_[range_of(bounds, ids[i])]] = ids[i];
  }
}

std::vector<Array> Routing::parts(const Array& rows) const {
  std::vector<Array> all;
  for (std::size_t range = 0; range + 1 < starts_.size(); ++range) all.push_back(part(rows, range));
  return all;
}

Array Routing::room() const {
  return allocate(op_, {size()}, DType::kInt64);
}

}  // namespace hopstore
