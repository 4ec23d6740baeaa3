// Two ranks share a table. Each writes its own rows, and then reads the other's.
#include <sys/wait.h>
#include <wholememory/wholememory_op.h>

#define TRY WHOLEMEMORY_RETURN_ON_FAIL

enum { kRanks = 2, kOwnRows = 3, kWidth = 4 };

static wholememory_tensor_description_t describe_rows(int64_t rows) {
  int64_t sizes[2] = {rows, kWidth};
  wholememory_matrix_description_t matrix =
      wholememory_create_matrix_desc(sizes, kWidth, 0, WHOLEMEMORY_DT_FLOAT);
  wholememory_tensor_description_t description;
  wholememory_copy_matrix_desc_to_tensor(&description, &matrix);
  return description;
}

static wholememory_error_code_t run(wholememory_unique_id_t id, int rank) {
  wholememory_comm_t comm;
  TRY(wholememory_init(0, LEVEL_INFO));
  TRY(wholememory_create_communicator(&comm, id, rank, kRanks));

  wholememory_tensor_t table;
  wholememory_tensor_description_t description = describe_rows(kRanks * kOwnRows);
  TRY(wholememory_create_tensor(&table, &description, comm, WHOLEMEMORY_MT_DISTRIBUTED,
                                WHOLEMEMORY_ML_HOST, NULL));

  // Tensors over this rank's own arrays.
  int64_t ids[kOwnRows];
  float rows[kOwnRows][kWidth];
  wholememory_tensor_t ids_tensor;
  wholememory_tensor_t rows_tensor;
  wholememory_array_description_t array =
      wholememory_create_array_desc(kOwnRows, 0, WHOLEMEMORY_DT_INT64);
  wholememory_copy_array_desc_to_tensor(&description, &array);
  TRY(wholememory_make_tensor_from_pointer(&ids_tensor, ids, &description));
  description = describe_rows(kOwnRows);
  TRY(wholememory_make_tensor_from_pointer(&rows_tensor, rows, &description));

  for (int i = 0; i < kOwnRows; ++i) {
    ids[i] = (rank * kOwnRows) + i;
    for (int j = 0; j < kWidth; ++j) rows[i][j] = (float)((10 * ids[i]) + j);
  }
  wholememory_env_func_t* env = wholememory_get_default_env_func();
  TRY(wholememory_scatter(rows_tensor, ids_tensor, table, env, NULL, -1));
  TRY(wholememory_communicator_barrier(comm));

  for (int i = 0; i < kOwnRows; ++i) ids[i] = ((1 - rank) * kOwnRows) + i;
  TRY(wholememory_gather(table, ids_tensor, rows_tensor, env, NULL, -1));
  bool is_right = true;
  for (int i = 0; i < kOwnRows; ++i) {
    for (int j = 0; j < kWidth; ++j) is_right &= rows[i][j] == (float)((10 * ids[i]) + j);
  }
  printf("Rank %d read row %d: %g %g %g %g\n", rank, (int)ids[0], rows[0][0], rows[0][1],
         rows[0][2], rows[0][3]);

  TRY(wholememory_destroy_tensor(rows_tensor));
  TRY(wholememory_destroy_tensor(ids_tensor));
  TRY(wholememory_destroy_tensor(table));
  TRY(wholememory_finalize());
  return is_right ? WHOLEMEMORY_SUCCESS : WHOLEMEMORY_LOGIC_ERROR;
}

int main(void) {
  // Making the id does not start CUDA, so the ranks may be forked afterwards.
  wholememory_unique_id_t id;
  if (wholememory_create_unique_id(&id) != WHOLEMEMORY_SUCCESS) return 1;
  const pid_t child = fork();
  if (child < 0) return 1;
  if (child == 0) return run(id, 1);
  const wholememory_error_code_t code = run(id, 0);
  int status = 1;
  waitpid(child, &status, 0);
  return code != WHOLEMEMORY_SUCCESS || status != 0;
}
