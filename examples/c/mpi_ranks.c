// Ranks on several hosts share a table: mpirun --host first:2,second:2 mpi_ranks
//
// Each writes the rows of the next one, and then all read every row.
#include <mpi.h>
#include <stdlib.h>
#include <wholememory/wholememory_op.h>

#define TRY WHOLEMEMORY_RETURN_ON_FAIL

enum { kOwnRows = 1000 };

static wholememory_tensor_description_t describe(int64_t count) {
  wholememory_array_description_t array =
      wholememory_create_array_desc(count, 0, WHOLEMEMORY_DT_INT64);
  wholememory_tensor_description_t description;
  wholememory_copy_array_desc_to_tensor(&description, &array);
  return description;
}

/// Scatters or gathers `count` rows, each of which is one number.
static wholememory_error_code_t move(wholememory_tensor_t table, int64_t* ids, int64_t* rows,
                                     int64_t count, bool is_scatter) {
  wholememory_tensor_description_t description = describe(count);
  wholememory_tensor_t ids_tensor;
  wholememory_tensor_t rows_tensor;
  TRY(wholememory_make_tensor_from_pointer(&ids_tensor, ids, &description));
  TRY(wholememory_make_tensor_from_pointer(&rows_tensor, rows, &description));
  wholememory_env_func_t* env = wholememory_get_default_env_func();
  TRY(is_scatter ? wholememory_scatter(rows_tensor, ids_tensor, table, env, NULL, -1)
                 : wholememory_gather(table, ids_tensor, rows_tensor, env, NULL, -1));
  TRY(wholememory_destroy_tensor(rows_tensor));
  return wholememory_destroy_tensor(ids_tensor);
}

static wholememory_error_code_t run(int rank, int size, int64_t* ids, int64_t* rows) {
  wholememory_unique_id_t id;
  wholememory_comm_t comm;
  TRY(wholememory_init(0, LEVEL_INFO));
  if (rank == 0) TRY(wholememory_create_unique_id(&id));
  MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, MPI_COMM_WORLD);
  TRY(wholememory_create_communicator(&comm, id, rank, size));

  const int64_t total = (int64_t)size * kOwnRows;
  wholememory_tensor_t table;
  wholememory_tensor_description_t description = describe(total);
  TRY(wholememory_create_tensor(&table, &description, comm, WHOLEMEMORY_MT_DISTRIBUTED,
                                WHOLEMEMORY_ML_HOST, NULL));

  for (int i = 0; i < kOwnRows; ++i) {
    ids[i] = (((int64_t)(rank + 1) * kOwnRows) + i) % total;
    rows[i] = ids[i] * ids[i];
  }
  TRY(move(table, ids, rows, kOwnRows, true));
  TRY(wholememory_communicator_barrier(comm));

  for (int64_t i = 0; i < total; ++i) ids[i] = total - 1 - i;
  TRY(move(table, ids, rows, total, false));
  int64_t right = 0;
  for (int64_t i = 0; i < total; ++i) right += rows[i] == ids[i] * ids[i];
  printf("Rank %d read %ld of %ld rows right, on %s.\n", rank, (long)right, (long)total,
         wholememory_is_intranode_communicator(comm) ? "one host" : "several hosts");

  TRY(wholememory_destroy_tensor(table));
  TRY(wholememory_finalize());
  return right == total ? WHOLEMEMORY_SUCCESS : WHOLEMEMORY_LOGIC_ERROR;
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int64_t* ids = calloc((size_t)size * kOwnRows, sizeof(int64_t));
  int64_t* rows = calloc((size_t)size * kOwnRows, sizeof(int64_t));
  if (ids == NULL || rows == NULL || run(rank, size, ids, rows) != WHOLEMEMORY_SUCCESS) {
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  free(ids);
  free(rows);
  return MPI_Finalize();
}
