// Usage: PROGRAM [--gpu] [part of a case's name]. With --gpu, it exits with 77 if there is none.
//
// Under mpirun on one machine: PROGRAM --hosts HOSTS, with a character for each rank's host.
//
// CUDA takes a while to start, so one set of ranks for each size runs all cases that are not alone.
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "support.h"

namespace test {
namespace {

struct State {
  std::vector<Case> cases;
  const char* running = "";
  std::string trace;
  std::string log;
};

State& state() {
  static State instance;
  return instance;
}

/// Keeps the library's lines, and passes on the simulator's.
ssize_t capture(void* /*cookie*/, const char* text, size_t size) {
  state().log.append(text, size);
  if (*text == '[') return ::write(STDERR_FILENO, text, size);
  return static_cast<ssize_t>(size);
}

void run_rank(const std::vector<Case>& cases) {
  alarm(240);
  stderr = fopencookie(nullptr, "w", {nullptr, capture, nullptr, nullptr});
  std::setvbuf(stderr, nullptr, _IOLBF, BUFSIZ);
  const bool is_alone = cases[0].is_alone;
  if (!is_alone) start_gpu();
  OK(wholememory_create_communicator(&world, world_id, rank, ranks));
  for (const Case& test : cases) {
    state().running = test.name;
    trace("");
    test.body();
    CHECK(get_wholememory_tensor_count() == 0);
  }
  if (!is_alone) OK(wholememory_finalize());
}

bool run(const std::vector<Case>& cases, int size) {
  if (cases.empty()) return true;
  ranks = size;
  hosts.assign(size, '0');
  OK(wholememory_create_unique_id(&world_id));
  for (rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0) continue;
    run_rank(cases);
    std::exit(0);  // Not _exit, so that leaks are looked for.
  }
  bool passed = true;
  const bool may_be_killed = std::strstr(cases[0].name, "killed") != nullptr;
  for (int status = 0; wait(&status) > 0;) {
    if (status == 0 || (may_be_killed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
      continue;
    if (WIFSIGNALED(status)) std::printf("A rank ended by signal %d.\n", WTERMSIG(status));
    passed = false;
  }
  std::printf("%s: %s and %zu more on %d ranks\n", passed ? "passed" : "FAILED", cases[0].name,
              cases.size() - 1, ranks);
  return passed;
}

bool run_all(const char* filter) {
  bool passed = true;
  bool found = false;
  for (int size = 1; size <= 4; ++size) {
    std::vector<Case> together;
    for (const Case& test : state().cases) {
      if (size < test.least_ranks || size > test.most_ranks ||
          std::strstr(test.name, filter) == nullptr)
        continue;
      found = true;
      if (test.is_alone) passed &= run({test}, size);
      if (!test.is_alone) together.push_back(test);
    }
    passed &= run(together, size);
  }
  return passed && found;
}

/// The ranks have one parent, by which they find the folder with their id.
void run_across_hosts(const char* places) {
  hosts = places;
  ranks = static_cast<int>(hosts.size());
  is_across_hosts = true;
  const char* number = std::getenv("OMPI_COMM_WORLD_RANK");
  number = number != nullptr ? number : std::getenv("PMI_RANK");
  CHECK(number);
  rank = static_cast<int>(std::strtol(number, nullptr, 10));
  setenv("HOPSTORE_HOST_ID", hosts.substr(rank, 1).c_str(), 1);
  static const std::string shared =
      std::filesystem::temp_directory_path() / ("capi." + std::to_string(getppid()));
  folder = shared.c_str();
  std::filesystem::create_directory(shared);
  if (rank == 0) OK(wholememory_create_unique_id(&world_id));
  for (int other = 1; other < ranks; ++other) {
    if (rank != 0 && rank != other) continue;
    const std::string pipe = shared + "/id" + std::to_string(other);
    CHECK(mkfifo(pipe.c_str(), 0600) == 0 || errno == EEXIST);
    CHECK(rank == 0 ? std::ofstream(pipe).write(world_id.internal, sizeof(world_id)).good()
                    : std::ifstream(pipe).read(world_id.internal, sizeof(world_id)).good());
  }
  std::vector<Case> cases;
  for (const Case& test : state().cases) {
    if (test.suits_hosts) cases.push_back(test);
  }
  run_rank(cases);
  if (rank > 0) return;
  std::filesystem::remove_all(shared);
  std::printf("passed: %zu cases on the hosts %s\n", cases.size(), places);
}

}  // namespace

bool add_case(const Case& test) noexcept {
  state().cases.push_back(test);
  return true;
}

void check(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  std::printf("%s:%d: %s (%s) on rank %d of %d: expected %s\n%s", file, line, state().running,
              state().trace.c_str(), rank, ranks, what, state().log.c_str());
  _exit(1);
}

void check_code(int code, int expected, const char* text, const char* file, int line) {
  const std::string& log = state().log;
  const bool is_logged = text == nullptr ? log.empty() : log.find(text) != std::string::npos;
  if (code != expected || !is_logged) {
    const std::string what = "code " + std::to_string(expected) + " and \"" +
                             (text == nullptr ? "" : text) + "\", got code " + std::to_string(code);
    check(false, what.c_str(), file, line);
  }
  if (expected != 0) take_log();
}

std::string take_log() {
  return std::exchange(state().log, {});
}

void trace(const std::string& text) {
  state().trace = text;
  take_log();
}

}  // namespace test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  const bool wants_gpu = argc > 1 && std::strcmp(argv[1], "--gpu") == 0;
  const bool needs_gpu = std::getenv("HOPSTORE_REQUIRE_GPU") != nullptr;
  const int gpus = fork_get_device_count();
  std::printf("GPUs: %d\n", gpus);
  if (gpus <= 0 && (wants_gpu || needs_gpu)) return needs_gpu ? 1 : 77;
  setenv("HOPSTORE_TIMEOUT", "120", 0);
  if (argc == 3 && std::strcmp(argv[1], "--hosts") == 0) {
    test::run_across_hosts(argv[2]);
    return 0;
  }
  std::error_code ignored;
  static std::string folder = (std::filesystem::temp_directory_path(ignored) / "capi.XXXXXX");
  test::folder = mkdtemp(folder.data());
  CHECK(test::folder);
  const bool passed = test::run_all(argc > (wants_gpu ? 2 : 1) ? argv[argc - 1] : "");
  std::filesystem::remove_all(folder, ignored);
  return passed ? 0 : 1;
}
