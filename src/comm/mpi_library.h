// The part of MPI that hopstore calls, declared here so that one build serves Open MPI and the
// libraries that have MPICH's ABI.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "hopstore/comm.h"

namespace hopstore::comm {

/// A pointer to Open MPI, and an `int` to MPICH. Both travel in one register, and MPICH writes the
/// low half of one that is zero.
using MpiHandle = std::uintptr_t;
static_assert(std::endian::native == std::endian::little);

struct Mpi {
  static constexpr int kThreadMultiple = 3;

  /// Loads the library that suits the launcher, unless the process has one. It starts nothing.
  /// @throws Unsupported if there is none, or its ABI is another.
  Mpi(std::string_view op, Launcher launcher);

  /// @throws CommError unless `code`, from the function `name`, is success.
  void check(std::string_view op, const char* name, int code) const;

  std::string path;
  std::string version;

  MpiHandle comm_world = 0;
  MpiHandle comm_self = 0;
  MpiHandle byte = 0;
  MpiHandle errors_return = 0;
  MpiHandle no_status = 0;
  int any_source = 0;

  using CopyHook = int(MpiHandle comm, int key, void* state, void* in, void* out, int* keeps);
  using DeleteHook = int(MpiHandle comm, int key, void* value, void* state);

  int (*initialized)(int* flag) = nullptr;
  int (*finalized)(int* flag) = nullptr;
  int (*init_thread)(int* argc, char*** argv, int wanted, int* given) = nullptr;
  int (*query_thread)(int* given) = nullptr;
  int (*finalize)() = nullptr;
  int (*abort)(MpiHandle comm, int status) = nullptr;
  int (*error_string)(int code, char* text, int* length) = nullptr;
  int (*comm_rank)(MpiHandle comm, int* rank) = nullptr;
  int (*comm_size)(MpiHandle comm, int* size) = nullptr;
  int (*comm_idup)(MpiHandle comm, MpiHandle* copy, MpiHandle* request) = nullptr;
  int (*comm_set_errhandler)(MpiHandle comm, MpiHandle handler) = nullptr;
  int (*comm_create_keyval)(CopyHook*, DeleteHook*, int* key, void* state) = nullptr;
  int (*comm_set_attr)(MpiHandle comm, int key, void* value) = nullptr;
  int (*isend)(const void* data, int count, MpiHandle type, int rank, int tag, MpiHandle comm,
               MpiHandle* request) = nullptr;
  int (*irecv)(void* data, int count, MpiHandle type, int rank, int tag, MpiHandle comm,
               MpiHandle* request) = nullptr;
  int (*ibarrier)(MpiHandle comm, MpiHandle* request) = nullptr;
  int (*test)(MpiHandle* request, int* is_done, MpiHandle status) = nullptr;
  int (*cancel)(MpiHandle* request) = nullptr;
};

}  // namespace hopstore::comm
