// Remembers the jobs of pylenet.ops. Python checks a call and describes it, once for each set of
// shapes and options (pylenet/_jobs.py). Later calls like it come straight here.
#include <algorithm>
#include <array>
#include <memory>

#include "bindings/job.h"

namespace pylenet::bindings {
namespace {

// Types count, as 2.0 and True are no sizes.
bool same(PyObject* a, PyObject* b) {
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (!PyTuple_Check(a)) return a == b || py::handle(a).equal(py::handle(b));
  const auto items = [](PyObject* tuple) { return PySequence_Fast_ITEMS(tuple); };
  return std::equal(items(a), items(a) + Py_SIZE(a), items(b), items(b) + Py_SIZE(b), same);
}

// A job, and the calls that it serves. The arguments of a call are (operation, options, *arrays).
struct Known {
  py::object operation;
  py::tuple options;
  Sizes signature;
  Job job;

  bool serves(py::handle other, py::handle others, const Arguments& in) const {
    return operation.is(other) &&
           std::equal(signature.begin(), signature.end(), in.signature, in.signature + in.length) &&
           same(options.ptr(), others.ptr());
  }
};

// The latest few jobs of each hash. The GIL guards it, and its objects outlive the interpreter.
using Shelf = std::array<std::shared_ptr<const Known>, 8>;

Shelf& shelf_for(py::handle operation, const Arguments& in) {
  static auto& shelves = *new std::array<Shelf, 127>;
  return shelves[(in.hash + reinterpret_cast<uintptr_t>(operation.ptr()) / 16) % shelves.size()];
}

py::object run_known(const py::args& call) {
  const py::handle operation = PyTuple_GET_ITEM(call.ptr(), 0),
                   options = PyTuple_GET_ITEM(call.ptr(), 1);
  Arguments in;
  if (!in.read(call, 2)) return py::none();
  for (const auto& place : shelf_for(operation, in)) {
    const std::shared_ptr known = place;  // another thread may replace it while this one runs
    if (!known || !known->serves(operation, options, in)) continue;
    py::object result = known->job.run(in);
    return result ? result : py::none();
  }
  return py::none();
}

// `call` is as for run_known. It is remembered only if its options cannot change.
py::object run_new(py::handle job, bool remember, const py::args& call) {
  Arguments in;
  if (!in.read(call, 2)) throw py::type_error("expected contiguous arrays of the kernels' types");
  const auto known = std::make_shared<const Known>(
      Known{call[0], call[1], Sizes(in.signature, in.signature + in.length), Job(job)});
  if (remember) {
    Shelf& shelf = shelf_for(known->operation, in);
    std::rotate(shelf.begin(), shelf.end() - 1, shelf.end());
    shelf[0] = known;
  }
  return known->job.run(in);
}

}  // namespace

void define_ops(py::module_& m) {
  m.def("run_known", run_known);
  m.def("run_new", run_new);
}

}  // namespace pylenet::bindings
