#include "comm/engines.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <set>
#include <stdexcept>

#include "comm/internal.h"
#include "comm/launch.h"
#include "comm/library.h"
#include "comm/mpi_library.h"
#include "comm/mpi_transport.h"
#include "comm/nccl_transport.h"
#include "comm/rendezvous.h"
#include "comm/ticket.h"
#include "core/message.h"
#include "hopstore/error.h"
#include "memory/gpu_query.h"

namespace hopstore {
namespace comm {
namespace {

// Ranks on one host that come within this time of each other never start NCCL.
constexpr Seconds kLocalHeadStart{1};

/// HOPSTORE_ENGINE, or "" if the choice is the library's.
std::string wanted_engine(std::string_view op) {
  std::string name = environment("HOPSTORE_ENGINE");
  if (name.empty() || name == "mpi" || name == "nccl" || name == "none") return name;
  throw std::invalid_argument(
      message(op, "Expected HOPSTORE_ENGINE to be mpi, nccl or none, got '", name, "'."));
}

/// The launch, if ranks are to meet over MPI.
std::optional<Launch> launch_for_mpi(std::string_view op) {
  const std::string wanted = wanted_engine(op);
  std::optional<Launch> launch = own_mpi_launch();
  if (wanted == "mpi") return launch.value_or(Launch());
  return wanted.empty() && launch && launch->may_span_hosts ? launch : std::nullopt;
}

/// It does not start CUDA, so that the maker of an id can still fork its ranks.
bool may_have_gpus() {
  if (cuda_started()) return num_gpus() > 0;
  return !cuda_version().empty() && access("/dev/nvidiactl", F_OK) == 0;
}

void add_nccl(std::string_view op, Ticket& ticket) {
  const NcclId id = Nccl::get(op).create_id(op);
  // It holds a number and a socket's address.
  const auto rest = std::span(id.bytes).subspan(ticket.nccl.size());
  if (std::ranges::count(rest, '\0') != std::ssize(rest)) {
    throw Unsupported(message(op, "Expected NCCL's id to fit in ", ticket.nccl.size(),
                              " bytes, got a longer one from ", Nccl::get(op).version, "."));
  }
  std::memcpy(ticket.nccl.data(), id.bytes.data(), ticket.nccl.size());
}

std::shared_ptr<NcclTransport> begin_nccl(std::string_view op, const Ticket& ticket, int rank,
                                          int size) {
  NcclId id;
  std::ranges::copy(ticket.nccl, id.bytes.begin());
  return std::make_shared<NcclTransport>(op, id, rank, size, current_gpu(op));
}

/// On the host of an id's maker, nothing tells whether the missing ranks are late or elsewhere. So
/// it waits for both. Returns null if they are here.
std::shared_ptr<Transport> meet_here_or_over_nccl(std::string_view op, const Ticket& ticket,
                                                  int rank, int size, Seconds timeout) {
  const auto start = std::chrono::steady_clock::now();
  const auto waited = [&] { return Seconds(std::chrono::steady_clock::now() - start); };
  std::shared_ptr<NcclTransport> nccl;
  std::string nccl_failure;  // It is no failure of ranks that are all here.
  const auto has_met_over_nccl = [&] {
    if (!nccl_failure.empty() || waited() < std::min(kLocalHeadStart, timeout / 4)) return false;
    try {
      if (!nccl) nccl = begin_nccl(op, ticket, rank, size);
      return nccl->is_connected(op);
    } catch (const std::runtime_error& error) {
      nccl_failure = error.what();
      nccl = nullptr;
      return false;
    }
  };
  try {
    if (are_all_here(op, ticket.id(), rank, size, Deadline(timeout), has_met_over_nccl))
      return nullptr;
  } catch (const CommError& error) {
    if (!nccl_failure.empty())
      throw CommError(error.what() + (" Nor did they meet over NCCL: " + nccl_failure));
    if (!nccl || waited() >= timeout) throw;
    nccl->await_connection(op, timeout - waited());  // A rank leaves here once that connects it.
  }
  return nccl;
}

template <typename Load>
EngineInfo engine_info(const char* name, const Load& load) {
  try {
    const auto& library = load();
    return {name, library.version, library.path};
  } catch (const Unsupported& error) {
    const std::string text = error.what();
    return {name, "", "", text.substr(text.find("] ") + 2)};
  }
}

}  // namespace

std::shared_ptr<Transport> transport_for(std::string_view op, const UniqueId& id, int rank,
                                         int size, Seconds timeout) {
  const Ticket ticket = Ticket::of(op, id);
  const std::string wanted = wanted_engine(op);
  if (size == 1 || wanted == "none") return nullptr;
  if (const std::optional<Launch> launch = launch_for_mpi(op))
    return connect_mpi(op, *launch, ticket.job, rank, size, timeout);
  if (!ticket.has_nccl()) return nullptr;
  if (wanted.empty() && ticket.is_from_this_host())
    return meet_here_or_over_nccl(op, ticket, rank, size, timeout);
  auto nccl = begin_nccl(op, ticket, rank, size);
  nccl->await_connection(op, timeout);
  return nccl;
}

std::shared_ptr<Transport> connect_gpus(std::string_view op, const Communicator& comm, Device gpu) {
  return made_together(comm, op, [&]() -> std::shared_ptr<Transport> {
    const bool has_nccl =
        engine_info("nccl", [&]() -> const Nccl& { return Nccl::get(op); }).absence.empty();
    const std::vector<std::string> gpus =
        comm.all_gather(has_nccl ? gpu::uuid_of(op, gpu) : "", op);
    const std::set<std::string> distinct(gpus.begin(), gpus.end());
    if (distinct.contains("") || distinct.size() < gpus.size()) return nullptr;
    try {
      const NcclId own = comm.rank() == 0 ? Nccl::get(op).create_id(op) : NcclId();
      auto nccl = std::make_shared<NcclTransport>(op, gather_values(comm, op, own)[0], comm.rank(),
                                                  comm.size(), gpu);
      nccl->await_connection(op, comm.timeout());
      return nccl;
    } catch (const CommError& error) {
      throw CommError(std::string(error.what()) +
                      " With HOPSTORE_NCCL_LIBRARY=none, rows travel through the hosts' memory.");
    }
  });
}

}  // namespace comm

UniqueId UniqueId::for_hosts() {
  constexpr std::string_view kOp = "unique_id";
  comm::Ticket ticket = comm::Ticket::of(kOp, create());
  const std::string wanted = comm::wanted_engine(kOp);
  if (wanted == "nccl") comm::add_nccl(kOp, ticket);
  if (!wanted.empty() || comm::launch_for_mpi(kOp) || !comm::may_have_gpus()) return ticket.id();
  try {
    comm::add_nccl(kOp, ticket);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
    // It serves this host, and a rank on another is told that it does no more.
  }
  return ticket.id();
}

Communicator Communicator::on_this_host(const UniqueId& id, int rank, int size, Seconds timeout) {
  return CommInternals::meet(id, rank, size, timeout);
}

Communicator Communicator::launched(Seconds timeout) {
  constexpr std::string_view kOp = "init";
  static std::atomic<int> calls{0};
  const Launch launch = find_launch();
  if (launch.size == 1 || !in_range(launch.rank, launch.size))
    return on_this_host(UniqueId::create(), launch.rank, launch.size, timeout);
  const std::string call = std::to_string(calls++);
  if (comm::launch_for_mpi(kOp) &&
      (launch.may_span_hosts || launch.launcher != Launcher::kTorchrun)) {
    return {UniqueId::named("MPI " + call), launch.rank, launch.size, timeout};
  }
  if (launch.may_span_hosts) {
    throw Unsupported(message(kOp, "Expected ranks on several hosts to be those that mpirun or ",
                              "srun started, with HOPSTORE_ENGINE unset or mpi, got others. Hand ",
                              "them an id from UniqueId::for_hosts, or in Python use torchrun."));
  }
  return on_this_host(UniqueId::named(launch.job + " " + call), launch.rank, launch.size, timeout);
}

std::vector<EngineInfo> find_engines() {
  constexpr std::string_view kOp = "find_engines";
  const Launcher launcher = comm::own_mpi_launch().value_or(Launch()).launcher;
  return {comm::engine_info("mpi", [&] { return comm::Mpi(kOp, launcher); }),
          comm::engine_info("nccl", [&]() -> const comm::Nccl& { return comm::Nccl::get(kOp); })};
}

}  // namespace hopstore
