#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "comm/link.h"
#include "hopstore/transport.h"

namespace hopstore::comm {

/// Rounds of messages over a transport. Envelopes of one size go first, so that ranks which make
/// different calls still understand each other, and then the contents that did not fit in them.
class Post {
 public:
  explicit Post(std::shared_ptr<Transport> transport) : transport_(std::move(transport)) {}

  [[nodiscard]] Transport& transport() const { return *transport_; }

  /// As `comm::exchange`, without descriptors.
  /// @throws CommError also if an envelope is not sound.
  [[nodiscard]] std::vector<Parcel> exchange(std::string_view op, std::span<const Letter> letters,
                                             Seconds timeout);

  /// What `exchange` sends for it.
  [[nodiscard]] static std::int64_t bytes_of(const Letter& letter);

 private:
  std::shared_ptr<Transport> transport_;
  std::uint64_t rounds_ = 0;
};

}  // namespace hopstore::comm
