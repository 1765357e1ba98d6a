// The graph functions of pylenet._core. Python has checked that every arc's nodes exist.
#include "graph/graph.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/convert.h"

namespace pylenet::bindings {
namespace {

// Arcs cross as rows of five words, which Python sees as records.
using Words = py::array_t<int, py::array::c_style>;
using Floats = py::array_t<float, py::array::c_style>;

graph::Graph to_graph(const Words& arcs, const Floats& ends) {
  return {{reinterpret_cast<const graph::Arc*>(arcs.data()), size_t(arcs.size()) / 5},
          {ends.data(), size_t(ends.size())}};
}

}  // namespace

void define_graphs(py::module_& m) {
  m.def("compose", [](Words a, Floats a_ends, Words b, Floats b_ends) {
    const graph::Composition c = released(graph::compose, to_graph(a, a_ends), to_graph(b, b_ends));
    return py::make_tuple(Words(5 * c.arcs.size(), reinterpret_cast<const int*>(c.arcs.data())),
                          Floats(c.ends.size(), c.ends.data()),
                          Words(c.origins.size(), c.origins.data()));
  });
  m.def("forward_penalty", [](Words arcs, Floats ends) {
    Floats gradient(arcs.size() / 5);
    const double penalty = released(graph::forward, to_graph(arcs, ends),
                                    std::span(gradient.mutable_data(), gradient.size()));
    return std::pair(penalty, gradient);
  });
  m.def("best_paths", [](Words arcs, Floats ends, int n, bool merge) {
    const graph::Graph g = to_graph(arcs, ends);
    py::list paths;
    for (const graph::Path& path : released(graph::best_paths, g, n, merge)) {
      py::list outputs;
      for (const int arc : path.arcs) {
        if (g.arcs[arc].output != graph::kEpsilon) outputs.append(g.arcs[arc].output);
      }
      paths.append(py::make_tuple(path.penalty, py::tuple(outputs),
                                  Words(path.arcs.size(), path.arcs.data())));
    }
    return paths;
  });
}

}  // namespace pylenet::bindings
