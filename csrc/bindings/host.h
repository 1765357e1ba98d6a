// NumPy arrays, as the CPU's bindings take and make them. The quick ways here matter to calls that
// last under a microsecond.
#pragma once

#include <pybind11/numpy.h>

#include <span>

#include "bindings/convert.h"

namespace pylenet::bindings {

template <class T>
PyObject* dtype_of() {
  static PyObject* const type = py::dtype::of<T>().release().ptr();
  return type;
}

// Whether this is an ndarray of T, and no subclass, that a kernel can use just as it is.
template <class T>
bool is_plain(py::handle value) {
  using Api = py::detail::npy_api;
  constexpr int kFlags = Api::NPY_ARRAY_C_CONTIGUOUS_ | Api::NPY_ARRAY_ALIGNED_;
  const auto* const array = py::detail::array_proxy(value.ptr());
  return Py_TYPE(value.ptr()) == Api::get().PyArray_Type_ && (array->flags & kFlags) == kFlags &&
         (array->descr == dtype_of<T>() ||
          (py::detail::array_descriptor_proxy(array->descr)->kind ==
               py::detail::array_descriptor_proxy(dtype_of<T>())->kind &&
           Api::get().PyArray_EquivTypes_(array->descr, dtype_of<T>())));
}

// These two are for what is known to be an array.
inline std::span<const Index> shape_of(py::handle array) {
  const auto* const proxy = py::detail::array_proxy(array.ptr());
  return {proxy->dimensions, size_t(proxy->nd)};
}

template <class T>
T* data_of(py::handle array) {
  return reinterpret_cast<T*>(py::detail::array_proxy(array.ptr())->data);
}

inline py::object new_floats(std::span<const Index> shape) {
  auto& api = py::detail::npy_api::get();
  PyObject* const array =
      api.PyArray_NewFromDescr_(api.PyArray_Type_, Py_NewRef(dtype_of<float>()), int(shape.size()),
                                shape.data(), nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

struct Host {
  static Index item_size(py::handle array) { return array.cast<py::array>().itemsize(); }

  // Refuses to convert: a converted copy would swallow what is written to it.
  template <class T>
  static T* data(py::handle array) {
    if (array.is_none()) return nullptr;
    if (!is_plain<T>(array) && !py::array_t<T, py::array::c_style>::check_(array)) {
      throw py::type_error("expected a contiguous array of the kernel's own type");
    }
    return data_of<T>(array);
  }
};

// Runs f without the GIL, unless giving it up and taking it back would be much of the work.
template <class F>
void released_if(bool long_enough, F f) {
  long_enough ? released(f) : f();
}

}  // namespace pylenet::bindings
