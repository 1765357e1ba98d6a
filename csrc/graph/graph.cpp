// Composition, the forward score and n-best paths.
#include "graph/graph.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <unordered_map>

namespace pylenet::graph {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr size_t kMostArcs = 1 << 25;

double log_add(double a, double b) {
  if (b < a) std::swap(a, b);
  return b == kNever ? a : a - std::log1p(std::exp(a - b));
}

// The arcs that leave each node, or that enter it.
class Adjacent {
 public:
  Adjacent(std::span<const Arc> arcs, size_t nodes, int Arc::* side)
      : starts_(nodes + 2), arcs_(arcs.size()) {
    for (const Arc& arc : arcs) ++starts_[arc.*side + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (size_t i = 0; i < arcs.size(); ++i) arcs_[starts_[arcs[i].*side + 1]++] = int(i);
  }

  std::span<const int> operator[](int node) const {
    return {arcs_.data() + starts_[node], arcs_.data() + starts_[node + 1]};
  }

 private:
  std::vector<int> starts_, arcs_;
};

// The nodes, each before all that it leads to.
std::vector<int> in_order(const Graph& g, const Adjacent& leaving) {
  std::vector<int> waiting(g.ends.size()), order;
  for (const Arc& arc : g.arcs) ++waiting[arc.to];
  for (size_t node = 0; node < waiting.size(); ++node) {
    if (!waiting[node]) order.push_back(int(node));
  }
  for (size_t i = 0; i < order.size(); ++i) {
    for (const int arc : leaving[order[i]]) {
      if (!--waiting[g.arcs[arc].to]) order.push_back(g.arcs[arc].to);
    }
  }
  if (order.size() < waiting.size()) throw std::invalid_argument("the graph has a cycle");
  return order;
}

// Removes the nodes from which no end can be reached, except the start.
void trim(Composition& g) {
  const Adjacent entering(g.arcs, g.ends.size(), &Arc::to);
  std::vector<int> live, number(g.ends.size(), -1);
  const auto reach = [&](int node) {
    if (number[node] < 0) number[node] = 0, live.push_back(node);
  };
  for (size_t node = 0; node < g.ends.size(); ++node) {
    if (g.ends[node] < kNever) reach(int(node));
  }
  for (size_t i = 0; i < live.size(); ++i) {
    for (const int arc : entering[live[i]]) reach(g.arcs[arc].from);
  }
  int nodes = 0;
  size_t kept = 0;
  for (size_t node = 0; node < g.ends.size(); ++node) {
    if (number[node] == 0) g.ends[nodes] = g.ends[node], number[node] = nodes++;
  }
  for (size_t i = 0; i < g.arcs.size(); ++i) {
    Arc arc = g.arcs[i];
    arc.from = number[arc.from], arc.to = number[arc.to];
    if (arc.to >= 0) g.arcs[kept] = arc, g.origins[kept++] = g.origins[i];
  }
  g.arcs.resize(kept), g.origins.resize(kept), g.ends.resize(std::max(nodes, 1));
}

}  // namespace

Composition compose(const Graph& a, const Graph& b) {
  const Adjacent from_a(a.arcs, a.ends.size(), &Arc::from),
      from_b(b.arcs, b.ends.size(), &Arc::from);
  // Between two matches, a's moves alone come before b's, so that no path is built twice.
  struct Node {
    int a, b;
    bool b_has_moved;
  };
  std::vector<Node> nodes;
  std::unordered_map<uint64_t, int> numbers;
  Composition out;
  const auto number = [&](Node n) {
    const auto [place, fresh] = numbers.try_emplace(
        uint64_t(n.a) << 33 | uint64_t(n.b) << 1 | n.b_has_moved, int(nodes.size()));
    if (fresh) nodes.push_back(n), out.ends.push_back(a.ends[n.a] + b.ends[n.b]);
    return place->second;
  };
  number({0, 0, false});
  for (int at = 0; at < int(nodes.size()); ++at) {
    const Node here = nodes[at];
    const auto add = [&](Node to, int input, int output, float penalty, int origin) {
      out.arcs.push_back({at, number(to), input, output, penalty}), out.origins.push_back(origin);
    };
    for (const int i : from_a[here.a]) {
      const Arc& x = a.arcs[i];
      if (x.output == kEpsilon) {
        if (!here.b_has_moved) add({x.to, here.b, false}, x.input, kEpsilon, x.penalty, i);
        continue;
      }
      for (const int j : from_b[here.b]) {
        const Arc& y = b.arcs[j];
        if (y.input == x.output)
          add({x.to, y.to, false}, x.input, y.output, x.penalty + y.penalty, i);
      }
    }
    for (const int j : from_b[here.b]) {
      const Arc& y = b.arcs[j];
      if (y.input == kEpsilon) add({here.a, y.to, true}, kEpsilon, y.output, y.penalty, -1);
    }
    if (out.arcs.size() > kMostArcs)
      throw std::invalid_argument("the composition passes the limit of 2^25 arcs");
  }
  trim(out);
  return out;
}

double forward(const Graph& g, std::span<float> gradient) {
  const Adjacent leaving(g.arcs, g.ends.size(), &Arc::from);
  const std::vector<int> order = in_order(g, leaving);
  // Backward first: the penalty of all the ways on from each node. Each arc's share of them then
  // carries the probability of being at a node forward, with no second logarithm.
  std::vector<double> onward(g.ends.size()), here(g.ends.size());
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const auto via = [&](int arc) { return g.arcs[arc].penalty + onward[g.arcs[arc].to]; };
    double best = g.ends[*node];
    for (const int arc : leaving[*node]) best = std::min(best, via(arc)), gradient[arc] = 0;
    if ((onward[*node] = best) == kNever) continue;
    double sum = g.ends[*node] < kNever ? std::exp(best - g.ends[*node]) : 0;
    for (const int arc : leaving[*node]) sum += gradient[arc] = std::exp(float(best - via(arc)));
    for (const int arc : leaving[*node]) gradient[arc] /= float(sum);
    onward[*node] = best - std::log(sum);
  }
  here[0] = 1;
  for (const int node : order) {
    for (const int arc : leaving[node]) here[g.arcs[arc].to] += gradient[arc] *= float(here[node]);
  }
  return onward[0];
}

std::vector<Path> best_paths(const Graph& g, int n, bool merge) {
  const Adjacent leaving(g.arcs, g.ends.size(), &Arc::from);
  struct Partial {
    double penalty, best;  // of all the paths that it stands for, and of the best of them
    int string, arc, before;
  };
  std::vector<Partial> kept;                     // what `before` indexes
  std::unordered_map<uint64_t, int> extensions;  // (string, symbol) -> string; 0 is the empty one
  const auto prune = [&](std::vector<Partial>& all) {
    if (merge) {
      std::sort(all.begin(), all.end(), [](auto& x, auto& y) {
        return std::pair(x.string, x.best) < std::pair(y.string, y.best);
      });
      size_t count = 0;
      for (const Partial& p : all) {
        if (count && all[count - 1].string == p.string) {
          all[count - 1].penalty = log_add(all[count - 1].penalty, p.penalty);
        } else {
          all[count++] = p;
        }
      }
      all.resize(count);
    }
    const auto end = all.begin() + std::min<size_t>(n, all.size());
    std::partial_sort(all.begin(), end, all.end(),
                      [](auto& x, auto& y) { return x.penalty < y.penalty; });
    all.erase(end, all.end());
  };

  std::vector<std::vector<Partial>> arriving(g.ends.size());
  std::vector<Partial> finished;
  arriving[0].push_back({0, 0, 0, -1, -1});
  for (const int node : in_order(g, leaving)) {
    std::vector<Partial> here = std::move(arriving[node]);
    prune(here);
    for (const Partial& p : here) {
      const int id = int(kept.size());
      kept.push_back(p);
      if (const float end = g.ends[node]; end < kNever)
        finished.push_back({p.penalty + end, p.best + end, p.string, -1, id});
      for (const int i : leaving[node]) {
        const Arc& arc = g.arcs[i];
        if (arc.penalty == kNever) continue;
        int string = p.string;
        if (merge && arc.output != kEpsilon) {
          string = extensions
                       .try_emplace(uint64_t(string) << 32 | uint32_t(arc.output),
                                    int(extensions.size()) + 1)
                       .first->second;
        }
        arriving[arc.to].push_back({p.penalty + arc.penalty, p.best + arc.penalty, string, i, id});
      }
    }
  }
  prune(finished);
  std::vector<Path> paths;
  for (const Partial& end : finished) {
    Path& path = paths.emplace_back(Path{end.penalty, {}});
    for (int i = end.before; kept[i].arc >= 0; i = kept[i].before) path.arcs.push_back(kept[i].arc);
    std::reverse(path.arcs.begin(), path.arcs.end());
  }
  return paths;
}

}  // namespace pylenet::graph
