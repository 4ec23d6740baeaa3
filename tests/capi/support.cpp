#include "support.h"

#include <algorithm>
#include <cstring>

namespace test {
namespace {

template <typename T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(value));
  return bits;
}

uint64_t encode(wholememory_dtype_t dtype, int64_t value) {
  const uint64_t single = bits_of(static_cast<float>(value));
  if (dtype == WHOLEMEMORY_DT_HALF) return value == 0 ? 0 : (single >> 13) - (112 << 10);
  if (dtype == WHOLEMEMORY_DT_BF16) return single >> 16;
  if (dtype == WHOLEMEMORY_DT_DOUBLE) return bits_of(static_cast<double>(value));
  return dtype == kFloat ? single : value;
}

int64_t decode(wholememory_dtype_t dtype, uint64_t bits) {
  const size_t spare = 64 - (8 * wholememory_dtype_get_element_size(dtype));
  if (wholememory_dtype_is_integer_number(dtype))
    return static_cast<int64_t>(bits << spare) >> spare;
  if (dtype == WHOLEMEMORY_DT_DOUBLE) return static_cast<int64_t>(__builtin_bit_cast(double, bits));
  if (dtype == WHOLEMEMORY_DT_HALF && bits != 0) bits = (bits + (112 << 10)) << 13;
  if (dtype == WHOLEMEMORY_DT_BF16) bits <<= 16;
  return static_cast<int64_t>(__builtin_bit_cast(float, static_cast<uint32_t>(bits)));
}

struct Part {
  void* data = nullptr;
  Ints values;
};

/// This rank's memory, and its share of `values`.
Part part_of(const Owned& tensor, const Ints& values) {
  Part part;
  size_t size = 0;
  size_t offset = 0;
  OK(wholememory_get_local_memory(&part.data, &size, &offset,
                                  wholememory_tensor_get_memory_handle(tensor)));
  const size_t element = wholememory_dtype_get_element_size(tensor.description().dtype);
  part.values.assign(values.data() + (offset / element),
                     values.data() + ((offset + size) / element));
  return part;
}

}  // namespace

Description describe(wholememory_dtype_t dtype, const Ints& shape, int64_t stride, int64_t offset) {
  Description description{
      {shape[0], shape.back()}, {1, 1}, offset, static_cast<int>(shape.size()), dtype};
  if (shape.size() == 2) description.strides[0] = stride > 0 ? stride : shape[1];
  return description;
}

bool same_layout(const Description& a, const Description& b) {
  return a.dim == b.dim && a.dtype == b.dtype && a.storage_offset == b.storage_offset &&
         std::equal(a.sizes, a.sizes + a.dim, b.sizes) &&
         std::equal(a.strides, a.strides + a.dim, b.strides);
}

void write(void* to, wholememory_dtype_t dtype, const Ints& values) {
  const size_t element = wholememory_dtype_get_element_size(dtype);
  std::string bytes(values.size() * element, 0);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = encode(dtype, values[i]);
    std::memcpy(&bytes[i * element], &bits, element);
  }
  copy(to, bytes.data(), bytes.size());
}

Ints read(const void* from, wholememory_dtype_t dtype, size_t count) {
  const size_t element = wholememory_dtype_get_element_size(dtype);
  std::string bytes(count * element, 0);
  copy(bytes.data(), from, bytes.size());
  Ints values(count);
  for (size_t i = 0; i < count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * element], element);
    values[i] = decode(dtype, bits);
  }
  return values;
}

Ints series(int64_t count, int64_t first) {
  Ints values(count);
  for (int64_t& value : values) value = first++;
  return values;
}

void barrier() {
  OK(wholememory_communicator_barrier(world));
}

Owned::~Owned() {
  if (tensor != nullptr) OK(wholememory_destroy_tensor(tensor));
}

Description& Owned::description() const {
  return *wholememory_tensor_get_tensor_description(tensor);
}

Output::~Output() {
  wholememory::get_default_env_func()->output_fns.free_fn(this, nullptr);
}

Ints Output::values() const {
  CHECK(desc.dim > 0);
  return read(ptr, desc.dtype, desc.sizes[0] * desc.strides[0]);
}

Local::Local(Description description, const Ints& values, int kind) {
  Description storage = describe(description.dtype, {static_cast<int64_t>(values.size())});
  CHECK(wholememory::get_default_env_func()->output_fns.malloc_fn(
      &storage, static_cast<wholememory_memory_allocation_type_t>(kind), &memory, nullptr));
  write(memory.ptr, description.dtype, values);
  OK(wholememory_make_tensor_from_pointer(&tensor, values.empty() ? nullptr : memory.ptr,
                                          &description));
}

Local::Local(wholememory_dtype_t dtype, const Ints& values, int kind)
    : Local(describe(dtype, {static_cast<int64_t>(values.size())}), values, kind) {}

Shared::Shared(Description description, const Ints& values, wholememory_memory_type_t type,
               wholememory_memory_location_t location, size_t* partition) {
  OK(wholememory_create_tensor(&tensor, &description, world, type, location, partition));
  if (values.empty()) return;
  const Part part = part_of(*this, values);
  write(part.data, description.dtype, part.values);
  barrier();
}

bool Shared::holds(const Ints& values) const {
  barrier();
  const Part part = part_of(*this, values);
  const bool same = read(part.data, description().dtype, part.values.size()) == part.values;
  barrier();
  return same;
}

View::View(wholememory_tensor_t whole, Ints starts, Ints ends) {
  OK(wholememory_tensor_get_subtensor(whole, starts.data(), ends.data(), &tensor));
}

}  // namespace test
