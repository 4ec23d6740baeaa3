// The part of NCCL that hopstore calls, declared here so that it builds without NCCL's header.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

namespace hopstore::comm {

struct NcclId {
  std::array<char, 128> bytes{};
};

/// `ncclConfig_t` as it was in 2.14. Later releases give the fields after these their defaults.
struct NcclConfig {
  static constexpr unsigned kVersion = 21400;

  std::size_t size = sizeof(NcclConfig);
  unsigned magic = 0xcafebeef;
  unsigned version = kVersion;
  int blocking = 0;
  int next_field = -0x7fffffff - 1;  // "Not set", in what was padding then.
};

struct Nccl {
  static constexpr int kInProgress = 7;
  static constexpr int kUInt8 = 1;

  /// The process's library, or else one that it loads. That starts no CUDA.
  /// @throws Unsupported if there is none, or it is too old.
  [[nodiscard]] static const Nccl& get(std::string_view op);

  /// @throws CommError unless `result`, from doing `action`, is success or in progress.
  void check(std::string_view op, std::string_view action, int result) const;

  /// It leaves a thread that listens until the ranks of the id have met.
  [[nodiscard]] NcclId create_id(std::string_view op) const;

  std::string path;
  std::string version;

  const char* (*get_error_string)(int result) = nullptr;
  const char* (*get_last_error)(void* comm) = nullptr;
  int (*get_unique_id)(NcclId* id) = nullptr;
  int (*comm_init_rank_config)(void** comm, int size, NcclId id, int rank, NcclConfig*) = nullptr;
  int (*comm_get_async_error)(void* comm, int* result) = nullptr;
  int (*comm_finalize)(void* comm) = nullptr;
  int (*comm_abort)(void* comm) = nullptr;
  int (*group_start)() = nullptr;
  int (*group_end)() = nullptr;
  int (*send)(const void* data, std::size_t count, int type, int rank, void* comm,
              void* stream) = nullptr;
  int (*recv)(void* data, std::size_t count, int type, int rank, void* comm,
              void* stream) = nullptr;
};

}  // namespace hopstore::comm
