#include "comm/launch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <span>
#include <stdexcept>

#include "comm/library.h"
#include "core/message.h"

namespace hopstore {
namespace {

/// The names of a launcher's variables.
struct LaunchVariables {
  Launcher launcher;
  const char* rank;
  const char* size;
  const char* local_size;
  std::array<const char*, 4> job;  // Without any of these, a job's ranks are those with one parent.
};

constexpr std::array<LaunchVariables, 4> kLaunchers{{
    {Launcher::kTorchrun,
     "RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    {Launcher::kOpenMpi,
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {Launcher::kPmi, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {}},
    {Launcher::kPmix, "PMIX_RANK", "SLURM_STEP_NUM_TASKS", nullptr, {"PMIX_NAMESPACE"}},
}};

const pid_t kLoadedIn = getpid();

bool has_variable(const char* name) {
  return name != nullptr && std::getenv(name) != nullptr;
}

int launch_number(const char* name) {
  const std::string text = comm::environment(name);
  const char* end = text.data() + text.size();
  int number = 0;
  const auto parsed = std::from_chars(text.data(), end, number);
  if (parsed.ec == std::errc() && parsed.ptr == end) return number;
  throw std::invalid_argument(message("init", "Expected the launcher to set ", name,
                                      " to an integer, got ",
                                      has_variable(name) ? "'" + text + "'" : "None", "."));
}

bool may_span_hosts(const LaunchVariables& names, int size) {
  if (has_variable("HOPSTORE_HOST_ID")) return true;
  if (has_variable(names.local_size)) return launch_number(names.local_size) != size;
  if (names.launcher == Launcher::kTorchrun) {
    constexpr std::array<std::string_view, 4> kThisHost{"", "localhost", "127.0.0.1", "::1"};
    return std::ranges::count(kThisHost, comm::environment("MASTER_ADDR")) == 0;
  }
  return has_variable("SLURM_STEP_NUM_NODES") && launch_number("SLURM_STEP_NUM_NODES") > 1;
}

Launch first_launch(std::span<const LaunchVariables> launchers) {
  for (const LaunchVariables& names : launchers) {
    // srun sets that size also when it does not start the tasks as ranks.
    const bool has_size = names.launcher != Launcher::kPmix && has_variable(names.size);
    if (!has_size && !has_variable(names.rank)) continue;
    Launch launch{names.launcher, 0, launch_number(names.size)};
    if (launch.size != 1 || has_variable(names.rank)) launch.rank = launch_number(names.rank);
    launch.may_span_hosts = launch.size > 1 && may_span_hosts(names, launch.size);
    for (const char* name : names.job) {
      if (has_variable(name)) launch.job += comm::environment(name) + "/";
    }
    if (launch.job.empty()) launch.job = std::to_string(getppid());
    return launch;
  }
  return {};
}

}  // namespace

Launch find_launch() {
  return first_launch(kLaunchers);
}

std::optional<Launch> comm::own_mpi_launch() {
  if (getpid() != kLoadedIn || has_variable("TORCHELASTIC_RUN_ID")) return std::nullopt;
  try {
    const Launch launch = first_launch(std::span(kLaunchers).subspan(1));
    return launch.launcher == Launcher::kNone ? std::nullopt : std::optional(launch);
  } catch (const std::invalid_argument&) {
    return std::nullopt;  // Ranks that have an id can meet on one host without a launcher.
  }
}

}  // namespace hopstore
