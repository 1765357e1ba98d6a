"""The paper's two ways from a line of ink to a graph of its possible readings.

Both show a network some places on the line, and make an arc for each class at each place. A
penalty is minus the network's output, and is not normalised, so a bad place can be bad for all.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import layers as nn
from .._backend import CPU, Images
from .._plan import Plan
from .._types import Array, Shape
from .._weights import Weights, checked
from ..distortions import Distortion
from ..graphs import ARC, Graph
from ..model import Sequential
from .grammars import CLASSES
from .lines import HEIGHT


class Places(NamedTuple):
    """Where on one line the network looks."""

    nodes: Array  # (places, 2): the graph's nodes before and after each
    spans: Array  # (places, 2): its columns
    rows: Array  # of the batch's outputs, once they are (N, CLASSES)

    def graph(self, outputs: Array, keep: Array | None = None) -> tuple[Graph, Array]:
        """The graph, of all arcs or those in `keep`; and each arc's place * CLASSES + class."""
        chosen = np.arange(len(self.rows) * CLASSES) if keep is None else np.flatnonzero(keep)
        place, label = np.divmod(chosen, CLASSES)
        arcs = np.empty((len(chosen), 5), np.int32)
        arcs[:, :2], arcs[:, 2:4] = self.nodes[place], label[:, None]
        arcs.view(np.float32)[:, 4] = -outputs[self.rows[place], label]
        ends = np.full(self.nodes[-1, 1] + 1, np.inf, np.float32)
        ends[-1] = 0
        return Graph._trusted(arcs.view(ARC)[:, 0], ends), chosen


class Recogniser:
    """A network on windows of a line, with weights laid out for running on batches of them."""

    name: ClassVar[str]
    window: ClassVar[Shape]
    default_layers: ClassVar[list[nn.Layer]]
    merges_repeats: ClassVar[bool]
    distortion: ClassVar[Distortion] = Distortion()  # in training

    def __init__(self, layers: Sequence[nn.Layer], state_dict: Mapping[str, Array]) -> None:
        self.layers = tuple(layers)
        self.plan = functools.lru_cache(512)(lambda shape: Plan(self.layers, shape))
        if Plan(self.layers, self.window).outputs != CLASSES:
            raise ValueError(f"a reader's network must have {CLASSES} outputs")
        plan = self.plan(self.batch([np.zeros((HEIGHT, 64), np.uint8)])[0].shape[1:])
        values = checked(plan, state_dict)
        self.weights = Weights(plan, CPU)
        self.weights.assign(values)

    @classmethod
    def untrained(cls, seed: int) -> "Recogniser":
        model = Sequential(cls.default_layers, cls.window, seed=seed, init="lecun")
        return cls(model.layers, model.state_dict())

    def state_dict(self) -> dict[str, Array]:
        return self.weights.unpacked(self.weights.params)

    def batch(self, lines: Sequence[Array]) -> tuple[Array, list[Places]]:
        """What the network sees of these lines, (N, 1, HEIGHT, W), and each line's places."""
        raise NotImplementedError

    def forward(self, images: Images, seed: int | None = None) -> Array:
        """(places, CLASSES)."""
        plan = self._plan_for(images)
        out = CPU.empty((len(images.pixels), CLASSES, plan.outputs // CLASSES))
        CPU.forward(plan, self.weights.params, images, seed, out)
        return out.transpose(0, 2, 1).reshape(-1, CLASSES)

    def backward(self, images: Images, seed: int, dout: Array) -> Array:
        dout = np.ascontiguousarray(
            dout.reshape(len(images.pixels), -1, CLASSES).transpose(0, 2, 1)
        )
        return CPU.backward(self._plan_for(images), self.weights.params, images, seed, dout, None)

    def _plan_for(self, images: Images) -> Plan:
        return self.plan(images.pixels.shape[1:])


class Sliding(Recogniser):
    """The space-displacement network: its convolutions run along the whole line at once, which
    equals running it on a window at every fourth column."""

    name, window, merges_repeats = "sliding", (1, HEIGHT, 44), True
    default_layers: ClassVar[list[nn.Layer]] = [
        *(nn.Conv2d(16, 5, padding=(2, 0)), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 3, padding=(1, 0)), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(48, 3, padding=(1, 0)), nn.ReLU(), nn.Conv2d(64, 3), nn.ReLU()),
        *(nn.Conv2d(128, (6, 3)), nn.ReLU(), nn.Dropout(0.05)),
        *(nn.Conv2d(128, (1, 3)), nn.ReLU(), nn.Conv2d(CLASSES, 1)),
    ]
    distortion = Distortion(shift=1, shear=0.12, elastic=0.35)
    STRIDE = 4

    def batch(self, lines: Sequence[Array]) -> tuple[Array, list[Places]]:
        counts = [-(-line.shape[1] // self.STRIDE) for line in lines]
        most = max(max(counts), 2)
        margin = (self.window[2] - self.STRIDE) // 2
        images = np.zeros((len(lines), 1, HEIGHT, most * self.STRIDE + 2 * margin), np.uint8)
        nodes = np.arange(most)[:, None] + (0, 1)
        places = []
        for i, (line, count) in enumerate(zip(lines, counts, strict=True)):
            images[i, 0, :, margin : margin + line.shape[1]] = line
            places.append(
                Places(nodes[:count], nodes[:count] * self.STRIDE, nodes[:count, 0] + i * most)
            )
        return images, places


class Segmenting(Recogniser):
    """Heuristic over-segmentation: the line is cut too often, and the network sees the ink between
    each two cuts that could hold a character, with the ink beside it dimmed."""

    name, window, merges_repeats = "segmenting", (1, HEIGHT, 32), False
    default_layers: ClassVar[list[nn.Layer]] = [
        *(
            nn.Conv2d(12, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Flatten(), nn.Dense(120), nn.ReLU(), nn.Dense(CLASSES)),
    ]
    _MOST_PIECES, _WIDEST_PIECE = 5, 9

    def batch(self, lines: Sequence[Array]) -> tuple[Array, list[Places]]:
        windows, places, count, side = [], [], 0, self.window[2]
        for line in map(_upright, lines):
            cuts = self._cuts(line)
            first, last = np.divmod(
                np.arange((len(cuts) - 1) * self._MOST_PIECES), self._MOST_PIECES
            )
            nodes = np.stack([first, first + last + 1], 1)
            nodes = nodes[nodes[:, 1] < len(cuts)]
            nodes = nodes[(np.diff(cuts[nodes])[:, 0] <= side) | (np.diff(nodes)[:, 0] == 1)]
            spans = cuts[nodes]
            starts = (spans.sum(1) - side) // 2
            columns = starts[:, None] + np.arange(side)
            outside = (columns < spans[:, :1]) | (columns >= spans[:, 1:])
            wide = cv2.copyMakeBorder(line, 0, 0, side, side, cv2.BORDER_CONSTANT)
            seen = sliding_window_view(wide, side, 1).transpose(1, 0, 2)[starts + side]
            windows.append(seen >> (2 * outside[:, None]).astype(np.uint8))
            places.append(Places(nodes, spans, np.arange(len(nodes)) + count))
            count += len(nodes)
        return np.ascontiguousarray(np.concatenate(windows)[:, None]), places

    def backward(self, images: Images, seed: int, dout: Array) -> Array:
        """Most windows lie on no likely path, and so have no gradient to speak of."""
        sizes = np.abs(dout).max(1)
        live = sizes >= 1e-3 * sizes.max()
        return super().backward(images._replace(pixels=images.pixels[live]), seed, dout[live])

    def _cuts(self, line: Array) -> Array:
        """At both edges of each gap, at the dips in the ink's profile, and within wide pieces."""
        profile = np.convolve(
            (line.astype(np.float32) ** 2).sum(0) / 255**2, [0.25, 0.5, 0.25], "same"
        )
        inked = profile > 0.35
        dips = (profile[1:-1] <= profile[:-2]) & (profile[1:-1] < profile[2:]) & inked[1:-1]
        cuts = [0]
        for cut in [
            *(np.flatnonzero((inked[1:-1] != inked[:-2]) | dips) + 1).tolist(),
            len(profile),
        ]:
            while cut - cuts[-1] > self._WIDEST_PIECE and inked[cuts[-1] + 2]:
                start = cuts[-1] + 4
                cuts.append(start + int(profile[start : min(start + 6, cut - 2)].argmin()))
            if cut - cuts[-1] >= 3:
                cuts.append(cut)
        return np.array([*(cuts[:-1] or [0]), len(profile)])


def _upright(line: Array) -> Array:
    """The line, sheared about its middle so that its columns are as uneven as can be."""
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, line.shape[::-1]
    sheared = [
        cv2.warpAffine(
            line, np.array([[1, -slant, slant * HEIGHT / 2], [0, 1, 0]]), size, flags=flags
        )
        for slant in (0, -0.2, 0.2, 0.4, 0.6)
    ]
    return max(sheared, key=lambda ink: float(np.square(ink.sum(0, np.float32)).sum()))


METHODS: dict[str, type[Recogniser]] = {kind.name: kind for kind in (Sliding, Segmenting)}
