"""The layers of a `Sequential`. Each is a frozen description; the model owns the weights.

Shapes leave out the batch: (maps, height, width) for images and (features,) once flattened.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ._settings import Setting, pair, real, whole
from ._types import Pair, Shape

__all__ = [
    "RBF",
    "AvgPool2d",
    "Conv2d",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "LeakyReLU",
    "MaxPool2d",
    "ReLU",
    "ScaledTanh",
    "Sigmoid",
    "Subsample",
    "Tanh",
]


Table = tuple[tuple[int, ...], ...]


class Layer(Setting):
    """Base of all layers."""

    def output_shape(self, shape: Shape) -> Shape:
        """Raises ValueError if the layer does not fit an input of this shape."""
        return shape

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        """PyTorch's names and shapes."""
        return {}

    def counts(self, shape: Shape) -> tuple[int, int]:
        """Parameters and connections. As in the papers, a bias is one connection into each unit."""
        return 0, 0


def _maps(shape: Shape) -> Shape:
    if len(shape) != 3:
        raise ValueError("it needs maps of shape (channels, height, width)")
    return shape


def _features(shape: Shape) -> int:
    if len(shape) != 1:
        raise ValueError("it needs a flat input; put Flatten() before it")
    return shape[0]


def _table(connections: Any, maps: int) -> Table:
    try:
        table = tuple(tuple(whole("an input map", i, 0) for i in row) for row in connections)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a connection table lists the input maps of each output map: {error}"
        ) from None
    if len(table) != maps:
        raise ValueError(f"the connection table has {len(table)} rows for {maps} output maps")
    for i, row in enumerate(table):
        if not row or len(set(row)) < len(row):
            raise ValueError(
                f"row {i} of the connection table must name input maps, once each, not {row}"
            )
    return table


@dataclass(frozen=True, init=False)
class Conv2d(Layer):
    """Cross-correlation with a bias for each map. Sizes are one number or (height, width).

    `connections` lists, for each output map, the input maps that it reads; the other kernels are
    absent, and show as zeros in the weights. `unit_biases` gives each output a bias of its own.
    """

    out_channels: int
    kernel_size: Pair
    stride: Pair
    padding: Pair
    padding_value: float
    connections: Table | None
    unit_biases: bool

    def __init__(
        self,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        padding_value: float = 0.0,
        connections: Iterable[Iterable[int]] | None = None,
        unit_biases: bool = False,
    ) -> None:
        self._set(
            out_channels=whole("out_channels", out_channels, 1),
            kernel_size=pair("kernel_size", kernel_size, 1),
            stride=pair("stride", stride, 1),
            padding=pair("padding", padding, 0),
            padding_value=real("padding_value", padding_value),
            connections=None if connections is None else _table(connections, out_channels),
            unit_biases=bool(unit_biases),
        )

    def output_shape(self, shape: Shape) -> Shape:
        sizes = zip(_maps(shape)[1:], self.kernel_size, self.stride, self.padding, strict=True)
        rows, cols = ((n + 2 * pad - k) // stride + 1 for n, k, stride, pad in sizes)
        if min(rows, cols) < 1:
            raise ValueError("its kernel is larger than the padded input")
        if self.connections and (last := max(map(max, self.connections))) >= shape[0]:
            raise ValueError(f"its connection table names input map {last}, counting from 0")
        return self.out_channels, rows, cols

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        maps = self.out_channels
        biases = self.output_shape(shape) if self.unit_biases else (maps,)
        return {"weight": (maps, shape[0], *self.kernel_size), "bias": biases}

    def counts(self, shape: Shape) -> tuple[int, int]:
        maps, rows, cols = self.output_shape(shape)
        kernels = sum(map(len, self.connections)) if self.connections else maps * shape[0]
        weights = kernels * math.prod(self.kernel_size)
        return weights + math.prod(self.parameter_shapes(shape)["bias"]), (
            weights + maps
        ) * rows * cols


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer."""

    out_features: int

    def __post_init__(self) -> None:
        self._set(out_features=whole("out_features", self.out_features, 1))

    def output_shape(self, shape: Shape) -> Shape:
        _features(shape)
        return (self.out_features,)

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"weight": (self.out_features, shape[0]), "bias": (self.out_features,)}

    def counts(self, shape: Shape) -> tuple[int, int]:
        return ((shape[0] + 1) * self.out_features,) * 2


@dataclass(frozen=True)
class RBF(Layer):
    """The Euclidean radial basis output. `centres` has a fixed row for each class.

    It gives minus the squared distance to each, so that the largest output wins, as everywhere.
    It must be the last layer.
    """

    centres: Any = field(repr=False)

    def __post_init__(self) -> None:
        try:
            rows = tuple(tuple(real("a centre", value) for value in row) for row in self.centres)
        except TypeError:
            rows = ()
        if len({len(row) for row in rows}) != 1:
            raise ValueError("centres must be a matrix, with a row for each class")
        self._set(centres=rows)

    def output_shape(self, shape: Shape) -> Shape:
        if _features(shape) != len(self.centres[0]):
            raise ValueError(f"its centres have {len(self.centres[0])} values each")
        return (len(self.centres),)

    def counts(self, shape: Shape) -> tuple[int, int]:
        return 0, len(self.centres) * shape[0]


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = 2

    def __post_init__(self) -> None:
        size, width = pair("size", self.size, 1)
        if size != width:
            raise ValueError(f"pooling windows are square, not {self.size!r}")
        self._set(size=size)

    def output_shape(self, shape: Shape) -> Shape:
        maps, rows, cols = _maps(shape)
        if min(rows, cols) < self.size:
            raise ValueError("its window is larger than the input")
        return maps, rows // self.size, cols // self.size


@dataclass(frozen=True)
class AvgPool2d(_Pool):
    """The mean of each size x size block. Rows and columns left over are dropped."""


@dataclass(frozen=True)
class MaxPool2d(_Pool):
    """The largest of each size x size block. Rows and columns left over are dropped."""


@dataclass(frozen=True)
class Subsample(Layer):
    """Trainable subsampling: each 2x2 block's sum, times its map's coefficient, plus a bias."""

    def output_shape(self, shape: Shape) -> Shape:
        return AvgPool2d().output_shape(shape)

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"weight": shape[:1], "bias": shape[:1]}

    def counts(self, shape: Shape) -> tuple[int, int]:
        return 2 * shape[0], 5 * math.prod(self.output_shape(shape))


@dataclass(frozen=True)
class Flatten(Layer):
    """Lays the maps end to end, in (map, row, column) order."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


@dataclass(frozen=True)
class Tanh(Layer):
    """tanh(x)."""


@dataclass(frozen=True)
class ScaledTanh(Layer):
    """amplitude * tanh(slope * x). The defaults are the papers', and take 1 to 1."""

    amplitude: float = 1.7159
    slope: float = 2 / 3

    def __post_init__(self) -> None:
        self._set(
            amplitude=real("amplitude", self.amplitude, 0), slope=real("slope", self.slope, 0)
        )


@dataclass(frozen=True)
class Sigmoid(Layer):
    """1 / (1 + exp(-x))."""


@dataclass(frozen=True)
class ReLU(Layer):
    """max(x, 0)."""


@dataclass(frozen=True)
class LeakyReLU(Layer):
    """x above zero and slope * x below."""

    slope: float = 0.01

    def __post_init__(self) -> None:
        self._set(slope=real("slope", self.slope, 0))


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each value with probability p and scales the rest by 1 / (1 - p)."""

    p: float = 0.5

    def __post_init__(self) -> None:
        self._set(p=real("p", self.p, 0, 1 - 2**-24))
