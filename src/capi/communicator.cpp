// The library's start and end, and communicators.
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <csignal>

#include "capi/objects.h"
#include "comm/internal.h"
#include "memory/gpu_runtime.h"

namespace hopstore::capi {
namespace {

std::atomic<bool> is_initialised{false};

Communicator comm_of(Op op, wholememory_comm_t name) {
  return groups().get(op, name)->comm;
}

void release_group(wholememory_comm_t name) {
  const auto group = groups().remove(name);
  if (!group) return;
  group->comm.close();
  release_embeddings(name);
  for (const wholememory_handle_t handle : handles().names()) {
    if (const auto found = handles().find(handle); found && found->group == name) {
      handles().remove(handle);
    }
  }
  release_group(group->local);
  release_group(group->cross);
}

/// Collective, if the communicator is alive and open. It is gone even if this throws.
void destroy_group(wholememory_comm_t name) {
  const auto group = groups().find(name);
  try {
    // One name, so that a rank that finalizes meets one that destroys.
    if (group && group->comm.is_open()) group->comm.barrier("wholememory_destroy_communicator");
  } catch (...) {
    release_group(name);
    throw;
  }
  release_group(name);
}

int count_gpus_in_child(Op op) {
  const double seconds = default_timeout().count();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno(op, "make a pipe");
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  const pid_t child = fork();
  if (child < 0) throw_errno(op, "fork");
  int count = -1;
  if (child == 0) {
    guarded(op, [&](Op) { count = num_gpus(); });
    _exit(write(writer.get(), &count, sizeof(count)) < 0 ? 1 : 0);
  }
  writer = Descriptor();
  pollfd answer{reader.get(), POLLIN, 0};
  const int patience = static_cast<int>(std::min<double>(seconds * 1000, INT_MAX));
  int ready = 0;
  while ((ready = poll(&answer, 1, patience)) < 0 && errno == EINTR) {
  }
  if (ready <= 0) kill(child, SIGKILL);
  const bool answered = ready > 0 && read(reader.get(), &count, sizeof(count)) == sizeof(count);
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (answered) return count;
  throw GpuError(message(op, "Expected a count of GPUs from a child process, got none."));
}

}  // namespace

wholememory_comm_t add_group(Communicator comm) {
  auto group = std::make_shared<Group>();
  group->comm = std::move(comm);
  return groups().add(std::move(group));
}

}  // namespace hopstore::capi

using namespace hopstore;
using namespace hopstore::capi;

wholememory_error_code_t wholememory_init(unsigned int /*flags*/, LogLevel log_level) {
  return guarded(__func__, [&](Op op) {
    if (log_level < LEVEL_FATAL || log_level > LEVEL_TRACE) {
      throw std::invalid_argument(
          message(op, "Expected a log level of 0 to 5, got ", log_level, "."));
    }
    if (is_initialised.exchange(true)) {
      throw std::logic_error(
          message(op, "Expected one call before wholememory_finalize, got two."));
    }
    log_threshold = log_level;
  });
}

wholememory_error_code_t wholememory_finalize() {
  wholememory_error_code_t first = WHOLEMEMORY_SUCCESS;
  const wholememory_error_code_t last = guarded(__func__, [&](Op op) {
    is_initialised = false;
    // Oldest first, which is one order on all ranks, since making one is collective.
    for (const wholememory_comm_t name : groups().names()) {
      const wholememory_error_code_t code = guarded(op, [&](Op) { destroy_group(name); });
      if (first == WHOLEMEMORY_SUCCESS) first = code;
    }
  });
  return first != WHOLEMEMORY_SUCCESS ? first : last;
}

int fork_get_device_count() {
  int count = -1;
  guarded(__func__, [&](Op op) {
    const int seen = cuda_started() ? 0 : count_gpus_in_child(op);
    // A child sees none if the program has started CUDA, and then there is nothing left to spoil.
    if (seen == 0) static_cast<void>(gpu::locate(op, &count));
    count = cuda_started() ? num_gpus() : seen;
  });
  return count;
}

wholememory_error_code_t wholememory_create_unique_id(wholememory_unique_id_t* unique_id) {
  return guarded(__func__, [&](Op op) {
    output(op, unique_id) = std::bit_cast<wholememory_unique_id_t>(UniqueId::for_hosts());
  });
}

wholememory_error_code_t wholememory_create_communicator(wholememory_comm_t* comm,
                                                         wholememory_unique_id_t unique_id,
                                                         int rank, int size) {
  clear(comm);
  return guarded(__func__, [&](Op op) {
    const Communicator joined(std::bit_cast<UniqueId>(unique_id), rank, size);
    joined.together(op, [&] { output(op, comm); });
    output(op, comm) = add_group(joined);
  });
}

wholememory_error_code_t wholememory_split_communicator(wholememory_comm_t* new_comm,
                                                        wholememory_comm_t comm, int color,
                                                        int key) {
  clear(new_comm);
  return guarded(__func__, [&](Op op) {
    const Communicator whole = comm_of(op, comm);
    const std::optional<Communicator> part = made_together(whole, op, [&] {
      output(op, new_comm);
      if (color < WHOLEMEMORY_SPILT_NO_COLOR) {
        throw std::invalid_argument(
            message(op, "Expected a color of -1 or more, got ", color, "."));
      }
      return whole.split(color, key);
    });
    if (part) output(op, new_comm) = add_group(*part);
  });
}

wholememory_error_code_t wholememory_destroy_communicator(wholememory_comm_t comm) {
  return guarded(__func__, [&](Op op) {
    groups().get(op, comm);
    destroy_group(comm);
  });
}

wholememory_error_code_t wholememory_communicator_barrier(wholememory_comm_t comm) {
  return guarded(__func__, [&](Op op) { comm_of(op, comm).barrier(op); });
}

wholememory_error_code_t wholememory_communicator_get_rank(int* rank, wholememory_comm_t comm) {
  return guarded(__func__, [&](Op op) { output(op, rank) = comm_of(op, comm).rank(); });
}

wholememory_error_code_t wholememory_communicator_get_size(int* size, wholememory_comm_t comm) {
  return guarded(__func__, [&](Op op) { output(op, size) = comm_of(op, comm).size(); });
}

wholememory_error_code_t wholememory_communicator_get_local_size(int* local_size,
                                                                 wholememory_comm_t comm) {
  return guarded(__func__, [&](Op op) {
    const Communicator all = comm_of(op, comm);
    output(op, local_size) =
        static_cast<int>(std::ranges::count(all.hosts(), all.hosts()[all.rank()]));
  });
}

wholememory_error_code_t wholememory_communicator_get_clique_info(clique_info_t* clique_info,
                                                                  wholememory_comm_t comm) {
  return guarded(__func__, [&](Op op) {
    groups().get(op, comm);
    output(op, clique_info) = {0, -1, -1, 0, -1, 0};
  });
}

wholememory_error_code_t wholememory_communicator_support_type_location(
    wholememory_comm_t comm, wholememory_memory_type_t memory_type,
    wholememory_memory_location_t memory_location) {
  bool is_supported = true;  // A "no" is an answer, and is not logged.
  const wholememory_error_code_t code = guarded(__func__, [&](Op op) {
    const wholegraph::Memory memory = memory_of(comm_of(op, comm), memory_type, memory_location);
    is_supported = wholegraph::supports(
        memory, memory_location == WHOLEMEMORY_ML_DEVICE ? gpu_or_cpu(op) : Device::cpu());
  });
  return is_supported ? code : WHOLEMEMORY_NOT_SUPPORTED;
}

wholememory_error_code_t wholememory_communicator_set_distributed_backend(
    wholememory_comm_t comm, wholememory_distributed_backend_t backend) {
  return guarded(__func__, [&](Op op) {
    comm_of(op, comm).together(op, [&] {
      if (backend == WHOLEMEMORY_DB_NCCL) return;
      const std::string text = message(op, "Expected the backend NCCL (1), got ", backend, ".");
      if (backend == WHOLEMEMORY_DB_NVSHMEM) throw Unsupported(text + " NVSHMEM is not offered.");
      throw std::invalid_argument(text);
    });
  });
}

wholememory_distributed_backend_t wholememory_communicator_get_distributed_backend(
    wholememory_comm_t comm) {
  return or_zero(__func__, [&](Op op) {
    groups().get(op, comm);
    return WHOLEMEMORY_DB_NCCL;
  });
}

bool wholememory_is_intranode_communicator(wholememory_comm_t comm) {
  return or_zero(__func__, [&](Op op) { return comm_of(op, comm).num_hosts() == 1; });
}

bool wholememory_is_intra_mnnvl_communicator(wholememory_comm_t /*comm*/) {
  return false;
}

bool wholememory_communicator_is_bind_to_nvshmem(wholememory_comm_t /*comm*/) {
  return false;
}

bool wholememory_is_build_with_nvshmem() {
  return false;
}
