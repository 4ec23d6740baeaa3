// Each rank listens under a name made of the id and its number, calls the ranks below it and takes
// the calls of those above. No process serves the others, and nothing is written anywhere.
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <list>
#include <stdexcept>

#include "comm/mesh.h"
#include "core/message.h"
#include "core/portable.h"
#include "core/random.h"
#include "hopstore/error.h"

namespace hopstore {
namespace {

/// What a `UniqueId` holds. The number in `magic` changes with the messages between ranks.
struct Ticket {
  std::array<char, 16> magic;
  std::array<std::uint64_t, 2> job;
  std::array<char, 96> host;
};
static_assert(sizeof(Ticket) == sizeof(UniqueId));

constexpr std::array<char, 16> kMagic{"hopstore comm 1"};

UniqueId id_of(std::array<std::uint64_t, 2> job) {
  Ticket ticket{kMagic, job, {}};
  host_identity().copy(ticket.host.data(), ticket.host.size() - 1);
  return load<UniqueId>(&ticket);
}

}  // namespace

std::string host_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  return boot + "/" + std::to_string(network.st_ino);
}

std::string host_name() {
  const char* name = std::getenv("HOPSTORE_HOST_ID");
  return host_identity() + "/" + (name == nullptr ? "" : name);
}

UniqueId UniqueId::create() {
  std::array<std::uint64_t, 2> job{};
  if (getrandom(job.data(), sizeof(job), 0) != sizeof(job)) throw_errno("unique_id", "draw an id");
  return id_of(job);
}

UniqueId UniqueId::named(std::string_view name) {
  RandomStream hash(geteuid());
  for (const char letter : name) hash = hash.child(static_cast<unsigned char>(letter));
  return id_of({hash.bits(0), hash.bits(1)});
}

namespace comm {
namespace {

struct Greeting {
  int rank;
  int size;
};

class Rendezvous {
 public:
  Rendezvous(std::string_view op, const UniqueId& id, Greeting self)
      : op_(op), ticket_(load<Ticket>(&id)), self_(self), mesh_(self.size) {
    if (ticket_.magic != kMagic) {
      throw std::invalid_argument(message(
          op, "Expected a unique id that this release of hopstore made, got 128 other bytes."));
    }
    if (ticket_.host != load<Ticket>(id_of({}).bytes.data()).host) {
      throw Unsupported(message(op,
                                "Expected a unique id from this host and network namespace, got ",
                                "one from another. Start ranks on several hosts with mpirun, or ",
                                "in Python with torchrun and hopstore.init."));
    }
    listener_ = Socket::listen(op, name_of(self.rank));
    if (!listener_) {
      throw CommError(
          message(op, "Expected one process for each rank, got a second rank ", self.rank, "."));
    }
  }

  Mesh run(const Deadline& deadline) && {
    try {
      for (Seconds pause(0.001); !is_complete(); pause = std::min(2 * pause, Seconds(0.05))) {
        require_present(op_, mesh_);
        std::vector<pollfd> waits{{listener_.get(), POLLIN, 0}};
        for (const Link& link : callers_) waits.push_back({link.socket().get(), POLLIN, 0});
        if (deadline.wait(waits, pause)) continue;
        throw CommError(message(op_, "Expected all ", self_.size, " ranks to join within the ",
                                "timeout of ", deadline.timeout().count(), " s, but ",
                                name_ranks(missing()), " did not."));
      }
    } catch (const std::runtime_error& error) {
      for (Link& link : callers_) mesh_.push_back(std::move(link));
      leave(mesh_, error.what());
      throw;
    }
    return std::move(mesh_);
  }

 private:
  [[nodiscard]] std::string name_of(int rank) const {
    return message("hopstore", std::hex, ticket_.job[0], '-', ticket_.job[1], '-', std::dec, rank);
  }

  [[nodiscard]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < self_.size; ++rank) {
      if (rank != self_.rank && !mesh_[rank].socket()) ranks.push_back(rank);
    }
    return ranks;
  }

  /// Makes and takes the calls that are possible now.
  bool is_complete() {
    for (const int rank : missing()) {
      if (rank < self_.rank) call(rank);
    }
    if (Socket socket = listener_.accept(op_)) callers_.emplace_back(std::move(socket));
    std::erase_if(callers_, [this](Link& link) { return answer(link); });
    return missing().empty();
  }

  void call(int rank) {
    Link link(Socket::connect(op_, name_of(rank)));
    if (!link.socket()) return;
    link.post({Kind::kData, op_, {reinterpret_cast<const char*>(&self_), sizeof(self_)}});
    link.push(op_);  // A new socket takes this much.
    if (!link.is_cut()) mesh_[rank] = std::move(link);
  }

  /// Returns whether the caller is dealt with.
  bool answer(Link& link) {
    const std::optional<Parcel> parcel = link.pull(op_);
    if (!parcel || parcel->bytes.size() != sizeof(Greeting)) return link.is_cut();
    const auto other = load<Greeting>(parcel->bytes.data());
    if (other.size != self_.size || !in_range(other.rank, self_.size)) {
      throw CommError(message(op_, "Expected every rank to pass the same size, got ", self_.size,
                              " on rank ", self_.rank, " and ", other.size, " on rank ", other.rank,
                              "."));
    }
    mesh_[other.rank] = std::move(link);
    return true;
  }

  std::string_view op_;
  Ticket ticket_;
  Greeting self_;
  Mesh mesh_;
  Socket listener_;
  std::list<Link> callers_;  // They have not yet said who they are.
};

}  // namespace

Mesh rendezvous(std::string_view op, const UniqueId& id, int rank, int size,
                const Deadline& deadline) {
  return Rendezvous(op, id, {rank, size}).run(deadline);
}

}  // namespace comm
}  // namespace hopstore
