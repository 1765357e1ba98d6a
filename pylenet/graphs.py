"""Weighted graphs, as in the 1998 paper. Penalties add along a path, and lower is better."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._native import core
from ._settings import whole
from ._types import Array

__all__ = ["ARC", "EPSILON", "Graph", "Path", "compose", "forward", "n_best", "viterbi"]

EPSILON = -1  # the symbol of an arc that reads, or writes, nothing
ARC = np.dtype([*((name, "i4") for name in ("from", "to", "input", "output")), ("penalty", "f4")])
_MOST_NODES = 2**26


class Graph:
    """Paths start at node 0, and stop at one of `ends`.

    Args:
        arcs: (from, to, input, output, penalty) for each arc. Symbols are whole numbers.
        ends: the nodes where a path may stop, or a dict of the penalty for stopping at each.

    Attributes:
        arcs: read-only records of type `ARC`.
        ends: each node's penalty for stopping there, which is infinite where a path may not.
        origins: after `compose`, the first graph's arc that each arc came from, or -1.
    """

    __slots__ = ("arcs", "ends", "origins")
    arcs: Array
    ends: Array
    origins: Array | None

    def __init__(self, arcs: Iterable[Any], ends: Iterable[int] | Mapping[int, float]) -> None:
        try:
            records = np.array([tuple(arc) for arc in arcs], ARC)
            stops = {
                n: float(p)
                for n, p in (ends if isinstance(ends, Mapping) else dict.fromkeys(ends, 0)).items()
            }
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(
                f"a graph is arcs (from, to, input, output, penalty) and ends: {error}"
            ) from None
        named = [0, *stops, *records["from"].tolist(), *records["to"].tolist()]
        penalties = np.full(
            max(whole("a node", n, 0, _MOST_NODES) for n in set(named)) + 1, np.inf, "f4"
        )
        penalties[list(stops)] = list(stops.values())
        if not ((records["penalty"] > -np.inf).all() and (penalties > -np.inf).all()):
            raise ValueError("a penalty is NaN or minus infinity")
        self._set(records, penalties, None)

    def _set(self, arcs: Array, ends: Array, origins: Array | None) -> "Graph":
        arcs.flags.writeable = ends.flags.writeable = False
        for name, value in zip(self.__slots__, (arcs, ends, origins), strict=True):
            object.__setattr__(self, name, value)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Graph does not change; make another")

    @classmethod
    def _trusted(cls, arcs: Array, ends: Array, origins: Array | None = None) -> "Graph":
        """From arrays that are known to be sound, and that nobody will change."""
        return cls.__new__(cls)._set(arcs, ends, origins)

    def _native(self) -> tuple[Array, Array]:
        return self.arcs.view(np.int32), self.ends


class Path(NamedTuple):
    penalty: float
    outputs: tuple[int, ...]  # without epsilons
    arcs: Array  # their places in the graph


def compose(first: Graph, second: Graph) -> Graph:
    """The paths of `first` whose output `second` reads. They read the one's input and write the
    other's output, and their penalties add. Either graph may have cycles."""
    arcs, ends, origins = core.compose(*first._native(), *second._native())
    return Graph._trusted(arcs.view(ARC), ends, origins)


def forward(graph: Graph) -> tuple[float, Array]:
    """-log of the sum of exp(-penalty) over all paths, and its gradient by each arc's penalty,
    which is the probability of passing that arc. With no path it is infinite."""
    return core.forward_penalty(*graph._native())


def n_best(graph: Graph, n: int, merge: bool = False) -> list[Path]:
    """The best n paths, best first.

    With `merge`, paths that write the same string count as one. Its penalty is their forward
    penalty, among those that stay within a beam of n, and its arcs are the best one's.
    """
    return [
        Path(*path) for path in core.best_paths(*graph._native(), whole("n", n, 1, 10**5), merge)
    ]


def viterbi(graph: Graph) -> Path:
    """The best path. With no path, its penalty is infinite."""
    return (n_best(graph, 1) or [Path(math.inf, (), np.zeros(0, np.int32))])[0]
