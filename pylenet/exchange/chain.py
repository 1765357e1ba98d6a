"""Builds a `Sequential` from another framework's operations, one after another.

The other framework's tensor has shape `dims`, without the batch. It holds the values of pylenet's
tensor, of shape `shape`, with the axes laid out in `order`. So reshaping and transposing add no
layer: they only decide how later weights are permuted. Padding, and scaling that no earlier layer
can absorb, wait for the next layer with weights.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import layers as nn
from .._plan import MAX_LAYERS, checked_shape
from .._types import Array, Pair, Shape
from ..inputs import Input
from ..model import Sequential

_CHANNELS_LAST = (1, 2, 0)
_POOLS = nn.AvgPool2d, nn.MaxPool2d


def _long(axes: Iterable[int], shape: Shape) -> list[int]:
    """Axes of size 1 make no difference to a layout."""
    return [axis for axis in axes if shape[axis] > 1]


class Chain:
    """Each method raises ValueError unless pylenet's layers can compute exactly the same."""

    def __init__(self, dims: Shape, scale: float, spend: Callable[[int], None]) -> None:
        self.dims = self._given = checked_shape(dims)
        self.output = "logits"
        self.source = ""  # the current operation, for messages
        self._spend, self._input = spend, Input(scale, range=None)
        self._layers: list[nn.Layer] = []
        self._weights: dict[str, Array] = {}
        self._masks: dict[str, Array] = {}
        self._affine: tuple[Array, Array, str] | None = None  # scale, shift and their source
        self._padding: tuple[Array, float, str] | None = None  # (before, after) x (rows, columns)
        if len(dims) == 3 and dims[2] in (1, 3) and dims[0] > 3:
            self._start((dims[2], *dims[:2]), _CHANNELS_LAST)
        else:
            self._start((1, *dims) if len(dims) == 2 else dims)

    def _start(self, shape: Shape, order: Sequence[int] | None = None) -> None:
        self._input_shape = self.shape = shape
        self._input_order = self.order = tuple(order or range(len(shape)))

    def _in_order(self, order: Iterable[int]) -> bool:
        return _long(self.order, self.shape) == _long(order, self.shape)

    def _axes(self) -> dict[int, int]:
        """pylenet's axis for each long axis of `dims`."""
        theirs, ours = _long(range(len(self.dims)), self.dims), _long(self.order, self.shape)
        if [self.dims[i] for i in theirs] != [self.shape[i] for i in ours]:
            raise ValueError(f"maps of shape {self.shape} were reshaped to {self.dims}")
        return dict(zip(theirs, ours, strict=True))

    def _ours(self, array: Array) -> Array:
        """An array that broadcasts to `dims`, as one that broadcasts to `shape`."""
        batched = (1, *self.dims)
        if np.broadcast_shapes(array.shape, batched) != batched:
            raise ValueError(f"a constant of shape {array.shape} would enlarge {batched}")
        shape = [1] * len(self.shape)
        if array.size == math.prod(self.shape):
            shape = list(self.shape)
        elif array.size > 1:
            for theirs, ours in self._axes().items():
                shape[ours] = (batched[:1] * len(batched) + array.shape)[theirs - len(self.dims)]
        return array.reshape([shape[i] for i in self.order]).transpose(np.argsort(self.order))

    def maps(self) -> Shape:
        """Makes sure that `dims` is (maps, rows, columns), as convolution and pooling need."""
        dims, given = self.dims, self._given
        untouched = not (self._weights or self._affine or self._padding)
        if len(dims) == 3 and untouched and self.shape == self._input_shape:
            # The first such layer tells how the input is laid out.
            last = (*dims[1:], dims[0])
            forms = [dims, (math.prod(dims),), *[dims[1:], last] * (dims[0] == 1)]
            if given in forms and self._in_order(self._input_order):
                self._start(dims)
            elif given == last != dims and self._in_order(np.roll(self._input_order, 1)):
                self._start(dims)
                self._input_order = _CHANNELS_LAST
        if len(dims) != 3 or dims != self.shape or not self._in_order(range(3)):
            raise ValueError(f"its input, of shape {dims}, is not the image's maps, channels first")
        return dims

    def reshape(self, dims: Shape) -> None:
        self.dims = dims

    def transpose(self, axes: Sequence[int]) -> None:
        if (moved := _long(axes, self.dims)) != sorted(moved):
            ours = self._axes()
            long = iter(ours[axis] for axis in moved)
            if self.dims == tuple(self.shape[i] for i in self.order):
                self.order = tuple(self.order[axis] for axis in axes)
            else:
                self.order = tuple(next(long) if self.shape[i] > 1 else i for i in self.order)
        self.dims = tuple(self.dims[axis] for axis in axes)

    def pad(self, pads: Array, fill: float) -> None:
        """`pads` is (before, after) x `dims`."""
        self._refuse(self._padding)
        channels_last = self.order == _CHANNELS_LAST and self.dims == (
            *self.shape[1:],
            self.shape[0],
        )
        if not channels_last:
            self.maps()
        ours = np.roll(pads, 1, axis=1) if channels_last else pads
        if ours[:, 0].any() or ours.min() < 0:
            raise ValueError("only adding rows and columns is supported")
        self.dims = checked_shape(tuple(pads.sum(0) + self.dims))
        self.shape = checked_shape(tuple(ours.sum(0) + self.shape))
        self._padding = ours[:, 1:], fill, self.source

    def affine(self, scale: Array, shift: Array) -> None:
        """x * scale + shift: folded into the input or the layer before, or else the one after."""
        scale, shift = self._ours(scale), self._ours(shift)
        scalar = scale.size == shift.size == 1
        if self._padding and scalar:
            pads, fill, source = self._padding
            self._padding = pads, fill * scale.item() + shift.item(), source
        else:
            self._refuse(self._padding)
        if self._affine:
            before, added, source = self._affine
            self._spend(np.broadcast(before, added, scale, shift).size)
            self._affine = before * scale, added * scale + shift, source
        elif scalar and not self._layers:
            a, b, input = scale.item(), shift.item(), self._input
            self._input = Input(input.scale * a, input.offset * a + b, range=None)
        elif not self._fold_back(scale, shift):
            self._affine = scale, shift, self.source

    def _fold_back(self, scale: Array, shift: Array) -> bool:
        by_unit = shift.size > len(shift)
        for i, layer in reversed(list(enumerate(self._layers))):
            if isinstance(layer, nn.Conv2d | nn.Dense) and scale.size == len(scale):
                weight, bias = self._weights[f"{i}.weight"], self._weights[f"{i}.bias"]
                self._spend(weight.size + (math.prod(self.shape) if by_unit else bias.size))
                if isinstance(layer, nn.Conv2d) and by_unit and not layer.unit_biases:
                    self._layers[i] = dataclasses.replace(layer, unit_biases=True)
                    bias = np.broadcast_to(bias[:, None, None], self.shape)
                self._weights[f"{i}.weight"] = (weight.T * scale.ravel()).T
                self._weights[f"{i}.bias"] = (
                    bias * scale + shift if bias.ndim > 1 else bias * scale.ravel() + shift.ravel()
                )
                return True
            if not _commutes(layer, scale, shift):
                break
        return False

    def _refuse(self, waiting: tuple[Any, Any, str] | None) -> None:
        if waiting:
            raise ValueError(f"{waiting[2]} before it cannot be folded into any layer")

    def _append(self, layer: nn.Layer, *weights: Array) -> None:
        if len(self._layers) == MAX_LAYERS:
            raise ValueError(f"the network passes the limit of {MAX_LAYERS} layers")
        for name, array in zip(("weight", "bias"), weights, strict=False):
            self._weights[f"{len(self._layers)}.{name}"] = array
        self.shape = checked_shape(layer.output_shape(self.shape))
        self._layers.append(layer)
        if weights or isinstance(layer, _POOLS):
            self.dims, self.order = self.shape, tuple(range(len(self.shape)))

    def add(self, layer: nn.Layer) -> None:
        """Adds a layer that has no weights."""
        self._refuse(self._padding)
        if self._affine and not _commutes(layer, *self._affine[:2]):
            self._refuse(self._affine)
        self._append(layer)

    def dense(self, weight: Array) -> None:
        """`weight` is (outputs, inputs). The bias starts as zero."""
        self._refuse(self._padding)
        if weight.ndim != 2 or self.dims != weight.shape[1:]:
            raise ValueError(f"weights of shape {weight.shape} do not fit an input of {self.dims}")
        self._spend(weight.size)
        rows = len(weight)
        weight = weight.reshape(rows, *(self.shape[i] for i in self.order))
        weight, bias = weight.transpose(0, *np.argsort(self.order) + 1), np.zeros(rows)
        if self._affine:
            scale, shift, _ = self._affine
            weight, bias = weight * scale, (weight * shift).reshape(rows, -1).sum(1)
            self._affine = None
        if len(self.shape) > 1:
            self._append(nn.Flatten())
        self._append(nn.Dense(rows), weight.reshape(rows, -1), bias)

    def conv(self, weight: Array, stride: Pair, pads: Array) -> None:
        """`pads` is (before, after) x (rows, columns). The bias starts as zero."""
        fill = 0.0
        if self._padding:
            earlier, fill, _ = self._padding
            if fill and pads.any():
                self._refuse(self._padding)
            self.shape = (self.shape[0], *(self.shape[1:] - earlier.sum(0)).tolist())
            pads, self._padding = pads + earlier, None
        if weight.shape[1] != self.shape[0]:
            raise ValueError(f"weights of shape {weight.shape} do not fit maps of {self.shape}")

        # Uneven padding becomes even padding, under a kernel with a pruned margin.
        padding = pads.max(0)
        margins = (padding - pads).T
        layer = nn.Conv2d(
            len(weight), tuple(margins.sum(1) + weight.shape[2:]), stride, tuple(padding), fill
        )
        self._spend(math.prod(layer.parameter_shapes(self.shape)["weight"]))
        if margins.any():
            widths = [(0, 0), (0, 0), *margins.tolist()]
            self._masks[f"{len(self._layers)}.weight"] = np.pad(np.ones(weight.shape, bool), widths)
            weight = np.pad(weight, widths)

        bias = np.zeros(len(weight))
        if self._affine:
            scale, shift, _ = self._affine
            if scale.size > len(scale) or shift.size > len(shift):
                self._refuse(self._affine)
            bias = (weight * shift).sum((1, 2, 3))
            if padding.any():
                bias = self._border_biases(layer, weight, shift)
                layer = dataclasses.replace(layer, padding_value=0.0, unit_biases=True)
            weight, self._affine = weight * scale, None
        self._append(layer, weight, bias)

    def _border_biases(self, layer: nn.Conv2d, weight: Array, shift: Array) -> Array:
        """The layer's output for maps that hold only `shift`, which varies near the border."""
        maps, *out = checked_shape(layer.output_shape(self.shape))
        self._spend(maps * math.prod(map(max, out, layer.kernel_size)))
        inside = []
        for axis, count in enumerate(out):
            self._spend(count * layer.kernel_size[axis])
            corners = np.arange(count) * layer.stride[axis] - layer.padding[axis]
            taps = corners[:, None] + np.arange(layer.kernel_size[axis])
            inside.append((taps >= 0) & (taps < self.shape[axis + 1]))
        fill = layer.padding_value
        biases = inside[0] @ (weight * (shift - fill)).sum(1) @ inside[1].T
        return np.asarray(biases + fill * weight.sum((1, 2, 3))[:, None, None])

    def finish(self, classes: Any) -> Sequential:
        self._refuse(self._padding or self._affine)
        if math.prod(self.dims) not in self.dims or not self._in_order(sorted(self.order)):
            raise ValueError(f"its output, of shape {self.dims}, is not one value for each class")
        if len(self.shape) > 1:
            self._append(nn.Flatten())
        options: dict[str, Any] = {"input": self._input, "classes": classes, "output": self.output}
        model = Sequential(self._layers, self._input_shape, seed=0, **options)
        model.load_state_dict(self._weights)
        if self._masks:
            model.prune(self._masks)
        return model


def _commutes(layer: nn.Layer, scale: Array, shift: Array) -> bool:
    """Whether x * scale + shift may as well be on the other side of the layer, in prediction."""
    if isinstance(layer, _POOLS) and scale.size == len(scale) and shift.size == len(shift):
        return isinstance(layer, nn.AvgPool2d) or bool((scale >= 0).all())
    return isinstance(layer, nn.Dropout)
