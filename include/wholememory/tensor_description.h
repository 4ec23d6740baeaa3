// Dtypes, and the layouts of arrays. Sizes, strides and storage offsets count elements.
//
// Given NULL, a function logs an error, writes nothing, and returns false or -1.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <wholememory/c_or_cpp.h>

WHOLEMEMORY_BEGIN_C

typedef enum wholememory_dtype_t WHOLEMEMORY_INT {
  WHOLEMEMORY_DT_UNKNOWN = 0,
  WHOLEMEMORY_DT_FLOAT,
  WHOLEMEMORY_DT_HALF,
  WHOLEMEMORY_DT_DOUBLE,
  WHOLEMEMORY_DT_BF16,
  WHOLEMEMORY_DT_INT,  ///< Of 32 bits.
  WHOLEMEMORY_DT_INT64,
  WHOLEMEMORY_DT_INT16,
  WHOLEMEMORY_DT_INT8,
  WHOLEMEMORY_DT_COUNT,
} wholememory_dtype_t;

#define WHOLEMEMORY_MAX_TENSOR_DIM (8)

typedef struct wholememory_array_description_t {
  int64_t size;
  int64_t storage_offset;
  wholememory_dtype_t dtype;
} wholememory_array_description_t;

typedef struct wholememory_matrix_description_t {
  int64_t sizes[2];
  int64_t stride;  ///< Of a row.
  int64_t storage_offset;
  wholememory_dtype_t dtype;
} wholememory_matrix_description_t;

typedef struct wholememory_tensor_description_t {
  int64_t sizes[WHOLEMEMORY_MAX_TENSOR_DIM];
  int64_t strides[WHOLEMEMORY_MAX_TENSOR_DIM];
  int64_t storage_offset;
  int dim;
  wholememory_dtype_t dtype;
} wholememory_tensor_description_t;

/// In bytes: 0 for UNKNOWN, and `(size_t)-1` for what is no dtype.
size_t wholememory_dtype_get_element_size(wholememory_dtype_t dtype);
bool wholememory_dtype_is_floating_number(wholememory_dtype_t dtype);
bool wholememory_dtype_is_integer_number(wholememory_dtype_t dtype);

wholememory_array_description_t wholememory_create_array_desc(int64_t size, int64_t storage_offset,
                                                              wholememory_dtype_t dtype);

/// If `sizes` is NULL, the result is empty and of dtype UNKNOWN.
wholememory_matrix_description_t wholememory_create_matrix_desc(int64_t sizes[2], int64_t stride,
                                                                int64_t storage_offset,
                                                                wholememory_dtype_t dtype);

/// No dimensions, all sizes and strides 1, no offset, and UNKNOWN.
void wholememory_initialize_tensor_desc(wholememory_tensor_description_t* tensor);

// The first argument is written. An array is a matrix of one column.
void wholememory_copy_array_desc_to_matrix(wholememory_matrix_description_t* matrix,
                                           wholememory_array_description_t* array);
void wholememory_copy_array_desc_to_tensor(wholememory_tensor_description_t* tensor,
                                           wholememory_array_description_t* array);
void wholememory_copy_matrix_desc_to_tensor(wholememory_tensor_description_t* tensor,
                                            wholememory_matrix_description_t* matrix);

// These fail unless the tensor has a dtype, the result's dimensions and a last stride of 1. A 1-D
// tensor of any stride also makes a matrix.
bool wholememory_convert_tensor_desc_to_array(wholememory_array_description_t* array,
                                              wholememory_tensor_description_t* tensor);
bool wholememory_convert_tensor_desc_to_matrix(wholememory_matrix_description_t* matrix,
                                               wholememory_tensor_description_t* tensor);

// The first size times the first stride, without the offset, in elements and then in bytes. A
// tensor without dimensions has one element. They are -1 for a bad description, or on overflow.
int64_t wholememory_get_memory_element_count_from_array(wholememory_array_description_t* array);
int64_t wholememory_get_memory_element_count_from_matrix(wholememory_matrix_description_t* matrix);
int64_t wholememory_get_memory_element_count_from_tensor(wholememory_tensor_description_t* tensor);
int64_t wholememory_get_memory_size_from_array(wholememory_array_description_t* array);
int64_t wholememory_get_memory_size_from_matrix(wholememory_matrix_description_t* matrix);
int64_t wholememory_get_memory_size_from_tensor(wholememory_tensor_description_t* tensor);

/// Drops a dimension of size 1, which must be the last or have the stride of the next.
bool wholememory_squeeze_tensor(wholememory_tensor_description_t* tensor, int dim);

/// Inserts a dimension of size 1, with the stride of the one that it displaces or follows.
bool wholememory_unsqueeze_tensor(wholememory_tensor_description_t* tensor, int dim);

WHOLEMEMORY_END_C
