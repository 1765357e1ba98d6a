"""Rebuilds a model in PyTorch, with small modules for the parts that PyTorch lacks."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import layers
from .._types import Array, Shape
from ..inputs import Input
from ..model import Sequential


class Prepare(nn.Module):
    """What a `pylenet.Input` does to floats."""

    def __init__(self, input: Input) -> None:
        super().__init__()
        self.crop, self.resize, self.pad = input.crop, input.resize, input.pad
        self.scale, self.offset = input.scale, input.offset

    def forward(self, x: Tensor) -> Tensor:
        if self.crop:
            x = x[..., self.crop : -self.crop, self.crop : -self.crop]
        if self.resize:
            x = functional.interpolate(x, self.resize, mode="bilinear")
        if self.pad:
            x = functional.pad(x, [self.pad] * 4)
        return x * self.scale + self.offset


class PaperConv2d(nn.Module):
    """A convolution with a connection table, unit biases or a padding value."""

    present: Tensor

    def __init__(self, layer: layers.Conv2d, shape: Shape, present: Array | None) -> None:
        super().__init__()
        shapes, (rows, cols) = layer.parameter_shapes(shape), layer.padding
        self.weight = nn.Parameter(torch.empty(shapes["weight"]))
        self.bias = nn.Parameter(torch.empty(shapes["bias"]))
        self.pad = nn.ConstantPad2d((cols, cols, rows, rows), layer.padding_value)
        self.stride, self.unit_biases = layer.stride, layer.unit_biases
        mask = torch.tensor(True if present is None else present)
        self.register_buffer("present", mask, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        out = functional.conv2d(self.pad(x), self.weight * self.present, stride=self.stride)
        return out + (self.bias if self.unit_biases else self.bias[:, None, None])


class Subsample(nn.Module):
    def __init__(self, maps: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(maps)), nn.Parameter(torch.empty(maps))

    def forward(self, x: Tensor) -> Tensor:
        sums = 4 * functional.avg_pool2d(x, 2)
        return sums * self.weight[:, None, None] + self.bias[:, None, None]


class ScaledTanh(nn.Module):
    def __init__(self, amplitude: float, slope: float) -> None:
        super().__init__()
        self.amplitude, self.slope = amplitude, slope

    def forward(self, x: Tensor) -> Tensor:
        return self.amplitude * torch.tanh(self.slope * x)


class RBF(nn.Module):
    centres: Tensor

    def __init__(self, centres: Any) -> None:
        super().__init__()
        self.register_buffer("centres", torch.tensor(centres), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return -(x[:, None] - self.centres).square().sum(2)


def translate(model: Sequential) -> nn.Sequential:
    """Layer i is the child named "i" whatever comes before it, so the keys are the model's."""
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    input = model.input
    if input.scale != 1 or input.offset or input._warp(model.input_shape):
        modules["input"] = Prepare(input)
    with torch.random.fork_rng(devices=[]):  # new layers draw weights from the user's generator
        for i, layer in enumerate(model.layers):
            modules[str(i)] = _module(layer, model.shapes[i], model._plan.wiring.get(f"{i}.weight"))
    if len(model.shapes[-1]) > 1:
        modules["flatten"] = nn.Flatten()
    if model.output != "logits":
        modules["output"] = nn.Softmax(1) if model.output == "softmax" else nn.LogSoftmax(1)
    network = nn.Sequential(modules)
    network.load_state_dict({key: torch.from_numpy(w) for key, w in model.state_dict().items()})
    return network.eval()


def _module(layer: layers.Layer, shape: Shape, present: Array | None) -> nn.Module:
    match layer:
        case layers.Conv2d(connections=None, unit_biases=False, padding_value=0):
            geometry = layer.kernel_size, layer.stride, layer.padding
            return nn.Conv2d(shape[0], layer.out_channels, *geometry)
        case layers.Conv2d():
            return PaperConv2d(layer, shape, present)
        case layers.Dense():
            return nn.Linear(shape[0], layer.out_features)
        case layers.AvgPool2d():
            return nn.AvgPool2d(layer.size)
        case layers.MaxPool2d():
            return nn.MaxPool2d(layer.size)
        case layers.Subsample():
            return Subsample(shape[0])
        case layers.RBF():
            return RBF(layer.centres)
        case layers.ScaledTanh():
            return ScaledTanh(layer.amplitude, layer.slope)
        case layers.LeakyReLU():
            return nn.LeakyReLU(layer.slope)
        case layers.Dropout():
            return nn.Dropout(layer.p)
    module: nn.Module = getattr(nn, type(layer).__name__)()  # Flatten, ReLU, Sigmoid and Tanh
    return module
