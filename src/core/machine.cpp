#include "core/machine.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "core/portable.h"

namespace hopstore {
namespace {

/// The number that a file starts with. "max" and a missing file give none.
std::optional<std::int64_t> read_number(const std::string& path) {
  std::int64_t value = 0;
  if (std::ifstream(path) >> value) return value;
  return std::nullopt;
}

/// The number after `key` in a file of lines like "key 123".
std::optional<std::int64_t> read_field(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  std::int64_t value = 0;
  for (std::string name; file >> name >> value;) {
    if (name == key) return value;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

/// The folders of this process's cgroup and its ancestors: of the version 1 `controller`, or of
/// version 2 if that is empty. In a container only the top folder may exist.
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  const std::string mount = root + "/sys/fs/cgroup/" + controller;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = ',' + line.substr(first + 1, second - first - 1) + ',';
    if (names.find(',' + controller + ',') == std::string::npos) continue;
    for (std::string path = line.substr(second + 1); path.starts_with('/') && path.size() > 1;
         path.erase(path.rfind('/'))) {
      folders.push_back(mount + path + '/');
    }
    folders.push_back(mount + '/');
  }
  return folders;
}

struct MemoryFiles {
  const char* controller;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"", "memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
     "total_inactive_file"},
};

}  // namespace

int usable_cores(const std::string& root) {
  cpu_set_t mask;
  std::int64_t cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                           ? CPU_COUNT(&mask)
                           : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const auto limit = [&](std::int64_t quota, std::int64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
  };
  for (const std::string& folder : cgroup_folders(root, "")) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    std::ifstream(folder + "cpu.max") >> quota >> period;
    limit(quota, period);
  }
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    limit(read_number(folder + "cpu.cfs_quota_us").value_or(0),
          read_number(folder + "cpu.cfs_period_us").value_or(0));
  }
  return static_cast<int>(cores);
}

std::int64_t available_memory(const std::string& root) {
  constexpr std::int64_t kUnlimited = std::int64_t{1} << 62;
  std::int64_t available =
      read_field(root + "/proc/meminfo", "MemAvailable:").value_or(kUnlimited / 1024) * 1024;
  for (const MemoryFiles& files : kMemoryFiles) {
    for (const std::string& folder : cgroup_folders(root, files.controller)) {
      const std::int64_t limit = read_number(folder + files.limit).value_or(kUnlimited);
      if (limit >= kUnlimited) continue;
      const std::string stat = folder + "memory.stat";
      const std::int64_t used = read_number(folder + files.usage).value_or(0) -
                                read_field(stat, files.active_cache).value_or(0) -
                                read_field(stat, files.inactive_cache).value_or(0);
      available = std::min(available, std::max<std::int64_t>(limit - used, 0));
    }
  }
  return available;
}

bool switched_off(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "0";
}

bool use_avx2() {
#ifdef __x86_64__
  static const bool use = [] {
    unsigned a = 0;
    unsigned b = 0;
    unsigned features = 0;
    unsigned d = 0;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
           __get_cpuid(1, &a, &b, &features, &d) != 0 && (features & bit_F16C) != 0 &&
           !switched_off("HOPSTORE_SIMD");
  }();
  return use;
#else
  return false;
#endif
}

bool streams_stores() {
#ifdef __x86_64__
  return use_avx2() && __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512vbmi");
#else
  return false;
#endif
}

}  // namespace hopstore
