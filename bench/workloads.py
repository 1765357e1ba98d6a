"""What is timed: kernel calls, networks and their data, each with its operation count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pylenet import Sequential, layers, models, optim

BATCH = 64


@dataclass(frozen=True)
class Kernel:
    """A call of `function`, a name that `pylenet.ops` and `pylenet.reference` share."""

    label: str
    function: str
    flops: int
    arrays: tuple[np.ndarray, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Training:
    """Steps from the model's weights through the batches in order, round and round."""

    model: Sequential
    optimizer: optim.SGD
    pixels: np.ndarray  # uint8 (batches, batch size, channels, height, width)
    labels: np.ndarray  # (batches, batch size)


def lenet5(activation: str) -> Sequential:
    """LeNet-5 without the preset's recipe, so that every library does the same arithmetic."""
    return Sequential(models.lenet5(activation=activation).layers, input_shape=(1, 28, 28), seed=0)


def untuned() -> Sequential:
    """A network that shares no image size, map count or layer width with LeNet-5."""
    stack = [
        *(layers.Conv2d(20, 3, padding=1), layers.ReLU(), layers.MaxPool2d(2)),
        *(layers.Conv2d(36, 3), layers.ReLU(), layers.MaxPool2d(2), layers.Flatten()),
        *(layers.Dense(100), layers.ReLU(), layers.Dense(26)),
    ]
    return Sequential(stack, input_shape=(3, 36, 36), seed=0)


def random_pixels(model: Sequential, *counts: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(*counts, *model.input_shape), dtype="u1")


def as_floats(pixels: np.ndarray) -> np.ndarray:
    return pixels / np.float32(255)


def training(
    model: Sequential, batch_size: int = BATCH, momentum: float = 0.9, steps: int | None = None
) -> Training:
    counts = (steps or max(16384 // batch_size, 16), batch_size)
    labels = np.random.default_rng(1).integers(model.shapes[-1][0], size=counts)
    optimizer = optim.SGD(lr=0.01, momentum=momentum)
    return Training(model, optimizer, random_pixels(model, *counts), labels)


def flops(model: Sequential, *, train: bool) -> int:
    """Operations an image by direct convolution, two to a multiply-add."""
    weights = model.state_dict()
    products = [
        weights[f"{index}.weight"].size * math.prod(shape[1:])
        for index, shape in enumerate(model.shapes[1:])
        if f"{index}.weight" in weights
    ]
    # Training adds two gradients to each product, but the image needs none.
    return 2 * (3 * sum(products) - products[0] if train else sum(products))


def kernels(batch: int = BATCH) -> Iterator[Kernel]:
    """Every kernel, forward and backward, at LeNet-5's shapes."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    for label, name, inputs, taps, outputs, keywords in [
        ("C1", "conv2d", (1, 28, 28), (5, 5), (6, 28, 28), {"padding": 2}),
        ("C3", "conv2d", (6, 14, 14), (5, 5), (16, 10, 10), {}),
        ("C5", "dense", (400,), (), (120,), {}),
        ("F6", "dense", (120,), (), (84,), {}),
        ("output", "dense", (84,), (), (10,), {}),
    ]:
        a, dout = normal(batch, *inputs), normal(batch, *outputs)
        w, b = normal(outputs[0], inputs[0], *taps), normal(outputs[0])
        count = 2 * dout.size * w[0].size
        yield Kernel(label, name, count, (a, w, b), keywords)
        yield Kernel(label, f"{name}_backward", 2 * count, (a, w, dout), keywords)

    maps, pooled = (batch, 6, 28, 28), (batch, 6, 14, 14)
    for label, name, inputs, outputs, keywords in [
        *(("S2", name, maps, pooled, {}) for name in ("avg_pool2d", "max_pool2d")),
        *(("C1", name, maps, maps, {}) for name in ("tanh", "sigmoid", "relu", "leaky_relu")),
        ("C5", "dropout", (batch, 120), (batch, 120), {"p": 0.5, "seed": 0}),
    ]:
        a = normal(*inputs)
        yield Kernel(label, name, a.size, (a,), keywords)
        yield Kernel(label, f"{name}_backward", a.size, (a, normal(*outputs)), keywords)

    logits, labels = normal(batch, 10), rng.integers(10, size=batch)
    for name in ("softmax_cross_entropy", "softmax_cross_entropy_backward"):
        yield Kernel("loss", name, logits.size, (logits, labels))
