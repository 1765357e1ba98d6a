"""Calls of every function in `pylenet.ops`, on small, ordinary and large arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pylenet import Distortion, losses, optim

Shape = tuple[int, ...]
ACTIVATIONS = ("tanh", "scaled_tanh", "sigmoid", "relu", "leaky_relu")


@dataclass(frozen=True)
class Kernel:
    """A call of `function`, a name that `pylenet.ops` and `pylenet.reference` share."""

    label: str
    function: str
    flops: int
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


def at_lenet_shapes(batch: int) -> Iterator[Kernel]:
    """The kernels that the modern LeNet-5 and its usual variants are made of."""
    yield from _weighted("conv2d", (batch, 1, 28, 28), (6, 1, 5, 5), (28, 28), padding=2)
    yield from _weighted("conv2d", (batch, 6, 14, 14), (16, 6, 5, 5), (10, 10))
    for inputs, outputs in (400, 120), (120, 84), (84, 10):
        yield from _weighted("dense", (batch, inputs), (outputs, inputs))
    yield from _on_maps((batch, 6, 28, 28))
    yield from _plain("dropout", (batch, 120), (batch, 120), p=0.5, seed=0)
    yield from _cross_entropy(batch, 10)


def of_every_size() -> Iterator[Kernel]:
    for batch in 1, 64:
        yield from at_lenet_shapes(batch)
        yield from _others((batch, 6, 28, 28), batch, 84, 10)
    for name in ACTIVATIONS:
        yield from _plain(name, (1, 10), (1, 10))
    yield from _weighted("conv2d", (1024, 6, 14, 14), (16, 6, 5, 5), (10, 10))
    yield from _weighted("conv2d", (48, 32, 30, 30), (64, 32, 3, 3), (30, 30), padding=1)
    yield from _weighted("conv2d", (4, 3, 200, 300), (16, 3, 7, 7), (194, 294))
    yield from _weighted("conv2d", (64, 12, 16, 16), (12, 12, 5, 5), (8, 8), stride=2, padding=2)
    for batch, inputs, outputs in (1, 3000, 1000), (32, 21632, 128), (1000, 700, 500):
        yield from _weighted("dense", (batch, inputs), (outputs, inputs))
    yield from _on_maps((128, 20, 45, 45))
    yield from _on_maps((256, 48, 6, 6))
    yield from _plain("dropout", (1024, 2000), (1024, 2000), p=0.5, seed=0)
    yield from _cross_entropy(4096, 100)
    yield from _others((128, 20, 45, 45), 4096, 200, 100)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _size(*shapes: Shape) -> str:
    return ", ".join("x".join(map(str, shape)) for shape in shapes)


def _weighted(name: str, a: Shape, w: Shape, plane: Shape = (), **options: Any) -> Iterator[Kernel]:
    label, arrays, dout = _size(a, w), (_normal(*a), _normal(*w)), _normal(a[0], w[0], *plane) + 0.5
    flops = 2 * dout.size * math.prod(w[1:])
    yield Kernel(label, name, flops, (*arrays, _normal(w[0]) + 1), options)
    yield Kernel(label, f"{name}_backward", 2 * flops, (*arrays, dout), options)


def _plain(name: str, a: Shape, out: Shape, **options: Any) -> Iterator[Kernel]:
    label, size = (
        _size(a) + (f", size {options['size']}" if "size" in options else ""),
        math.prod(a),
    )
    yield Kernel(label, name, size, (_normal(*a),), options)
    yield Kernel(label, f"{name}_backward", size, (_normal(*a), _normal(*out) + 0.5), options)


def _pooled(maps: Shape, size: int) -> Shape:
    return *maps[:2], maps[2] // size, maps[3] // size


def _on_maps(maps: Shape) -> Iterator[Kernel]:
    for name in "avg_pool2d", "max_pool2d":
        yield from _plain(name, maps, _pooled(maps, 2))
    for name in ACTIVATIONS:
        yield from _plain(name, maps, maps)


def _labels(rows: int, classes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(classes, size=rows)


def _cross_entropy(rows: int, classes: int) -> Iterator[Kernel]:
    arguments = _normal(rows, classes), _labels(rows, classes)
    for name in "softmax_cross_entropy", "softmax_cross_entropy_backward":
        yield Kernel(_size((rows, classes)), name, rows * classes, arguments)


def _others(maps: Shape, rows: int, inputs: int, classes: int) -> Iterator[Kernel]:
    """The papers' layers, wider pooling, warping, the other losses and the updates."""
    for name in "avg_pool2d", "max_pool2d":
        yield from _plain(name, maps, _pooled(maps, 3), size=3)
    a, w, dout = _normal(*maps) + 1, _normal(maps[1]), _normal(*_pooled(maps, 2)) + 0.5
    yield Kernel(_size(maps), "subsample", a.size, (a, w, w + 1))
    yield Kernel(_size(maps), "subsample_backward", a.size, (a, w, dout))
    yield Kernel(f"{_size(maps)}, resize", "warp", a.size, (a,), {"resize": (16, 20), "pad": 2})
    affine = {"distortion": Distortion(shift=2, scale=0.1, rotation=10)}
    yield Kernel(f"{_size(maps)}, affine", "warp", a.size, (a,), affine)

    x, centres, out = _normal(rows, inputs), _normal(classes, inputs) + 1, _normal(rows, classes)
    label = _size(x.shape, centres.shape)
    yield Kernel(label, "rbf", 3 * rows * centres.size, (x, centres))
    yield Kernel(label, "rbf_backward", 3 * rows * centres.size, (x, centres, out))
    arguments = losses.MSE(), out, _labels(rows, classes)
    yield Kernel(f"{_size(out.shape)}, MSE", "loss_and_gradient", out.size, arguments)

    for optimizer, state in [
        (optim.SGD(0.1, momentum=0.9), {"velocity": a / 2}),
        (optim.AdamW(0.1), {"mean": a / 2, "square": a * a}),
    ]:
        label = f"{_size(maps)}, {type(optimizer).__name__}"
        yield Kernel(label, "update", a.size, (optimizer, a, a - 1, state, 5))
