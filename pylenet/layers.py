"""The layers of a `Sequential`. Each is a frozen description; the model owns the weights.

Shapes leave out the batch: (maps, height, width) for images and (features,) once flattened.
"""

import math
from dataclasses import dataclass

from ._settings import Setting, pair, real, whole
from ._types import Pair, Shape

__all__ = [
    "AvgPool2d",
    "Conv2d",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "LeakyReLU",
    "MaxPool2d",
    "ReLU",
    "Sigmoid",
    "Tanh",
]


class Layer(Setting):
    """Base of all layers."""

    def output_shape(self, shape: Shape) -> Shape:
        """Raises ValueError if the layer does not fit an input of this shape."""
        return shape

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        """PyTorch's names and shapes."""
        return {}


def _maps(shape: Shape) -> Shape:
    if len(shape) != 3:
        raise ValueError("it needs maps of shape (channels, height, width)")
    return shape


@dataclass(frozen=True, init=False)
class Conv2d(Layer):
    """Cross-correlation with a bias for each map. Sizes are one number or (height, width)."""

    out_channels: int
    kernel_size: Pair
    stride: Pair
    padding: Pair

    def __init__(
        self,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
    ) -> None:
        self._set(
            out_channels=whole("out_channels", out_channels, 1),
            kernel_size=pair("kernel_size", kernel_size, 1),
            stride=pair("stride", stride, 1),
            padding=pair("padding", padding, 0),
        )

    def output_shape(self, shape: Shape) -> Shape:
        sizes = zip(_maps(shape)[1:], self.kernel_size, self.stride, self.padding, strict=True)
        rows, cols = ((n + 2 * pad - k) // stride + 1 for n, k, stride, pad in sizes)
        if min(rows, cols) < 1:
            raise ValueError("its kernel is larger than the padded input")
        return self.out_channels, rows, cols

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        maps = self.out_channels
        return {"weight": (maps, shape[0], *self.kernel_size), "bias": (maps,)}


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer."""

    out_features: int

    def __post_init__(self) -> None:
        self._set(out_features=whole("out_features", self.out_features, 1))

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise ValueError("it needs a flat input; put Flatten() before it")
        return (self.out_features,)

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"weight": (self.out_features, shape[0]), "bias": (self.out_features,)}


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = 2

    def __post_init__(self) -> None:
        if pair("size", self.size, 1) != (2, 2):
            raise ValueError(f"pooling windows are 2x2, so size must be 2, not {self.size!r}")
        self._set(size=2)

    def output_shape(self, shape: Shape) -> Shape:
        maps, rows, cols = _maps(shape)
        if min(rows, cols) < self.size:
            raise ValueError("its window is larger than the input")
        return maps, rows // self.size, cols // self.size


@dataclass(frozen=True)
class AvgPool2d(_Pool):
    """The mean of each 2x2 block. An odd last row or column is dropped."""


@dataclass(frozen=True)
class MaxPool2d(_Pool):
    """The largest of each 2x2 block. An odd last row or column is dropped."""


@dataclass(frozen=True)
class Flatten(Layer):
    """Lays the maps end to end, in (map, row, column) order."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


@dataclass(frozen=True)
class Tanh(Layer):
    """tanh(x)."""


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
