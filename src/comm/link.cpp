#include "comm/link.h"

#include <algorithm>
#include <utility>

namespace hopstore::comm {

void Link::post(const Letter& letter) {
  const Header header{static_cast<std::uint64_t>(letter.kind), letter.op.size(),
                      letter.bytes.size()};
  head_.assign(reinterpret_cast<const char*>(&header), sizeof(header)).append(letter.op);
  body_ = letter.bytes;
  fd_ = letter.fd;
  sent_ = 0;
}

void Link::push(std::string_view op) {
  while (is_sending()) {
    const std::size_t of_head = std::min(sent_, head_.size());
    const std::int64_t count = socket_.send(op, std::string_view(head_).substr(of_head),
                                            body_.substr(sent_ - of_head), sent_ == 0 ? fd_ : -1);
    is_cut_ |= count == Socket::kGone;
    if (count <= 0) return;
    sent_ += count;
  }
}

bool Link::fill(std::string_view op, std::span<char> part, std::size_t at) {
  while (received_ < at + part.size()) {
    const std::int64_t count = socket_.receive(op, part.subspan(received_ - at), parcel_.fd);
    is_cut_ |= count == Socket::kGone;
    if (count <= 0) return false;
    received_ += count;
  }
  return true;
}

std::optional<Parcel> Link::pull(std::string_view op) {
  if (!fill(op, {reinterpret_cast<char*>(&header_), sizeof(Header)}, 0)) return std::nullopt;
  parcel_.kind = static_cast<Kind>(header_.kind);
  parcel_.op.resize(header_.op_size);
  parcel_.bytes.resize(header_.size);
  if (!fill(op, parcel_.op, sizeof(Header)) ||
      !fill(op, parcel_.bytes, sizeof(Header) + header_.op_size)) {
    return std::nullopt;
  }
  received_ = 0;
  return std::exchange(parcel_, {});
}

}  // namespace hopstore::comm
