"""The graph algorithms against brute-force enumeration on small random graphs."""

import math
from collections import defaultdict

import numpy as np
import pytest

from pylenet import graphs
from pylenet.graphs import EPSILON, Graph


def random_graph(rng, nodes=5, arcs=12, cyclic=False):
    """Nodes are numbered in no useful order, and symbols include epsilon."""
    names = [0, *rng.permutation(nodes - 1) + 1]
    rows = []
    for _ in range(arcs):
        a, b = sorted(rng.choice(nodes, 2, replace=False))
        a, b = (b, rng.integers(b + 1)) if cyclic and rng.random() < 0.4 else (a, b)
        symbol = rng.integers(0 if a >= b else EPSILON, 2)  # a cycle must read something
        rows.append((names[a], names[b], symbol, rng.integers(EPSILON, 3), rng.normal()))
    return Graph(rows, {names[-1]: rng.normal(), names[nodes // 2]: rng.normal()})


def paths(graph, most_read=9, node=0):
    """Every (penalty, arcs, input, output)."""
    if graph.ends[node] < math.inf:
        yield float(graph.ends[node]), (), (), ()
    for i, (start, to, read, written, penalty) in enumerate(graph.arcs.tolist()):
        read, written = ((symbol,) * (symbol != EPSILON) for symbol in (read, written))
        if start == node and len(read) <= most_read:
            for rest, arcs, inputs, outputs in paths(graph, most_read - len(read), to):
                yield penalty + rest, (i, *arcs), read + inputs, written + outputs


def log_add(penalties):
    return -np.logaddexp.reduce([-math.inf, *(-p for p in penalties)])


@pytest.mark.parametrize("seed", range(40))
def test_scores_gradients_and_best_paths(seed):
    graph = random_graph(np.random.default_rng(seed))
    every = sorted(paths(graph))
    penalty, gradient = graphs.forward(graph)
    assert penalty == pytest.approx(log_add(path[0] for path in every), abs=1e-5)
    expected = [sum(math.exp(penalty - p) for p, arcs, *_ in every if i in arcs) for i in range(12)]
    assert gradient.tolist() == pytest.approx(expected, abs=1e-5)

    best = graphs.n_best(graph, 4)
    assert [(tuple(p.arcs), p.outputs) for p in best] == [(p[1], p[3]) for p in every[:4]]
    assert graphs.viterbi(graph).penalty == pytest.approx(every[0][0] if every else math.inf)

    strings = defaultdict(list)
    for path in every:
        strings[path[3]].append(path)
    merged = graphs.n_best(graph, 1000, merge=True)
    assert {p.outputs: p.penalty for p in merged} == pytest.approx(
        {string: log_add(path[0] for path in found) for string, found in strings.items()}
    )
    assert all(tuple(p.arcs) == strings[p.outputs][0][1] for p in merged)


@pytest.mark.parametrize("seed", range(40))
def test_composition_has_each_pair_of_paths_once(seed):
    rng = np.random.default_rng(seed)
    first, second = random_graph(rng), random_graph(rng, 4, 9, cyclic=True)
    expected = sorted(
        (arcs, inputs, outputs, one + other)
        for one, arcs, inputs, middle in paths(first)
        for other, _, read, outputs in paths(second, len(middle))
        if read == middle
    )
    both = graphs.compose(first, second)
    found = sorted(
        (tuple(i for i in both.origins[list(arcs)] if i >= 0), inputs, outputs, penalty)
        for penalty, arcs, inputs, outputs in paths(both)
    )
    assert [path[:3] for path in found] == [path[:3] for path in expected]
    assert [path[3] for path in found] == pytest.approx([path[3] for path in expected], abs=1e-5)


def test_a_graph_with_no_path():
    graph = Graph([(0, 1, 0, 0, 1), (1, 2, 0, 0, math.inf)], [2])
    assert (graphs.forward(graph)[0], graphs.forward(graph)[1].tolist()) == (math.inf, [0, 0])
    assert graphs.n_best(graph, 3) == []
    assert graphs.viterbi(graphs.compose(graph, Graph([], []))).penalty == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: graphs.forward(Graph([(0, 1, 0, 0, 0), (1, 0, 0, 0, 0)], [1])), "cycle"),
        (lambda: Graph([(0, -1, 0, 0, 0)], [0]), "a node must"),
        (lambda: Graph([(0, 10**9, 0, 0, 0)], [0]), "a node must"),
        (lambda: Graph([(0, 1, 0)], [0]), "from, to, input"),
        (lambda: Graph([(0, 1, 0, 0, math.nan)], [1]), "NaN"),
    ],
)
def test_bad_graphs_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
