#include "comm/mesh.h"

#include <optional>

#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::comm {
namespace {

using Arrivals = std::vector<std::optional<Parcel>>;

bool is_farewell(const std::optional<Parcel>& parcel) {
  return parcel && parcel->kind == Kind::kFarewell;
}

/// One rank's death makes others leave too. Those say farewell, so the first cause can be told.
[[noreturn]] void throw_departure(std::string_view op, Mesh& mesh, Arrivals& arrivals,
                                  const std::vector<int>& gone) {
  std::string gave_up;
  for (const int rank : gone) {
    std::optional<Parcel>& last = arrivals[rank];
    while (!is_farewell(last) && (last = mesh[rank].pull(op))) {
    }
    if (!last) {
      throw CommError(message(op, "Expected every rank to take part, but rank ", rank, " (process ",
                              mesh[rank].socket().peer(), ") has exited or was killed."));
    }
    if (gave_up.empty() && !last->bytes.empty()) {
      gave_up = message(op, "Expected every rank to take part, but rank ", rank,
                        " gave up: ", last->bytes);
    }
  }
  throw CommError(!gave_up.empty() ? gave_up
                                   : message(op, "Expected every rank to take part, but ",
                                             name_ranks(gone), " closed the communicator."));
}

}  // namespace

std::string name_ranks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (const int& rank : ranks)
    text.append(&rank == ranks.data() ? "" : ", ") += std::to_string(rank);
  return text;
}

std::vector<Parcel> exchange(std::string_view op, Mesh& mesh, std::span<const Letter> letters,
                             const Deadline& deadline) {
  Arrivals arrivals(mesh.size());
  std::vector<int> pending;
  for (int rank = 0; rank < std::ssize(mesh); ++rank) {
    const Letter& letter = letters[rank];
    if (mesh[rank].socket()) {
      mesh[rank].post(letter);
      pending.push_back(rank);
    } else {
      arrivals[rank] = {letter.kind, std::string(letter.op), std::string(letter.bytes), {}};
    }
  }
  while (!pending.empty()) {
    std::vector<pollfd> waits;
    std::vector<int> gone;
    std::erase_if(pending, [&](int rank) {
      Link& link = mesh[rank];
      link.push(op);
      if (!arrivals[rank]) arrivals[rank] = link.pull(op);
      if (link.is_cut() || is_farewell(arrivals[rank])) gone.push_back(rank);
      const int events = (link.is_sending() ? POLLOUT : 0) | (arrivals[rank] ? 0 : POLLIN);
      if (events != 0) waits.push_back({link.socket().get(), static_cast<short>(events), 0});
      return events == 0;
    });
    if (!gone.empty()) throw_departure(op, mesh, arrivals, gone);
    if (!pending.empty() && !deadline.wait(waits)) {
      throw CommError(message(op, "Expected every rank to make this call within the timeout of ",
                              deadline.timeout().count(), " s, but ", name_ranks(pending),
                              " did not."));
    }
  }
  std::vector<Parcel> parcels;
  parcels.reserve(arrivals.size());
  for (std::optional<Parcel>& parcel : arrivals)
    parcels.push_back(std::move(parcel).value_or(Parcel{}));
  return parcels;
}

void require_present(std::string_view op, Mesh& mesh) {
  std::vector<pollfd> links;
  for (const Link& link : mesh) links.push_back({link.socket().get(), 0, 0});
  if (poll(links.data(), links.size(), 0) <= 0) return;
  std::vector<int> gone;
  for (int rank = 0; rank < std::ssize(mesh); ++rank) {
    if (links[rank].revents != 0) gone.push_back(rank);
  }
  Arrivals arrivals(mesh.size());
  throw_departure(op, mesh, arrivals, gone);
}

void leave(Mesh& mesh, std::string_view reason) noexcept {
  for (Link& link : mesh) {
    if (!link.socket() || link.is_sending()) continue;
    try {
      link.post({Kind::kFarewell, {}, reason});
      link.push("close");
    } catch (...) {  // NOLINT(bugprone-empty-catch): the other side then sees a plain end.
    }
  }
  mesh.clear();
}

}  // namespace hopstore::comm
