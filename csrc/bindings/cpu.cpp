// pylenet._core: the CPU back end as a private Python module. Python checks sizes and allocates.
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <string>

#include "bindings/host.h"
#include "common/random.h"
#include "cpu/engine.h"
#include "cpu/ops.h"
#include "cpu/team.h"

namespace pylenet::bindings {

void define_graphs(py::module_&);  // in graph.cpp
void define_ops(py::module_&);     // in ops.cpp

namespace {

float* floats(py::handle array) { return Host::data<float>(array); }

// The whole of a small prediction in one call, since each step in Python would cost a tenth of it.
// Returns (outputs, lowest pixel, highest pixel), or None unless `x` can be used just as it is.
py::object predict_small(const Stages& stages, py::handle params, py::handle x, py::tuple shape,
                         double scale, float offset, py::handle warp) {
  const bool bytes = is_plain<uint8_t>(x);
  if (!bytes && !is_plain<float>(x)) return py::none();
  const Plan plan = stages.plan();
  const auto given = shape_of(x);
  const Index axes = Index(given.size()) - 1, left_out = Index(shape.size()) - axes;
  if (axes < 1 || left_out < 0) return py::none();
  Index each = 1;
  for (Index i = 0; i < axes; ++i) {
    if (given[i + 1] != PyLong_AsSsize_t(PyTuple_GET_ITEM(shape.ptr(), i + left_out)))
      return py::none();
    each *= given[i + 1];
  }
  const Index count = given[0];
  const Warp reshaping = to_warp(warp);
  const int size = reshaping.active() ? reshaping.source.size() : plan.inputs();
  if (each != size || !count || count * (plan.image_cost() + size) > 1e8) return py::none();

  const Images images{data_of<void>(x), bytes,      bytes ? float(scale / 255) : float(scale),
                      offset,           int(count), reshaping};
  const py::object out = new_floats(std::array{count, Index(plan.outputs())});
  const cpu::Extent extent = released(
      [&](const float* weights, float* rows) {
        cpu::forward(plan, weights, images, nullptr, rows);
        return cpu::extent(images, count * each);
      },
      floats(params), data_of<float>(out));
  return py::make_tuple(out, extent.low, extent.high);
}

void define_engine(py::module_& m) {
  py::class_<Stages>(m, "Stages", py::module_local()).def(py::init<py::iterable>());

  m.def("forward", [](const Stages& stages, py::handle params, py::handle images,
                      std::optional<uint64_t> seed, py::handle out, py::handle profile) {
    const Noise noise{seed.value_or(0), 0};
    released(cpu::forward, stages.plan(), floats(params), to_images<Host>(images),
             seed ? &noise : nullptr, floats(out), Host::data<double>(profile));
  });
  m.def("predict_small", predict_small);
  m.def("backward", [](const Stages& stages, py::handle params, py::handle images, uint64_t seed,
                       py::handle dout, py::handle gradient, py::handle din, py::handle squares) {
    released(cpu::backward, stages.plan(), floats(params), to_images<Host>(images), Noise{seed, 0},
             floats(dout), floats(gradient), floats(din), floats(squares));
  });
  m.def("score",
        [](py::handle loss, py::array logits, py::handle labels, float weight, py::handle dlogits) {
          const int rows = int(logits.shape(0)), classes = int(logits.shape(1));
          const cpu::Totals totals =
              released(cpu::score, to_loss(loss), cpu::View{floats(logits), classes, rows, classes},
                       Host::data<int>(labels), weight, floats(dlogits));
          return std::pair(totals.loss, totals.correct);
        });
  m.def("train", [](const Stages& stages, py::handle epoch, double seconds, py::handle progress,
                    py::handle profile) {
    released(cpu::train, stages.plan(), to_epoch<Host>(epoch), seconds,
             *reinterpret_cast<Progress*>(Host::data<double>(progress)),
             Host::data<double>(profile));
  });
  m.def("extent", [](py::array pixels) {
    const bool bytes = pixels.itemsize() == 1;
    const void* data = bytes ? static_cast<void*>(Host::data<uint8_t>(pixels)) : floats(pixels);
    const cpu::Extent extent = released(cpu::extent, Images{data, bytes, 1, 0, 0}, pixels.size());
    return std::pair(extent.low, extent.high);
  });
  m.def("shuffle", [](py::array order, uint64_t seed, uint64_t step) {
    int* const indices = Host::data<int>(order);
    released([&](int count) { shuffle(indices, count, seed, step); }, int(order.size()));
  });
}

void define_runtime(py::module_& m) {
  m.attr("source_hash") = PYLENET_SOURCE_HASH;
  m.attr("version") = PYLENET_VERSION;
  m.attr("compiler") = PYLENET_COMPILER;
  m.attr("max_threads") = cpu::kMaxThreads;
  m.def("thread_count", cpu::thread_count);
  m.def("set_thread_count", cpu::set_thread_count);
  m.def("work_alone", cpu::work_alone);
  m.def("fma_peak", cpu::fma_peak, py::call_guard<py::gil_scoped_release>());
  m.def("isa", [] { return cpu::kernels().name; });
  m.def("available_isas", [] {
    std::vector<std::string> names;
    for (auto table = cpu::available_kernels(); *table; ++table) names.push_back((*table)->name);
    return names;
  });
  m.def("set_isa", [](const std::string& name) {
    for (auto table = cpu::available_kernels(); *table; ++table) {
      if (name == (*table)->name) cpu::use_kernels(**table);
    }
  });
}

}  // namespace
}  // namespace pylenet::bindings

PYBIND11_MODULE(_core, m) {
  pylenet::bindings::define_engine(m);
  pylenet::bindings::define_graphs(m);
  pylenet::bindings::define_ops(m);
  pylenet::bindings::define_runtime(m);
}
