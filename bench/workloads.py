"""What is timed: networks and their data, each with its operation count."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pylenet import Recipe, Sequential, layers, models, optim, reference

BATCH = 64
MOMENTUM = optim.SGD(lr=0.01, momentum=0.9)


@dataclass(frozen=True)
class Training:
    """Steps from the model's weights through the batches in order, round and round."""

    model: Sequential
    optimizer: optim.Optimizer
    pixels: np.ndarray  # uint8 (batches, batch size, channels, height, width)
    labels: np.ndarray  # (batches, batch size)


def lenet5(activation: str) -> Sequential:
    """LeNet-5 without the preset's recipe, so that every library does the same arithmetic."""
    return Sequential(models.lenet5(activation=activation).layers, input_shape=(1, 28, 28), seed=0)


def colour_network() -> Sequential:
    """A network that shares no image size, map count or layer width with LeNet-5."""
    stack = [
        *(layers.Conv2d(20, 3, padding=1), layers.ReLU(), layers.MaxPool2d(2)),
        *(layers.Conv2d(36, 3), layers.ReLU(), layers.MaxPool2d(2), layers.Flatten()),
        *(layers.Dense(100), layers.ReLU(), layers.Dense(26)),
    ]
    return Sequential(stack, input_shape=(3, 36, 36), seed=0)


def presets() -> dict[str, Sequential]:
    built = {name: getattr(models, name)(seed=0) for name in models.__all__}
    return built | {"lenet5 tanh": models.lenet5(seed=0, activation="tanh")}


def optimizer_of(preset: Sequential) -> optim.Optimizer:
    """At a rate that random data cannot blow up. No peer has Levenberg-Marquardt, whose step costs
    what one with momentum does."""
    optimizer = preset.recipe.optimizer
    return replace(
        MOMENTUM if isinstance(optimizer, optim.LevenbergMarquardt) else optimizer, lr=1e-5
    )


def random_networks(seed: int) -> Iterator[Sequential]:
    """One to three convolutions, each pooled if it can be, and one to three dense layers."""
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return int(rng.integers(low, high + 1))

    while True:
        shape = input_shape = (int(rng.choice([1, 3])), between(16, 64), between(16, 64))
        squash = rng.choice([layers.ReLU(), layers.Tanh(), layers.Sigmoid(), layers.LeakyReLU()])
        pool, stack = rng.choice([layers.AvgPool2d(), layers.MaxPool2d()]), []
        for _ in range(between(1, 3)):
            size = int(rng.choice([3, 5, 7]))
            same = rng.random() < 0.5 or min(shape[1:]) <= size
            block = [layers.Conv2d(between(3, 64), size, padding=size // 2 * same), squash, pool]
            stack += block
            for layer in block:
                shape = layer.output_shape(shape)
            if min(shape[1:]) < 2:
                break
        stack.append(layers.Flatten())
        for _ in range(between(0, 2)):
            stack += [layers.Dense(between(16, 200)), squash]
        yield Sequential([*stack, layers.Dense(between(2, 100))], input_shape, seed=0, init="lecun")


def describe(model: Sequential) -> str:
    """Such as "1x28x28 6c5p2 16c5 120 84 10 ReLU avg": maps, kernel size and padding; widths."""
    words = ["x".join(map(str, model.input_shape))]
    for layer in model.layers:
        if isinstance(layer, layers.Conv2d):
            padding = f"p{layer.padding[0]}" * (layer.padding[0] > 0)
            words.append(f"{layer.out_channels}c{layer.kernel_size[0]}{padding}")
        elif isinstance(layer, layers.Dense):
            words.append(str(layer.out_features))
    squash, pool = (type(layer).__name__ for layer in model.layers[1:3])
    return " ".join([*words, squash, pool[:3].lower()])


def random_pixels(model: Sequential, *counts: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(*counts, *model.input_shape), dtype="u1")


def as_floats(pixels: np.ndarray) -> np.ndarray:
    return pixels / np.float32(255)


def prepared(model: Sequential, x: np.ndarray) -> np.ndarray:
    """Floats (..., C, H, W) as the model's first layer sees them."""
    input, lead = model.input, x.shape[:-3]
    if input.crop or input.resize or input.pad:
        # One image's worth of unit images gives the warp as a matrix, which is far quicker.
        units = np.eye(math.prod(x.shape[-2:])).reshape(-1, 1, *x.shape[-2:])
        matrix = reference.warp(units, input.crop, input.resize, input.pad).astype(np.float32)
        x = np.tensordot(x.reshape(*x.shape[:-2], -1), matrix, 1).reshape(*lead, *model.shapes[0])
    return x * np.float32(input.scale) + np.float32(input.offset)


def training(
    model: Sequential,
    batch_size: int = BATCH,
    optimizer: optim.Optimizer = MOMENTUM,
    steps: int | None = None,
) -> Training:
    """With plain cross-entropy and a constant rate, whatever the model's recipe."""
    model = copy.deepcopy(model)
    model.recipe = Recipe()
    images = min(16384, 2**24 // math.prod(model.input_shape))
    counts = steps or max(images // batch_size, 16), batch_size
    labels = np.random.default_rng(1).integers(model.shapes[-1][0], size=counts)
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
