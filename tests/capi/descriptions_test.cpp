// Descriptions of arrays, matrices and tensors.
#include "support.h"

namespace test {
namespace {

static_assert(WHOLEMEMORY_SYSTEM_ERROR == 10 && WHOLEMEMORY_INVALID_INPUT == 6 &&
              WHOLEMEMORY_DT_BF16 == 4 && WHOLEMEMORY_DT_COUNT == 9 && WHOLEMEMORY_MA_PINNED == 3 &&
              WHOLEMEMORY_OPT_ADAGRAD == 4 && WHOLEMEMORY_AT_READWRITE == 2);
static_assert(sizeof(Description) == 144 && sizeof(wholememory_gref_t) == 40 &&
              sizeof(wholememory_env_func_t) == 64);

ON_ONE_RANK(descriptions_convert_and_measure) {
  const Sizes sizes{SIZE_MAX, 0, 4, 2, 8, 2, 4, 8, 2, 1, SIZE_MAX};
  for (int i = -1; i <= 9; ++i) {
    const auto dtype = static_cast<wholememory_dtype_t>(i);
    CHECK(wholememory_dtype_get_element_size(dtype) == sizes[i + 1]);
    CHECK(wholememory_dtype_is_floating_number(dtype) == (i >= 1 && i <= 4));
    CHECK(wholememory_dtype_is_integer_number(dtype) == (i >= 5 && i <= 8));
  }
  Description tensor;
  wholememory_initialize_tensor_desc(&tensor);
  CHECK(tensor.dim == 0 && tensor.sizes[7] == 1 && tensor.strides[7] == 1 && tensor.dtype == 0);
  CHECK(wholememory_get_memory_element_count_from_tensor(&tensor) == 1);

  auto array = wholememory_create_array_desc(5, 2, kLong);
  auto matrix = wholememory_create_matrix_desc(Ints{3, 4}.data(), 6, 1, kInt);
  CHECK(wholememory_get_memory_element_count_from_array(&array) == 5 &&
        wholememory_get_memory_size_from_array(&array) == 40);
  CHECK(wholememory_get_memory_element_count_from_matrix(&matrix) == 18 &&
        wholememory_get_memory_size_from_matrix(&matrix) == 72);
  wholememory_copy_matrix_desc_to_tensor(&tensor, &matrix);
  CHECK(same_layout(tensor, describe(kInt, {3, 4}, 6, 1)) &&
        wholememory_get_memory_size_from_tensor(&tensor) == 72);
  CHECK(!wholememory_convert_tensor_desc_to_array(&array, &tensor) &&
        !wholememory_squeeze_tensor(&tensor, 0));
  wholememory_copy_array_desc_to_matrix(&matrix, &array);
  CHECK(matrix.sizes[0] == 5 && matrix.sizes[1] == 1 && matrix.stride == 1 &&
        matrix.storage_offset == 2);
  CHECK(wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) && matrix.sizes[1] == 4 &&
        matrix.stride == 6);
  CHECK(wholememory_unsqueeze_tensor(&tensor, 0) &&
        same_layout(tensor, {{1, 3, 4}, {6, 6, 1}, 1, 3, kInt}));
  CHECK(!wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) &&
        !wholememory_unsqueeze_tensor(&tensor, 4));
  CHECK(wholememory_squeeze_tensor(&tensor, 0) &&
        same_layout(tensor, describe(kInt, {3, 4}, 6, 1)));

  wholememory_copy_array_desc_to_tensor(&tensor, &array);
  CHECK(same_layout(tensor, describe(kLong, {5}, 0, 2)));
  array = {};
  CHECK(wholememory_convert_tensor_desc_to_array(&array, &tensor) && array.size == 5 &&
        array.storage_offset == 2);
  CHECK(wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) && matrix.sizes[1] == 1 &&
        matrix.stride == 1);
  CHECK(wholememory_unsqueeze_tensor(&tensor, 1) &&
        same_layout(tensor, describe(kLong, {5, 1}, 1, 2)));
  tensor = {{5}, {3}, 0, 1, kInt};
  CHECK(!wholememory_convert_tensor_desc_to_array(&array, &tensor));
  CHECK(wholememory_convert_tensor_desc_to_matrix(&matrix, &tensor) && matrix.sizes[1] == 1 &&
        matrix.stride == 3);
  tensor = describe(kInt, {1, 4});
  CHECK(!wholememory_squeeze_tensor(&tensor, 0));
  tensor = describe(kInt, {INT64_MAX, 4});
  CHECK(wholememory_get_memory_size_from_tensor(&tensor) == -1);
  tensor.dim = 8;
  CHECK(!wholememory_unsqueeze_tensor(&tensor, 0));
  tensor.dim = 9;
  CHECK(wholememory_get_memory_element_count_from_tensor(&tensor) == -1 &&
        !wholememory_squeeze_tensor(&tensor, 8));
}

}  // namespace
}  // namespace test
