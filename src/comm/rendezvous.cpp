// Each rank listens under a name made of the id and its number, calls the ranks below it and takes
// the calls of those above. No process serves the others, and nothing is written anywhere.
#include "comm/rendezvous.h"

#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <list>
#include <optional>
#include <stdexcept>

#include "comm/mesh.h"
#include "comm/ticket.h"
#include "core/message.h"
#include "core/portable.h"
#include "core/random.h"
#include "hopstore/error.h"

namespace hopstore {
namespace {

// The number changes with the messages between ranks.
constexpr std::array<char, 16> kMagic{"hopstore comm 2"};

comm::Job hash_of(std::uint64_t seed, std::string_view text) {
  RandomStream hash(seed);
  for (const char letter : text) hash = hash.child(static_cast<unsigned char>(letter));
  return {hash.bits(0), hash.bits(1)};
}

UniqueId id_of(comm::Job job) {
  return comm::Ticket{kMagic, job, {}, hash_of(0, host_identity())}.id();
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
  comm::Job job{};
  if (getrandom(job.data(), sizeof(job), 0) != sizeof(job)) throw_errno("unique_id", "draw an id");
  return id_of(job);
}

UniqueId UniqueId::named(std::string_view name) {
  return id_of(hash_of(geteuid(), name));
}

namespace comm {

Ticket Ticket::of(std::string_view op, const UniqueId& id) {
  const auto ticket = load<Ticket>(&id);
  if (ticket.magic == kMagic) return ticket;
  throw std::invalid_argument(
      message(op, "Expected a unique id that this release of hopstore made, got 128 other bytes."));
}

UniqueId Ticket::id() const {
  return load<UniqueId>(this);
}

bool Ticket::is_from_this_host() const {
  return host == hash_of(0, host_identity());
}

namespace {

struct Greeting {
  int rank;
  int size;
};

class Rendezvous {
 public:
  Rendezvous(std::string_view op, const UniqueId& id, Greeting self)
      : op_(op), ticket_(Ticket::of(op, id)), self_(self), mesh_(self.size) {
    if (!ticket_.is_from_this_host()) {
      throw Unsupported(message(
          op, "Expected a unique id from this host and network namespace, got one that serves one ",
          "host from another. Start ranks on several hosts with mpirun, or in Python with "
          "torchrun ",
          "and hopstore.init. The C API's id also spans hosts if its maker has a GPU and NCCL."));
    }
    listener_ = Socket::listen(op, name_of(self.rank));
    if (!listener_) {
      throw CommError(
          message(op, "Expected one process for each rank, got a second rank ", self.rank, "."));
    }
  }

  /// Returns none if `gives_up` says so.
  std::optional<Mesh> run(const Deadline& deadline, const std::function<bool()>& gives_up) && {
    try {
      for (Seconds pause(0.001); !is_complete(); pause = std::min(2 * pause, Seconds(0.05))) {
        if (gives_up()) return std::nullopt;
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
  return Rendezvous(op, id, {rank, size}).run(deadline, [] { return false; }).value_or(Mesh());
}

bool are_all_here(std::string_view op, const UniqueId& id, int rank, int size,
                  const Deadline& deadline, const std::function<bool()>& has_met_elsewhere) {
  const Job job = Ticket::of(op, id).job;
  const UniqueId probe = id_of(hash_of(job[0] ^ job[1], host_name()));
  std::optional<Mesh> mesh = Rendezvous(op, probe, {rank, size}).run(deadline, has_met_elsewhere);
  if (!mesh) return false;
  // None may leave before all have seen the others.
  static_cast<void>(exchange(op, *mesh, std::vector(size, Letter{.op = op}), deadline));
  return true;
}

}  // namespace comm
}  // namespace hopstore
