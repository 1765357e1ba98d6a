"""Turns layers into the fused stages of csrc/common/plan.h, and lays out the parameters."""

import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import layers as nn
from ._native import core
from ._settings import instance, whole
from ._types import Array, Pair, Shape

ROW_ALIGN = 16
MAX_LAYERS = 1000
MAX_VALUES = 2**25  # in one layer's input or output, for one image
MAX_PARAMETERS = 2**28

Op = enum.IntEnum(
    "Op",
    ["NONE", "CONV", "DENSE", "DROPOUT", "SUBSAMPLE", "AVERAGE_POOL", "MAX_POOL", "RBF"],
    start=0,
)
Activation = enum.IntEnum(
    "Activation", ["NONE", "RELU", "LEAKY_RELU", "TANH", "SIGMOID", "SCALED_TANH"], start=0
)
Pool = enum.IntEnum("Pool", ["NONE", "AVERAGE", "MAX"], start=0)

_ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: Activation.RELU,
    nn.LeakyReLU: Activation.LEAKY_RELU,
    nn.Tanh: Activation.TANH,
    nn.Sigmoid: Activation.SIGMOID,
    nn.ScaledTanh: Activation.SCALED_TANH,
}
_POOLS: dict[type, Pool] = {nn.AvgPool2d: Pool.AVERAGE, nn.MaxPool2d: Pool.MAX}


def padded(floats: int) -> int:
    return -(-floats // ROW_ALIGN) * ROW_ALIGN


def _flat(shape: Shape) -> Shape:
    return 1, 1, math.prod(shape)


@dataclass
class Stage:
    """input -> op -> mid -> activation -> pool -> output."""

    op: Op
    layer: int
    input: Shape
    mid: Shape
    output: Shape
    weights: int
    biases: int
    end: int
    pitch: int = 0
    activation: Activation = Activation.NONE
    pool: Pool = Pool.NONE
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    slope: float = 0.0
    amplitude: float = 0.0
    fill: float = 0.0
    unit_biases: bool = False
    drop: float = 0.0

    @property
    def learns(self) -> bool:
        return self.end > self.biases

    @property
    def products(self) -> int:
        """The multiplications by weights that one image needs going forward."""
        fan_in = {
            Op.CONV: self.input[0] * math.prod(self.kernel),
            Op.DENSE: self.input[2],
            Op.RBF: self.input[2],
            Op.SUBSAMPLE: 1,
        }
        return fan_in.get(self.op, 0) * math.prod(self.mid)

    def views(self, flat: Array, shapes: dict[str, Shape]) -> dict[str, Array]:
        """This stage's part of a flat array, seen in PyTorch's shapes."""
        rows = flat[self.weights : self.biases].reshape(-1, self.pitch)
        if self.op == Op.CONV:
            maps, channels, height, width = shapes["weight"]
            taps = rows[:, : width * channels * maps].reshape(height, width, channels, maps)
            weight = taps.transpose(3, 2, 0, 1)
        else:
            weight = rows[:, : math.prod(shapes["weight"]) // len(rows)].reshape(shapes["weight"])
        bias = flat[self.biases : self.biases + math.prod(shapes["bias"])].reshape(shapes["bias"])
        return {"weight": weight, "bias": bias}


class Plan:
    """A checked network: its shapes, its stages, and where its parameters lie in one flat array."""

    def __init__(self, layers: Sequence[nn.Layer], input_shape: Shape) -> None:
        if not 1 <= len(layers) <= MAX_LAYERS:
            raise ValueError(f"a network has 1 to {MAX_LAYERS} layers, not {len(layers)}")
        self.layers = tuple(layers)
        self.shapes = [checked_shape(input_shape)]
        self.stages: list[Stage] = []
        self.size = 0  # of the flat array, padding included
        for index, layer in enumerate(layers):
            instance(f"layer {index}", layer, nn.Layer, "layers.ReLU()")
            shape = self.shapes[-1]
            try:
                self.shapes.append(checked_shape(layer.output_shape(shape)))
                self._lower(index, layer, shape, self.shapes[-1])
            except ValueError as error:
                raise ValueError(
                    f"layer {index}, {layer}, does not fit its input of shape {shape}: {error}"
                ) from None
        if not self.stages:
            self._add(Op.NONE, 0, _flat(input_shape), _flat(input_shape))
        last = self.layers[-1]
        self.centres = np.array(last.centres) if isinstance(last, nn.RBF) else None
        self.native = core.Stages(self.stages)
        self.outputs = math.prod(self.shapes[-1])
        self._parameters = [
            (stage, self.layers[stage.layer].parameter_shapes(self.shapes[stage.layer]))
            for stage in self.stages
            if stage.learns
        ]
        self.parameter_shapes = {
            f"{stage.layer}.{name}": shape
            for stage, shapes in self._parameters
            for name, shape in shapes.items()
        }
        self.cost = sum(math.prod(s.mid) + s.products for s in self.stages)  # of one image

    def views(self, flat: Array) -> dict[str, Array]:
        """Writable views of an array laid out like the parameters, by `state_dict` key."""
        return {
            f"{stage.layer}.{name}": view
            for stage, shapes in self._parameters
            for name, view in stage.views(flat, shapes).items()
        }

    def arrays(self, flat: Array) -> list[Array]:
        """Those views in order, and then one of an RBF layer's centres."""
        arrays = [*self.views(flat).values()]
        if self.centres is not None:
            rows = flat[self.stages[-1].weights :].reshape(len(self.centres), -1)
            arrays.append(rows[:, : self.centres.shape[1]])
        return arrays

    @functools.cached_property
    def wiring(self) -> dict[str, Array]:
        """For the weights that have a connection table: which kernels are present, (O, C, 1, 1)."""
        wiring = {}
        for i, layer in enumerate(self.layers):
            if isinstance(layer, nn.Conv2d) and layer.connections:
                present = np.zeros((layer.out_channels, self.shapes[i][0], 1, 1), bool)
                for row, inputs in zip(present, layer.connections, strict=True):
                    row[list(inputs)] = True
                wiring[f"{i}.weight"] = present
        return wiring

    def counts(self) -> list[tuple[int, int]]:
        """Each layer's parameters and connections."""
        return [layer.counts(shape) for layer, shape in zip(self.layers, self.shapes, strict=False)]

    def constants(self) -> Array:
        """A flat array that holds an RBF layer's centres, and zeros."""
        flat = np.zeros(self.size, np.float32)
        if self.centres is not None:
            self.arrays(flat)[-1][...] = self.centres
        return flat

    def _add(self, op: Op, layer: int, before: Shape, after: Shape) -> Stage:
        self.stages.append(Stage(op, layer, before, after, after, self.size, self.size, self.size))
        return self.stages[-1]

    def _allot(self, stage: Stage, rows: int, cols: int, biases: int) -> None:
        stage.pitch = padded(cols)
        if stage.op == Op.DENSE and stage.pitch % 256 == 0:
            stage.pitch += ROW_ALIGN  # or the rows would all fall in a few cache sets
        stage.biases = stage.weights + rows * stage.pitch
        self.size = stage.end = stage.biases + padded(biases)
        if self.size > MAX_PARAMETERS:
            raise ValueError(f"the network would pass the limit of {MAX_PARAMETERS:,} parameters")

    def _lower(self, index: int, layer: nn.Layer, before: Shape, after: Shape) -> None:
        """Gives the layer a stage of its own, or fuses it into the last one."""
        last = self.stages[-1] if self.stages and self.stages[-1].op != Op.DROPOUT else None
        if isinstance(layer, nn.Dense) or _covers_input(layer, before):
            stage = self._add(Op.DENSE, index, _flat(before), _flat(after))
            self._allot(stage, after[0], math.prod(before), after[0])
        elif isinstance(layer, nn.Conv2d):
            rows, cols = (n + 2 * pad for n, pad in zip(before[1:], layer.padding, strict=True))
            checked_shape((before[0], rows, cols))
            stage = self._add(Op.CONV, index, before, after)
            stage.kernel, stage.stride, stage.padding = (
                layer.kernel_size,
                layer.stride,
                layer.padding,
            )
            stage.fill, stage.unit_biases = layer.padding_value, layer.unit_biases
            self._allot(
                stage,
                stage.kernel[0],
                stage.kernel[1] * before[0] * after[0],
                math.prod(layer.parameter_shapes(before)["bias"]),
            )
        elif isinstance(layer, nn.Subsample):
            stage = self._add(Op.SUBSAMPLE, index, before, after)
            stage.kernel = 2, 2
            self._allot(stage, 1, after[0], after[0])
        elif isinstance(layer, nn.RBF):
            if index + 1 < len(self.layers):
                raise ValueError("it must be the last layer")
            self._allot(
                self._add(Op.RBF, index, _flat(before), _flat(after)), after[0], before[0], 0
            )
        elif isinstance(layer, nn.AvgPool2d | nn.MaxPool2d) and layer.size != 2:
            op = Op.MAX_POOL if isinstance(layer, nn.MaxPool2d) else Op.AVERAGE_POOL
            self._add(op, index, before, after).kernel = layer.size, layer.size
        elif isinstance(layer, nn.Dropout):
            if layer.p:
                self._add(Op.DROPOUT, index, _flat(before), _flat(after)).drop = layer.p
        elif type(layer) in _ACTIVATIONS:
            # An activation after max pooling may as well come before it.
            if not last or last.activation or last.pool == Pool.AVERAGE:
                last = self._add(Op.NONE, index, _flat(before), _flat(after))
            last.activation = _ACTIVATIONS[type(layer)]
            last.slope, last.amplitude = (getattr(layer, n, 0.0) for n in ("slope", "amplitude"))
        elif type(layer) in _POOLS:
            if not last or last.pool:
                last = self._add(Op.NONE, index, before, before)
            if last.op == Op.NONE:
                last.input = last.mid = before
            last.pool, last.output = _POOLS[type(layer)], after
        elif type(layer) is not nn.Flatten:
            raise ValueError("there are no kernels for it")


def _covers_input(layer: nn.Layer, shape: Shape) -> bool:
    """Whether the layer is a convolution with one position, which is a dense layer."""
    return isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.padding) == (
        shape[1:],
        (0, 0),
    )


def checked_shape(shape: Shape) -> Shape:
    shape = tuple(whole(f"each size in {shape}", n, 1) for n in shape)
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"shape {shape} passes the limit of {MAX_VALUES:,} values an image")
    return shape


def input_shape_of(shape: object) -> Shape:
    if not isinstance(shape, tuple | list) or not 1 <= len(shape) <= 3:
        raise ValueError(f"input_shape must be (channels, height, width), not {shape!r}")
    return checked_shape((1, *shape) if len(shape) == 2 else tuple(shape))
