// The enums of WholeGraph's embeddings. The library has no embedding functions.
#pragma once

#include <wholememory/env_func_ptrs.h>
#include <wholememory/wholememory_tensor.h>

typedef enum wholememory_access_type_t WHOLEMEMORY_INT {
  WHOLEMEMORY_AT_NONE = 0,
  WHOLEMEMORY_AT_READONLY,
  WHOLEMEMORY_AT_READWRITE,
} wholememory_access_type_t;

typedef enum wholememory_optimizer_type_t WHOLEMEMORY_INT {
  WHOLEMEMORY_OPT_NONE = 0,
  WHOLEMEMORY_OPT_SGD,
  WHOLEMEMORY_OPT_LAZY_ADAM,
  WHOLEMEMORY_OPT_RMSPROP,
  WHOLEMEMORY_OPT_ADAGRAD,
} wholememory_optimizer_type_t;
