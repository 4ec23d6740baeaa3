// WholeGraph's C API on hopstore: errors, communicators, and the memory that ranks hold together.
//
// No function aborts or throws. A failure is logged to standard error, and a function without an
// error code then returns NULL, false, 0 or a NONE. A communicator, handle or tensor that is NULL
// or destroyed is INVALID_INPUT. Every rank must make a call that is marked collective, in one
// order and from one thread at a time; what is wrong on one rank then fails on all. Other calls
// are thread-safe.
#pragma once

#include <stdio.h>
#include <unistd.h>
#include <wholememory/global_reference.h>

WHOLEMEMORY_BEGIN_C

typedef enum wholememory_error_code_t WHOLEMEMORY_INT {
  WHOLEMEMORY_SUCCESS = 0,
  WHOLEMEMORY_UNKNOW_ERROR,
  WHOLEMEMORY_NOT_IMPLEMENTED,
  WHOLEMEMORY_LOGIC_ERROR,
  WHOLEMEMORY_CUDA_ERROR,
  WHOLEMEMORY_COMMUNICATION_ERROR,
  WHOLEMEMORY_INVALID_INPUT,
  WHOLEMEMORY_INVALID_VALUE,
  WHOLEMEMORY_OUT_OF_MEMORY,
  WHOLEMEMORY_NOT_SUPPORTED,
  WHOLEMEMORY_SYSTEM_ERROR,
} wholememory_error_code_t;

/// Evaluates `X` once. If that fails, says where and returns its code.
#define WHOLEMEMORY_RETURN_ON_FAIL(X)                                                           \
  do {                                                                                          \
    const wholememory_error_code_t wholememory_code_ = (X);                                     \
    if (wholememory_code_ != WHOLEMEMORY_SUCCESS) {                                             \
      fprintf(stderr, "%s:%d: %s gave error %d.\n", __FILE__, __LINE__, #X, wholememory_code_); \
      return wholememory_code_;                                                                 \
    }                                                                                           \
  } while (0)

/// The types differ in the pointers that they give out, and in whether a scatter is collective.
typedef enum wholememory_memory_type_t WHOLEMEMORY_INT {
  WHOLEMEMORY_MT_NONE = 0,
  WHOLEMEMORY_MT_CONTINUOUS,   ///< One pointer to all parts.
  WHOLEMEMORY_MT_CHUNKED,      ///< A pointer to each rank's part, and on the host one to all.
  WHOLEMEMORY_MT_DISTRIBUTED,  ///< A pointer to this rank's part. Scatter is collective.
  WHOLEMEMORY_MT_HIERARCHY,    ///< The same, with a local and a cross communicator.
} wholememory_memory_type_t;

typedef enum wholememory_memory_location_t WHOLEMEMORY_INT {
  WHOLEMEMORY_ML_NONE = 0,
  WHOLEMEMORY_ML_DEVICE,  ///< Each rank's current GPU. Without one, host memory.
  WHOLEMEMORY_ML_HOST,    ///< Pinned if there is a GPU.
} wholememory_memory_location_t;

typedef enum wholememory_distributed_backend_t WHOLEMEMORY_INT {
  WHOLEMEMORY_DB_NONE = 0,
  WHOLEMEMORY_DB_NCCL,
  WHOLEMEMORY_DB_NVSHMEM,
} wholememory_distributed_backend_t;

typedef enum LogLevel WHOLEMEMORY_INT {
  LEVEL_FATAL = 0,
  LEVEL_ERROR,
  LEVEL_WARN,
  LEVEL_INFO,
  LEVEL_DEBUG,
  LEVEL_TRACE,
} LogLevel;

#define WHOLEMEMORY_UNIQUE_ID_BYTES (128)
#define WHOLEMEMORY_SPILT_NO_COLOR (-1)

typedef struct wholememory_comm_* wholememory_comm_t;
typedef struct wholememory_handle_* wholememory_handle_t;

typedef struct wholememory_unique_id_t {
  char internal[WHOLEMEMORY_UNIQUE_ID_BYTES];
} wholememory_unique_id_t;

typedef struct clique_info_t {
  int is_in_clique;
  int clique_first_rank;
  int clique_rank;
  int clique_rank_num;
  int clique_id;
  int clique_num;
} clique_info_t;

// The library

/// Sets the log level, and ignores `flags`. No other call needs it, and it does not start CUDA.
/// A second call before `wholememory_finalize` is a LOGIC_ERROR.
wholememory_error_code_t wholememory_init(unsigned int flags,
                                          LogLevel log_level WHOLEMEMORY_DEFAULT(LEVEL_INFO));

/// Collective. Destroys every communicator, also if it returns an error.
wholememory_error_code_t wholememory_finalize(void);

/// The number of GPUs, or -1. A child process counts them, so that the caller may still fork.
int fork_get_device_count(void);

// Communicators

/// One rank makes the id, and sends its bytes to the others by any means.
wholememory_error_code_t wholememory_create_unique_id(wholememory_unique_id_t* unique_id);

/// Collective, among processes of one user on one host. No wait for another rank is longer than
/// HOPSTORE_TIMEOUT seconds, which are 600 by default.
wholememory_error_code_t wholememory_create_communicator(wholememory_comm_t* comm,
                                                         wholememory_unique_id_t unique_id,
                                                         int rank, int size);

/// Collective. The ranks of one color, ordered by key and then rank; NULL for SPILT_NO_COLOR.
wholememory_error_code_t wholememory_split_communicator(wholememory_comm_t* new_comm,
                                                        wholememory_comm_t comm, int color,
                                                        int key);

/// Collective. Frees its handles too, and does all that also if it returns an error.
wholememory_error_code_t wholememory_destroy_communicator(wholememory_comm_t comm);

/// Collective. It waits for no stream.
wholememory_error_code_t wholememory_communicator_barrier(wholememory_comm_t comm);

wholememory_error_code_t wholememory_communicator_get_rank(int* rank, wholememory_comm_t comm);
wholememory_error_code_t wholememory_communicator_get_size(int* size, wholememory_comm_t comm);

/// The ranks on this host, which are all.
wholememory_error_code_t wholememory_communicator_get_local_size(int* local_size,
                                                                 wholememory_comm_t comm);

/// No rank is in a clique: the counts are 0, and the ranks and the id -1.
wholememory_error_code_t wholememory_communicator_get_clique_info(clique_info_t* clique_info,
                                                                  wholememory_comm_t comm);

/// SUCCESS, or NOT_SUPPORTED if `wholememory_malloc` would refuse the pair.
wholememory_error_code_t wholememory_communicator_support_type_location(
    wholememory_comm_t comm, wholememory_memory_type_t memory_type,
    wholememory_memory_location_t memory_location);

/// Collective. Takes only DB_NCCL, which is the default and names no library here.
wholememory_error_code_t wholememory_communicator_set_distributed_backend(
    wholememory_comm_t comm, wholememory_distributed_backend_t backend);
wholememory_distributed_backend_t wholememory_communicator_get_distributed_backend(
    wholememory_comm_t comm);

bool wholememory_is_intranode_communicator(wholememory_comm_t comm);

/// These three are always false.
bool wholememory_is_intra_mnnvl_communicator(wholememory_comm_t comm);
bool wholememory_communicator_is_bind_to_nvshmem(wholememory_comm_t comm);
bool wholememory_is_build_with_nvshmem(void);

// Handles. Sizes and offsets count bytes.

/// Collective, with equal arguments. Zeroed entries of `data_granularity` bytes, of which each rank
/// owns a run: `rank_entry_partition[rank]`, which must be positive, or else an equal share.
wholememory_error_code_t wholememory_malloc(
    wholememory_handle_t* handle, size_t total_size, wholememory_comm_t comm,
    wholememory_memory_type_t memory_type, wholememory_memory_location_t memory_location,
    size_t data_granularity, size_t* rank_entry_partition WHOLEMEMORY_DEFAULT(nullptr));

/// Collective. The memory is freed also if it returns an error.
wholememory_error_code_t wholememory_free(wholememory_handle_t handle);

/// The equal share, which is rounded up, so that the last ranks get less or nothing.
wholememory_error_code_t wholememory_equal_entry_partition_plan(size_t* entry_per_rank,
                                                                size_t total_entry_count,
                                                                int world_size);

wholememory_error_code_t wholememory_get_communicator(wholememory_comm_t* comm,
                                                      wholememory_handle_t handle);

/// For HIERARCHY: the ranks of this host, and those in this rank's place on each host. They live as
/// long as the handle's communicator.
wholememory_error_code_t wholememory_get_local_communicator(wholememory_comm_t* comm,
                                                            wholememory_handle_t handle);
wholememory_error_code_t wholememory_get_cross_communicator(wholememory_comm_t* comm,
                                                            wholememory_handle_t handle);

wholememory_memory_type_t wholememory_get_memory_type(wholememory_handle_t handle);
wholememory_memory_location_t wholememory_get_memory_location(wholememory_handle_t handle);
wholememory_distributed_backend_t wholememory_get_distributed_backend(wholememory_handle_t handle);
size_t wholememory_get_total_size(wholememory_handle_t handle);
size_t wholememory_get_data_granularity(wholememory_handle_t handle);

/// This rank's part. Each output may be NULL.
wholememory_error_code_t wholememory_get_local_memory(void** pointer, size_t* size, size_t* offset,
                                                      wholememory_handle_t handle);
wholememory_error_code_t wholememory_get_local_size(size_t* size, wholememory_handle_t handle);
wholememory_error_code_t wholememory_get_local_offset(size_t* offset, wholememory_handle_t handle);

/// Any rank's part of CONTINUOUS or CHUNKED memory. Each output may be NULL.
wholememory_error_code_t wholememory_get_rank_memory(void** pointer, size_t* size, size_t* offset,
                                                     int rank, wholememory_handle_t handle);

/// Writes a size for each rank.
wholememory_error_code_t wholememory_get_rank_partition_sizes(size_t* sizes,
                                                              wholememory_handle_t handle);

/// Writes an offset for each rank, and then the total size.
wholememory_error_code_t wholememory_get_rank_partition_offsets(size_t* offsets,
                                                                wholememory_handle_t handle);

/// For CONTINUOUS memory, and CHUNKED memory on the host.
wholememory_error_code_t wholememory_get_global_pointer(void** pointer,
                                                        wholememory_handle_t handle);

/// For CONTINUOUS and CHUNKED memory. It is valid as long as the handle.
wholememory_error_code_t wholememory_get_global_reference(wholememory_gref_t* gref,
                                                          wholememory_handle_t handle);

// Files of packed rows of `file_entry_size` bytes. Row `i` of the memory is that many bytes from
// `i * memory_entry_size + memory_offset` on.

/// Collective, with equal arguments. Reads the files end to end, which may have fewer rows than the
/// memory. If `round_robin_size` is positive, blocks of that many rows are dealt to the ranks.
wholememory_error_code_t wholememory_load_from_file(wholememory_handle_t handle,
                                                    size_t memory_offset, size_t memory_entry_size,
                                                    size_t file_entry_size, const char** file_names,
                                                    int file_count, int round_robin_size);

/// Collective. Each rank replaces a file of its own with its rows.
wholememory_error_code_t wholememory_store_to_file(wholememory_handle_t handle,
                                                   size_t memory_offset, size_t memory_entry_size,
                                                   size_t file_entry_size,
                                                   const char* local_file_name);

WHOLEMEMORY_END_C
