// pylenet._cuda: the CUDA back end as a private Python module. CuPy owns the memory and the stream.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <optional>

#include "bindings/convert.h"
#include "cuda/engine.h"

namespace pylenet::bindings {
namespace {

struct Device {
  static size_t item_size(py::handle array) { return field<size_t>(array, "itemsize"); }

  template <class T>
  static T* data(py::handle array) {
    if (array.is_none()) return nullptr;
    if (item_size(array) != sizeof(T) || !field<bool>(array.attr("flags"), "c_contiguous")) {
      throw py::type_error("expected a contiguous array of the kernel's own type");
    }
    return reinterpret_cast<T*>(field<uintptr_t>(array.attr("data"), "ptr"));
  }
};

float* floats(py::handle array) { return Device::data<float>(array); }

cuda::Queue to_queue(py::handle queue) { return {item<int>(queue, 0), item<uintptr_t>(queue, 1)}; }

cuda::Call to_call(py::handle call) {
  return {to_queue(call.attr("queue")), call.attr("program").cast<const cuda::Program&>(),
          reinterpret_cast<const cuda::Placed*>(Device::data<uint8_t>(call.attr("stages"))),
          floats(call.attr("workspace"))};
}

void define(py::module_& m) {
  m.attr("source_hash") = PYLENET_SOURCE_HASH;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const cuda::Error& error) {
      const char* const name = error.out_of_memory ? "DeviceMemoryError" : "DeviceError";
      py::set_error(py::module_::import("pylenet._backend").attr(name), error.what());
    }
  });

  py::class_<cuda::Program>(m, "Program", py::module_local())
      .def(py::init([](py::iterable stages) { return cuda::Program(Stages(stages).plan()); }))
      .def("stages", [](const cuda::Program& program) {
        const std::vector<cuda::Placed> stages = program.stages();
        return py::bytes(reinterpret_cast<const char*>(stages.data()),
                         stages.size() * sizeof(cuda::Placed));
      });

  m.def("require_device", cuda::require_device);
  m.def("workspace_floats", cuda::workspace_floats);
  m.def("forward", [](py::handle call, py::handle params, py::handle images,
                      std::optional<uint64_t> seed, py::handle out) {
    const Noise noise{seed.value_or(0), 0};
    released(cuda::forward, to_call(call), floats(params), to_images<Device>(images),
             seed ? &noise : nullptr, floats(out));
  });
  m.def("backward", [](py::handle call, py::handle params, py::handle images, uint64_t seed,
                       py::handle dout, py::handle gradient, py::handle din, py::handle squares) {
    released(cuda::backward, to_call(call), floats(params), to_images<Device>(images),
             Noise{seed, 0}, floats(dout), floats(gradient), floats(din), floats(squares));
  });
  m.def("train", [](py::handle call, py::handle epoch, double seconds, py::array progress) {
    released(cuda::train, to_call(call), to_epoch<Device>(epoch), seconds,
             *static_cast<Progress*>(progress.mutable_data()));
  });
  m.def("score", [](py::handle queue, py::handle loss, py::handle logits, py::handle labels,
                    float weight, py::handle dlogits, py::handle scores) {
    const py::object shape = logits.attr("shape");
    released(cuda::score, to_queue(queue), to_loss(loss), floats(logits), item<int>(shape, 0),
             item<int>(shape, 1), Device::data<int>(labels), weight, floats(dlogits),
             floats(scores));
  });
  m.def("update", [](py::handle queue, py::handle rule, py::handle rates, py::handle gradient,
                     py::handle params, py::handle state) {
    released(cuda::update, to_queue(queue), to_optimizer(rule),
             reinterpret_cast<const Rates*>(floats(rates)), floats(gradient), floats(params),
             floats(state), field<Index>(params, "size"));
  });
}

}  // namespace
}  // namespace pylenet::bindings

PYBIND11_MODULE(_cuda, m) { pylenet::bindings::define(m); }
