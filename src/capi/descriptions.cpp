#include <algorithm>
#include <array>

#include "capi/log.h"
#include "wholememory/tensor_description.h"

namespace {

using Description = wholememory_tensor_description_t;

bool all_given(const char* op, const void* one, const void* other = "") {
  if (one != nullptr && other != nullptr) return true;
  hopstore::capi::log(LEVEL_ERROR, op, "Expected a pointer, got NULL.");
  return false;
}

bool is_dtype(wholememory_dtype_t dtype) {
  return dtype > WHOLEMEMORY_DT_UNKNOWN && dtype < WHOLEMEMORY_DT_COUNT;
}

bool has_dims(const Description& tensor, int least, int most = WHOLEMEMORY_MAX_TENSOR_DIM) {
  return tensor.dim >= least && tensor.dim <= most;
}

bool has_dense_rows(const Description& tensor, int dim) {
  return is_dtype(tensor.dtype) && tensor.dim == dim && tensor.strides[dim - 1] == 1;
}

/// -1 if a factor is negative or the product too large.
int64_t product(int64_t a, int64_t b) {
  int64_t result = 0;
  return a < 0 || b < 0 || __builtin_mul_overflow(a, b, &result) ? -1 : result;
}

int64_t in_bytes(int64_t count, wholememory_dtype_t dtype) {
  return product(count, static_cast<int64_t>(wholememory_dtype_get_element_size(dtype)));
}

}  // namespace

wholememory_gref_t wholememory_create_continuous_global_reference(void* pointer) {
  return {pointer, nullptr, 1, 0, true};
}

size_t wholememory_dtype_get_element_size(wholememory_dtype_t dtype) {
  constexpr std::array<size_t, WHOLEMEMORY_DT_COUNT> kSizes{0, 4, 2, 8, 2, 4, 8, 2, 1};
  return dtype == WHOLEMEMORY_DT_UNKNOWN || is_dtype(dtype) ? kSizes[dtype] : SIZE_MAX;
}

bool wholememory_dtype_is_floating_number(wholememory_dtype_t dtype) {
  return is_dtype(dtype) && dtype < WHOLEMEMORY_DT_INT;
}

bool wholememory_dtype_is_integer_number(wholememory_dtype_t dtype) {
  return is_dtype(dtype) && dtype >= WHOLEMEMORY_DT_INT;
}

wholememory_array_description_t wholememory_create_array_desc(int64_t size, int64_t storage_offset,
                                                              wholememory_dtype_t dtype) {
  return {size, storage_offset, dtype};
}

wholememory_matrix_description_t wholememory_create_matrix_desc(int64_t sizes[2], int64_t stride,
                                                                int64_t storage_offset,
                                                                wholememory_dtype_t dtype) {
  if (!all_given(__func__, sizes)) return {};
  return {{sizes[0], sizes[1]}, stride, storage_offset, dtype};
}

void wholememory_initialize_tensor_desc(Description* tensor) {
  if (!all_given(__func__, tensor)) return;
  *tensor = {};
  std::fill_n(tensor->sizes, WHOLEMEMORY_MAX_TENSOR_DIM, 1);
  std::fill_n(tensor->strides, WHOLEMEMORY_MAX_TENSOR_DIM, 1);
}

void wholememory_copy_array_desc_to_matrix(wholememory_matrix_description_t* matrix,
                                           wholememory_array_description_t* array) {
  if (!all_given(__func__, matrix, array)) return;
  *matrix = {{array->size, 1}, 1, array->storage_offset, array->dtype};
}

void wholememory_copy_array_desc_to_tensor(Description* tensor,
                                           wholememory_array_description_t* array) {
  if (!all_given(__func__, tensor, array)) return;
  wholememory_matrix_description_t column;
  wholememory_copy_array_desc_to_matrix(&column, array);
  wholememory_copy_matrix_desc_to_tensor(tensor, &column);
  tensor->dim = 1;
}

void wholememory_copy_matrix_desc_to_tensor(Description* tensor,
                                            wholememory_matrix_description_t* matrix) {
  if (!all_given(__func__, tensor, matrix)) return;
  wholememory_initialize_tensor_desc(tensor);
  std::copy_n(matrix->sizes, 2, tensor->sizes);
  tensor->strides[0] = matrix->stride;
  tensor->storage_offset = matrix->storage_offset;
  tensor->dim = 2;
  tensor->dtype = matrix->dtype;
}

bool wholememory_convert_tensor_desc_to_array(wholememory_array_description_t* array,
                                              Description* tensor) {
  if (!all_given(__func__, array, tensor) || !has_dense_rows(*tensor, 1)) return false;
  *array = {tensor->sizes[0], tensor->storage_offset, tensor->dtype};
  return true;
}

bool wholememory_convert_tensor_desc_to_matrix(wholememory_matrix_description_t* matrix,
                                               Description* tensor) {
  if (!all_given(__func__, matrix, tensor)) return false;
  const bool is_column = tensor->dim == 1 && is_dtype(tensor->dtype);
  if (!is_column && !has_dense_rows(*tensor, 2)) return false;
  const int64_t width = is_column ? 1 : tensor->sizes[1];
  *matrix = {{tensor->sizes[0], width}, tensor->strides[0], tensor->storage_offset, tensor->dtype};
  return true;
}

int64_t wholememory_get_memory_element_count_from_array(wholememory_array_description_t* array) {
  return all_given(__func__, array) ? product(array->size, 1) : -1;
}

int64_t wholememory_get_memory_element_count_from_matrix(wholememory_matrix_description_t* matrix) {
  return all_given(__func__, matrix) ? product(matrix->sizes[0], matrix->stride) : -1;
}

int64_t wholememory_get_memory_element_count_from_tensor(Description* tensor) {
  if (!all_given(__func__, tensor) || !has_dims(*tensor, 0)) return -1;
  return tensor->dim == 0 ? 1 : product(tensor->sizes[0], tensor->strides[0]);
}

int64_t wholememory_get_memory_size_from_array(wholememory_array_description_t* array) {
  return all_given(__func__, array) ? in_bytes(array->size, array->dtype) : -1;
}

int64_t wholememory_get_memory_size_from_matrix(wholememory_matrix_description_t* matrix) {
  if (!all_given(__func__, matrix)) return -1;
  return in_bytes(wholememory_get_memory_element_count_from_matrix(matrix), matrix->dtype);
}

int64_t wholememory_get_memory_size_from_tensor(Description* tensor) {
  if (!all_given(__func__, tensor)) return -1;
  return in_bytes(wholememory_get_memory_element_count_from_tensor(tensor), tensor->dtype);
}

bool wholememory_squeeze_tensor(Description* tensor, int dim) {
  if (!all_given(__func__, tensor) || !has_dims(*tensor, 1)) return false;
  const int last = tensor->dim - 1;
  if (dim < 0 || dim > last || tensor->sizes[dim] != 1) return false;
  if (dim < last && tensor->strides[dim] != tensor->strides[dim + 1]) return false;
  for (int axis = dim; axis < last; ++axis) {
    tensor->sizes[axis] = tensor->sizes[axis + 1];
    tensor->strides[axis] = tensor->strides[axis + 1];
  }
  tensor->dim = last;
  return true;
}

bool wholememory_unsqueeze_tensor(Description* tensor, int dim) {
  if (!all_given(__func__, tensor) || !has_dims(*tensor, 0, WHOLEMEMORY_MAX_TENSOR_DIM - 1) ||
      dim < 0 || dim > tensor->dim) {
    return false;
  }
  for (int axis = tensor->dim; axis > dim; --axis) {
    tensor->sizes[axis] = tensor->sizes[axis - 1];
    tensor->strides[axis] = tensor->strides[axis - 1];
  }
  if (dim == tensor->dim) tensor->strides[dim] = dim == 0 ? 1 : tensor->strides[dim - 1];
  tensor->sizes[dim] = 1;
  ++tensor->dim;
  return true;
}
