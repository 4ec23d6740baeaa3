// Arrays cross to and from Python by the buffer protocol or DLPack, never by a copy.
#include "hopstore/array.h"

#include <nanobind/ndarray.h>

#include <array>
#include <stdexcept>

#include "bindings.h"
#include "core/message.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "table/gpu_ids.h"
#include "table/ids.h"
#include "table/transfer.h"

namespace hopstore::bindings {
namespace {

using Code = nb::dlpack::dtype_code;

struct Encoding {
  const char* format;  // The buffer protocol's. It has no bfloat16, which crosses as uint16.
  Code code;
};

constexpr std::array<Encoding, kNumDTypes> kEncodings{{
    {"?", Code::Bool},
    {"b", Code::Int},
    {"B", Code::UInt},
    {"h", Code::Int},
    {"H", Code::UInt},
    {"i", Code::Int},
    {"I", Code::UInt},
    {"l", Code::Int},
    {"L", Code::UInt},
    {"e", Code::Float},
    {"H", Code::Bfloat},
    {"f", Code::Float},
    {"d", Code::Float},
}};

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  return {static_cast<std::uint8_t>(kEncodings.at(static_cast<std::size_t>(dtype)).code),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// Unlike DLPack, the buffer protocol allows strides that are no multiple of the element size.
Array from_buffer(std::string_view op, nb::handle source, std::string_view dtype) {
  ArrayView view;
  view.dtype = parse_dtype(op, dtype);
  auto buffer = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(source.ptr(), buffer.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::shared_ptr<Py_buffer> owner(buffer.release(), [](Py_buffer* held) {
    if (const nb::detail::cleanup_guard gil{}) PyBuffer_Release(held);
    delete held;
  });
  if (owner->itemsize != size_of(view.dtype)) {
    throw TypeError(message(op, "Expected elements of ", view.dtype, ", got ones of ",
                            owner->itemsize, " bytes."));
  }
  view.data = static_cast<std::byte*>(owner->buf);
  view.shape.assign(owner->shape, owner->shape + owner->ndim);
  view.strides.assign(owner->strides, owner->strides + owner->ndim);
  return {std::move(view), owner};
}

Array from_dlpack(std::string_view op, nb::handle source, std::string_view dtype) {
  ArrayView view;
  view.dtype = parse_dtype(op, dtype);
  auto tensor = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(source, *tensor, false) || tensor->dtype() != dlpack_dtype(view.dtype)) {
    throw TypeError(
        message(op, "Expected an array of ", view.dtype, " that DLPack can share, got another."));
  }
  const int where = tensor->device_type();
  if (where == nb::device::cuda::value) {
    view.device = Device::gpu(tensor->device_id());
  } else if (where != nb::device::cpu::value && where != nb::device::cuda_host::value) {
    throw std::invalid_argument(
        message(op, "Expected an array in the host's or a CUDA GPU's memory, got one ",
                where == nb::device::cuda_managed::value ? "in managed memory" : "elsewhere",
                " (DLPack's device type ", where, ")."));
  }
  view.data = static_cast<std::byte*>(const_cast<void*>(tensor->data()));
  for (std::size_t axis = 0; axis < tensor->ndim(); ++axis) {
    view.shape.push_back(static_cast<std::int64_t>(tensor->shape(axis)));
    view.strides.push_back(tensor->stride(axis) * size_of(view.dtype));
  }
  return {std::move(view), std::move(tensor)};
}

/// DLPack's DLManagedTensor, followed by what it points to. Its deleter needs no GIL.
struct Export {
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Export*) = [](Export* self) { delete self; };
  Array array;
};

nb::object to_capsule(const Array& array) {
  auto held = std::make_unique<Export>();
  held->array = array;
  for (std::int64_t& stride : held->array.strides) {
    if (stride % size_of(array.dtype) != 0 || stride < 0) {
      throw nb::buffer_error("[dlpack] Expected strides of whole elements, and none negative.");
    }
    stride /= size_of(array.dtype);
  }
  nb::dlpack::device device{nb::device::cpu::value, 0};
  if (array.device.is_gpu()) device = {nb::device::cuda::value, array.device.index};
  held->tensor = {.data = array.data,
                  .device = device,
                  .ndim = array.ndim(),
                  .dtype = dlpack_dtype(array.dtype),
                  .shape = held->array.shape.data(),
                  .strides = held->array.strides.data()};
  PyObject* capsule = PyCapsule_New(held.get(), "dltensor", [](PyObject* self) {
    // A consumer renames the capsule, and then the tensor is its to delete.
    if (PyCapsule_IsValid(self, "dltensor") == 0) return;
    delete static_cast<Export*>(PyCapsule_GetPointer(self, "dltensor"));
  });
  if (capsule == nullptr) throw nb::python_error();
  [[maybe_unused]] const Export* owned_by_capsule = held.release();
  return nb::steal(capsule);
}

int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  Array& array = *nb::inst_ptr<Array>(self);
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES || array.device.is_gpu()) {
    PyErr_SetString(PyExc_BufferError,
                    "[buffer] Expected an array on the host, and a consumer that takes strides.");
    buffer->obj = nullptr;
    return -1;
  }
  *buffer = {
      .buf = array.data,
      .obj = Py_NewRef(self),
      .len = array.nbytes(),
      .itemsize = size_of(array.dtype),
      .readonly = 0,
      .ndim = array.ndim(),
      .format = const_cast<char*>(kEncodings[static_cast<std::size_t>(array.dtype)].format),
      .shape = array.shape.data(),
      .strides = array.strides.data(),
      .suboffsets = nullptr,
      .internal = nullptr,
  };
  return 0;
}

}  // namespace

void bind_array(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
  nb::class_<Array>(module, "Array", nb::type_slots(kSlots.data()))
      .def_static("from_buffer", &from_buffer, "op"_a, "source"_a, "dtype"_a)
      .def_static("from_dlpack", &from_dlpack, "op"_a, "source"_a, "dtype"_a)
      .def_prop_ro("shape", [](const Array& self) { return self.shape; })
      .def_prop_ro("dtype", [](const Array& self) { return name_of(self.dtype); })
      .def_prop_ro("gpu", [](const Array& self) { return self.device.index; })
      .def_prop_ro("allocated", &allocated_object)
      .def("capsule", &to_capsule);

  module.def("dtypes", [] {
    std::vector<std::string_view> names(kNumDTypes);
    for (int i = 0; i < kNumDTypes; ++i) names[i] = name_of(static_cast<DType>(i));
    return names;
  });
  module.def(
      "allocate",
      [](std::string_view op, const Shape& shape, std::string_view dtype) {
        return allocate(op, shape, parse_dtype(op, dtype));
      },
      "op"_a, "shape"_a, "dtype"_a, WithoutGil());
  module.def(
      "checked_ids",
      [](std::string_view op, std::string_view name, const Array& ids, std::int64_t limit,
         const Stream& stream) {
        return IdReader(op, name, on_host(op, ids, stream)).read_all(limit);
      },
      "op"_a, "name"_a, "ids"_a, "limit"_a, "stream"_a, WithoutGil());
  module.def(
      "fingerprint",
      [](std::string_view op, std::string_view name, const Array& ids, std::int64_t limit,
         const Stream& stream) {
        if (!ids.device.is_gpu()) return IdReader(op, name, ids).fingerprint(limit);
        gpu::Queue queue(op, ids.device, stream);
        return checked_summary(queue, name, ids, limit).fingerprint;
      },
      "op"_a, "name"_a, "ids"_a, "limit"_a, "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
