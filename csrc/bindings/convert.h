// Reads the plan's structs from the Python objects that describe them. Shared by both back ends.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "common/plan.h"

namespace pylenet::bindings {

namespace py = pybind11;

template <class T>
T field(py::handle object, const char* name) {
  if constexpr (std::is_enum_v<T>) {
    return T(field<int>(object, name));
  } else {
    return object.attr(name).cast<T>();
  }
}

template <class T>
T item(py::handle sequence, int i) {
  return sequence[py::int_(i)].cast<T>();
}

// Arguments are converted first, then the call runs without the GIL.
template <class F, class... Arguments>
auto released(F f, Arguments&&... arguments) {
  const py::gil_scoped_release release;
  return f(arguments...);
}

inline Shape to_shape(py::handle s) { return {item<int>(s, 0), item<int>(s, 1), item<int>(s, 2)}; }
inline Pair to_pair(py::handle p) { return {item<int>(p, 0), item<int>(p, 1)}; }

inline Stage to_stage(py::handle stage) {
  return {.op = field<Op>(stage, "op"),
          .activation = field<Activation>(stage, "activation"),
          .pool = field<Pool>(stage, "pool"),
          .in = to_shape(stage.attr("input")),
          .mid = to_shape(stage.attr("mid")),
          .out = to_shape(stage.attr("output")),
          .kernel = to_pair(stage.attr("kernel")),
          .stride = to_pair(stage.attr("stride")),
          .padding = to_pair(stage.attr("padding")),
          .curve = {field<float>(stage, "slope"), field<float>(stage, "amplitude")},
          .fill = field<float>(stage, "fill"),
          .unit_biases = field<bool>(stage, "unit_biases"),
          .drop = field<float>(stage, "drop"),
          .layer = field<int>(stage, "layer"),
          .weights = field<int>(stage, "weights"),
          .pitch = field<int>(stage, "pitch"),
          .biases = field<int>(stage, "biases"),
          .end = field<int>(stage, "end")};
}

// Owns the stages that a Plan points to.
struct Stages {
  std::vector<Stage> list;

  explicit Stages(py::iterable stages) {
    for (py::handle stage : stages) list.push_back(to_stage(stage));
  }

  Plan plan() const { return {list.data(), int(list.size()), list.back().end}; }
};

inline Loss to_loss(py::handle rule) {
  return {Criterion(item<int>(rule, 0)), item<float>(rule, 1), item<float>(rule, 2),
          item<float>(rule, 3), item<float>(rule, 4)};
}

inline Warp to_warp(py::handle warp) {
  if (warp.is_none()) return {};
  Warp w = {to_shape(item<py::object>(warp, 0)),
            item<int>(warp, 1),
            to_pair(item<py::object>(warp, 2)),
            item<int>(warp, 3),
            {}};
  w.distortion.smoothness = 1;
  if (const auto distortion = item<py::object>(warp, 4); !distortion.is_none()) {
    const auto most = [&](const char* name) { return field<float>(distortion, name); };
    w.distortion = {most("shift"),    most("scale"),   most("squeeze"),   most("shear"),
                    most("rotation"), most("elastic"), most("smoothness")};
  }
  return w;
}

inline Optimizer to_optimizer(py::handle rule) {
  const double beta1 = field<double>(rule, "beta1"), beta2 = field<double>(rule, "beta2");
  return {.rule = field<Rule>(rule, "kind"),
          .weight_decay = field<float>(rule, "weight_decay"),
          .beta1 = float(beta1),
          .beta2 = float(beta2),
          .rest1 = float(1 - beta1),
          .rest2 = float(1 - beta2),
          .epsilon = field<float>(rule, "epsilon")};
}

// Arrays::data<T>(array) gives an array's address, on the host or on the device.
template <class Arrays>
Images to_images(py::handle images) {
  const py::object pixels = images[py::int_(0)];
  const bool bytes = Arrays::item_size(pixels) == 1;
  return {bytes ? static_cast<const void*>(Arrays::template data<uint8_t>(pixels))
                : Arrays::template data<float>(pixels),
          bytes,
          item<float>(images, 1),
          item<float>(images, 2),
          int(py::len(pixels)),
          to_warp(py::object(images[py::int_(3)]))};
}

template <class Arrays>
Epoch to_epoch(py::handle epoch) {
  const auto floats = [&](const char* name) {
    return Arrays::template data<float>(epoch.attr(name));
  };
  return {.images = to_images<Arrays>(epoch.attr("images")),
          .labels = Arrays::template data<int>(epoch.attr("labels")),
          .order = Arrays::template data<int>(epoch.attr("order")),
          .batch = field<int>(epoch, "batch"),
          .loss = to_loss(epoch.attr("loss")),
          .optimizer = to_optimizer(epoch.attr("rule")),
          .rates = reinterpret_cast<const Rates*>(floats("rates")),
          .seed = field<uint64_t>(epoch, "seed"),
          .first_step = field<uint64_t>(epoch, "first_step"),
          .params = floats("params"),
          .state = floats("state"),
          .gradient = floats("gradient"),
          .mask = floats("mask"),
          .mask_begin = item<int>(epoch.attr("masked"), 0),
          .mask_end = item<int>(epoch.attr("masked"), 1)};
}

}  // namespace pylenet::bindings
