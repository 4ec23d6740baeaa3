#include "comm/post.h"

#include <array>
#include <cstring>
#include <string>

#include "core/message.h"
#include "core/portable.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

constexpr std::uint64_t kStamp = 0x3130'7473'6f70'7368;  // It changes with the messages.

struct Envelope {
  std::uint64_t stamp;
  std::uint64_t round;
  std::int64_t kind;
  std::int64_t size;
  std::array<char, 96> op;     // Its end, filled up with zeros.
  std::array<char, 128> note;  // The contents, if they fit.
};

constexpr std::int64_t kNote = sizeof(Envelope::note);

std::string_view contents_of(const Letter& letter) {
  const Array* block = letter.block;
  if (block == nullptr) return letter.bytes;
  if (block->data == nullptr) return {};
  return {reinterpret_cast<const char*>(block->data), static_cast<std::size_t>(block->nbytes())};
}

std::string_view short_name(std::string_view op) {
  return op.substr(op.size() - std::min(op.size(), sizeof(Envelope::op) - 1));
}

Array copy_of_bytes(std::string_view op, std::string_view bytes) {
  Array copy = allocate(op, {std::ssize(bytes)}, DType::kUInt8);
  bytes.copy(reinterpret_cast<char*>(copy.data), bytes.size());
  return copy;
}

Envelope opened(std::string_view op, const Array& bytes, std::uint64_t round, int rank) {
  auto envelope = load<Envelope>(bytes.data);
  envelope.op.back() = '\0';
  const auto require = [&](bool holds, const auto&... parts) {
    if (!holds) throw CommError(message(op, "Expected rank ", rank, " to send ", parts..., "."));
  };
  require(envelope.stamp == kStamp, "a message of this release of hopstore, got other bytes");
  require(envelope.round == round, "message ", round, ", got ", envelope.round);
  require(in_range(envelope.kind, static_cast<int>(Kind::kFarewell)),
          "data or a failure, got the kind ", envelope.kind);
  require(in_range(envelope.size, kTooMany), "a size in [0, 2^56), got ", envelope.size);
  return envelope;
}

Array room_for(std::string_view op, std::int64_t bytes, int rank) {
  try {
    return allocate(op, {bytes}, DType::kUInt8);
  } catch (const std::bad_alloc& error) {
    throw CommError(message(op, "Expected room for the ", bytes, " bytes that rank ", rank,
                            " sends, got none: ", error.what()));
  }
}

}  // namespace

std::int64_t Post::bytes_of(const Letter& letter) {
  const std::int64_t size = std::ssize(contents_of(letter));
  return static_cast<std::int64_t>(sizeof(Envelope)) + (size > kNote ? size : 0);
}

std::vector<Parcel> Post::exchange(std::string_view op, std::span<const Letter> letters,
                                   Seconds timeout) {
  const int size = transport_->size();
  const int self = transport_->rank();
  const std::uint64_t round = rounds_++;
  std::vector<Array> envelopes(size);
  std::vector<Array> arrived(size);
  std::vector<Array> sends(size);
  bool has_contents = false;
  for (int rank = 0; rank < size; ++rank) {
    if (rank == self) continue;
    const Letter& letter = letters[rank];
    const std::string_view contents = contents_of(letter);
    Envelope envelope{kStamp, round, static_cast<int>(letter.kind), std::ssize(contents), {}, {}};
    short_name(letter.op).copy(envelope.op.data(), envelope.op.size());
    if (envelope.size <= kNote) {
      contents.copy(envelope.note.data(), kNote);
    } else {
      sends[rank] = letter.block != nullptr ? *letter.block : copy_of_bytes(op, contents);
      has_contents = true;
    }
    envelopes[rank] =
        copy_of_bytes(op, {reinterpret_cast<const char*>(&envelope), sizeof(envelope)});
    arrived[rank] = allocate(op, {sizeof(Envelope)}, DType::kUInt8);
  }
  transport_->exchange(op, envelopes, arrived, timeout);

  std::vector<Parcel> parcels(size);
  std::vector<Array> receives(size);
  for (int rank = 0; rank < size; ++rank) {
    Parcel& parcel = parcels[rank];
    if (rank == self) {
      const Letter& letter = letters[rank];
      parcel.kind = letter.kind;
      parcel.op = letter.op;
      parcel.block = letter.block != nullptr ? *letter.block : copy_of_bytes(op, letter.bytes);
      continue;
    }
    const Envelope envelope = opened(op, arrived[rank], round, rank);
    parcel.kind = static_cast<Kind>(envelope.kind);
    parcel.op = envelope.op.data() == short_name(op) ? op : envelope.op.data();
    if (envelope.size <= kNote) {
      parcel.block = copy_of_bytes(op, std::string_view(envelope.note.data(), envelope.size));
    } else {
      parcel.block = receives[rank] = room_for(op, envelope.size, rank);
      has_contents = true;
    }
  }
  if (has_contents) transport_->exchange(op, sends, receives, timeout);

  for (Parcel& parcel : parcels) {
    if (letters[self].block != nullptr && parcel.kind == Kind::kData) continue;
    parcel.bytes = contents_of({.block = &parcel.block});
    parcel.block = {};
  }
  return parcels;
}

}  // namespace hopstore::comm
