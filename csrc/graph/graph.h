// Weighted graphs, as in section VIII of the 1998 paper. Penalties add along a path; lower is
// better.
#pragma once

#include <span>
#include <vector>

namespace pylenet::graph {

constexpr int kEpsilon = -1;  // the symbol of an arc that reads, or writes, nothing

struct Arc {
  int from, to, input, output;
  float penalty;
};

// Paths start at node 0. `ends` has each node's penalty for ending there, which may be infinite.
struct Graph {
  std::span<const Arc> arcs;
  std::span<const float> ends;
};

struct Composition {
  std::vector<Arc> arcs;
  std::vector<float> ends;
  std::vector<int> origins;  // the arc of the first graph that each arc came from, or -1
};

// The paths of `a` whose output `b` reads, with b's output. Dead ends are left out.
Composition compose(const Graph& a, const Graph& b);

// The rest need a graph without cycles, and throw std::invalid_argument otherwise.

// -log of the sum of exp(-penalty) over all paths. `gradient` gets its derivative by each arc's
// penalty.
double forward(const Graph&, std::span<float> gradient);

struct Path {
  double penalty;
  std::vector<int> arcs;
};

// The best n paths. With `merge`, paths that write the same string count as one, whose penalty is
// their forward penalty (among those that stay within a beam of n) and whose arcs are the best
// one's.
std::vector<Path> best_paths(const Graph&, int n, bool merge);

}  // namespace pylenet::graph
