// A checked call of pylenet.ops, which hands its arrays to the right CPU operation.
#pragma once

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "bindings/host.h"
#include "cpu/buffer.h"
#include "cpu/engine.h"
#include "cpu/ops.h"

namespace pylenet::bindings {

using Sizes = std::vector<Index>;
constexpr int kMostArguments = 5, kMostAxes = 64;  // the second is NumPy's limit

// A call's arguments: float arrays, any of which may be None, labels, and a seed.
struct Arguments {
  std::array<const float*, kMostArguments> floats = {};
  int count = 0;
  py::handle labels;
  uint64_t seed = 0;
  Index size = 0;  // of all the arrays
  uint64_t hash = 0;
  Index signature[kMostArguments * (1 + kMostAxes)];  // each argument's kind and shape
  int length = 0;

  // False if any argument is not yet as the kernels take it.
  bool read(const py::args& all, size_t first) {
    for (size_t i = first; i < all.size(); ++i) {
      const py::handle value = PyTuple_GET_ITEM(all.ptr(), i);
      if (is_plain<float>(value)) {
        floats[count++] = data_of<float>(value);
        sign(0, shape_of(value));
      } else if (value.is_none()) {
        ++count, sign(1, {});
      } else if (PyLong_CheckExact(value.ptr())) {
        seed = PyLong_AsUnsignedLongLong(value.ptr()), sign(2, {});
        if (PyErr_Occurred()) return PyErr_Clear(), false;
      } else if (is_plain<int64_t>(value) || is_plain<int>(value)) {
        labels = value;
        sign(3, shape_of(value));
      } else {
        return false;
      }
    }
    return true;
  }

  // A negative marker, and then the shape.
  void sign(int kind, std::span<const Index> shape) {
    signature[length++] = ~kind;
    Index values = 1;
    for (const Index n : shape) signature[length++] = n, values *= n, hash = hash * 1000003 + n;
    size += values;
  }
};

// Where an array in PyTorch's shape lies among the flat parameters.
struct Placement {
  Index offset;
  std::array<Index, 4> shape, strides;

  // Calls f(place in the array, place in the parameters).
  template <class F>
  void for_each(F f) const {
    Index at = 0;
    for (Index i = 0; i < shape[0]; ++i) {
      for (Index j = 0; j < shape[1]; ++j) {
        for (Index k = 0; k < shape[2]; ++k) {
          const Index row = offset + i * strides[0] + j * strides[1] + k * strides[2];
          for (Index l = 0; l < shape[3]; ++l) f(at++, row + l * strides[3]);
        }
      }
    }
  }
};

enum class Kind : int { elementwise, pool, dense, network, warp, score, update };

// `Job` in pylenet/_jobs.py.
class Job {
 public:
  explicit Job(py::handle job)
      : kind_(field<Kind>(job, "kind")),
        backward_(field<bool>(job, "backward")),
        shapes_(field<std::vector<Sizes>>(job, "shapes")),
        outputs_(field<std::vector<Sizes>>(job, "outputs")),
        warp_(to_warp(job.attr("warp"))) {
    if (kind_ == Kind::score) loss_ = to_loss(job.attr("rule"));
    if (kind_ == Kind::update) optimizer_ = to_optimizer(job.attr("rule"));
    if (const py::object plan = job.attr("plan"); !plan.is_none()) {
      stages_ = plan.attr("native").cast<Stages>();
    }
    if (kind_ != Kind::network) return;
    for (py::handle place : job.attr("placements")) {
      using Four = std::array<Index, 4>;
      placements_.push_back({item<Index>(place, 0), item<Four>(place, 1), item<Four>(place, 2)});
    }
    absent_ = field<Sizes>(job, "absent");
  }

  // Nothing if a label is out of range.
  py::object run(const Arguments& in) const {
    std::array<py::object, 3> made;
    std::array<float*, 3> out = {};
    for (size_t i = 0; i < outputs_.size(); ++i) {
      made[i] = new_floats(outputs_[i]), out[i] = data_of<float>(made[i]);
    }
    if (kind_ == Kind::score) return score(in, made[0], out[0]);
    released_if(in.size > 1 << 15 || kind_ == Kind::network || kind_ == Kind::warp,
                [&] { compute(in, out); });
    if (outputs_.size() == 1) return made[0];
    py::tuple all(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) all[i] = made[i];
    return all;
  }

 private:
  template <class T>
  static cpu::Window<T> matrix(T* data, const Sizes& shape) {
    return {data, shape[1], int(shape[0]), int(shape[1])};
  }

  Index values() const {
    Index count = 1;
    for (const Index n : shapes_[0]) count *= n;
    return count;
  }

  void compute(const Arguments& arguments, const std::array<float*, 3>& out) const {
    const auto& in = arguments.floats;
    const float* const dout = backward_ ? in[arguments.count - 1] : nullptr;
    switch (kind_) {
      case Kind::elementwise:
        return cpu::elementwise(stages_->list[0], arguments.seed, in[0], dout, out[0], values());
      case Kind::pool:
        return cpu::pool(stages_->list[0], in[0], dout, out[0], int(shapes_[0][0]));
      case Kind::dense: {
        const cpu::View x = matrix(in[0], shapes_[0]), w = matrix(in[1], shapes_[1]);
        if (!backward_) return cpu::dense(x, w, in[2], matrix(out[0], outputs_[0]));
        return cpu::dense_backward(x, w, matrix(dout, shapes_[2]), matrix(out[0], shapes_[0]),
                                   matrix(out[1], shapes_[1]), out[2]);
      }
      case Kind::warp:
        return cpu::warp({in[0], false, 1, 0, int(shapes_[0][0]), warp_}, arguments.seed, out[0]);
      case Kind::update: {  // the weights and the state, the gradient, the rates
        const size_t arrays = outputs_.size();
        const float* from[3] = {};
        std::copy_n(in.begin(), arrays, from);
        return cpu::update(optimizer_, *reinterpret_cast<const Rates*>(in[arrays + 1]), in[arrays],
                           from, out.data(), values());
      }
      default:
        return network(arguments, dout, out);
    }
  }

  // The arguments are the images, the parameters' arrays and any `dout`.
  void network(const Arguments& in, const float* dout, const std::array<float*, 3>& out) const {
    const Plan plan = stages_->plan();
    const Images images = {in.floats[0], false, 1, 0, int(shapes_[0][0])};
    static thread_local cpu::Buffer buffer;
    float* const params = buffer.reserve(Index(plan.parameters) * (1 + backward_));
    std::fill_n(params, plan.parameters, 0.0f);
    for (int i = 1; i < in.count - backward_; ++i) {
      const float* const array = in.floats[i];
      if (array) placements_[i - 1].for_each([=](Index at, Index to) { params[to] = array[at]; });
    }
    for (const Index place : absent_) params[place] = 0;
    if (!backward_) return cpu::forward(plan, params, images, nullptr, out[0]);

    float* const gradient = params + plan.parameters;
    cpu::backward(plan, params, images, {}, dout, gradient, out[0], nullptr);
    for (const Index place : absent_) gradient[place] = 0;
    for (size_t i = 1; i < outputs_.size(); ++i) {
      placements_[i - 1].for_each([&](Index at, Index from) { out[i][at] = gradient[from]; });
    }
  }

  py::object score(const Arguments& in, py::handle gradient, float* dlogits) const {
    const cpu::View logits = matrix(in.floats[0], shapes_[0]);
    std::vector<int> labels(logits.rows);
    const bool wide = is_plain<int64_t>(in.labels);
    for (int i = 0; i < logits.rows; ++i) {
      const int64_t label = wide ? data_of<int64_t>(in.labels)[i] : data_of<int>(in.labels)[i];
      if (label < 0 || label >= logits.cols) return {};
      labels[i] = int(label);
    }
    cpu::Totals totals;
    released_if(in.size > 1 << 13, [&] {
      totals = cpu::score(loss_, logits, labels.data(), float(1.0 / logits.rows), dlogits);
    });
    const py::object loss = py::float_(totals.loss / logits.rows);
    return gradient ? py::object(py::make_tuple(loss, gradient)) : loss;
  }

  Kind kind_;
  bool backward_;
  std::vector<Sizes> shapes_, outputs_;
  Warp warp_;
  Loss loss_ = {};
  Optimizer optimizer_ = {};
  std::optional<Stages> stages_;
  std::vector<Placement> placements_;
  Sizes absent_;  // parameters that a connection table leaves out
};

}  // namespace pylenet::bindings
