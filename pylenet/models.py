"""Ready-made networks, each with its own input preparation, initial weights and recipe.

`preset().fit(x, y)` on a data set's plain images follows the network's source. docs/models.md lists
every departure.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import layers as nn
from . import optim
from ._plan import input_shape_of
from ._settings import choice
from ._types import Shape
from .distortions import Distortion
from .inputs import Input
from .losses import MAP, MSE, CrossEntropy
from .model import Sequential
from .training import Recipe

__all__ = ["convnet", "lenet1", "lenet5", "lenet5_1998", "mlp", "zipcode_1989"]

_ACTIVATIONS = {
    "relu": nn.ReLU(),
    "tanh": nn.Tanh(),
    "sigmoid": nn.Sigmoid(),
    "leaky_relu": nn.LeakyReLU(),
}

# The input maps that each output map reads.
_TABLE_I = "012 123 234 345 045 015 0123 1234 2345 0345 0145 0125 0134 1245 0235 012345"
_LENET1_TABLE = "0 01 01 1 01 01 2 23 23 3 23 23"
_ZIPCODE_TABLE = [range(8)] * 4 + [range(4, 12)] * 4 + [[*range(4), *range(8, 12)]] * 4

# The RBF centres of 1998 are pictures of the digits, 7 by 12. These are pylenet's own drawings.
_DIGITS = """
    ..###.. ...##.. .#####. .#####. ....##. ####### ..####. ####### .#####. .#####.
    .#####. ..###.. ####### ####### ...###. ####### .#####. ####### ####### #######
    ##...## .####.. ##...## .....## ..####. ##..... ##..... .....## ##...## ##...##
    ##...## ...##.. .....## .....## .##.##. ##..... ##..... ....##. ##...## ##...##
    ##...## ...##.. ....##. ....##. ##..##. ######. ##..... ....##. .##.##. ##...##
    ##...## ...##.. ...##.. ..###.. ##..##. ####### ######. ...##.. ..###.. #######
    ##...## ...##.. ..##... ..####. ####### .....## ####### ...##.. .#####. .######
    ##...## ...##.. .##.... .....## ####### .....## ##...## ..##... ##...## .....##
    ##...## ...##.. ##..... .....## ....##. .....## ##...## ..##... ##...## .....##
    ##...## ...##.. ##..... .....## ....##. ##...## ##...## .##.... ##...## ....##.
    .#####. .###### ####### ####### ....##. ####### ####### .##.... ####### ...##..
    ..###.. .###### ####### .#####. ....##. .#####. .#####. .##.... .#####. .###...
"""

_PAPER_INK: dict[str, Any] = {"scale": 1.275, "offset": -0.1}  # background -0.1, full ink 1.175
_PAPER_RATES = optim.PerEpoch([1] * 2 + [0.4] * 3 + [0.2] * 3 + [0.1] * 4 + [0.02])


def _table(text: str) -> list[list[int]]:
    return [[int(digit) for digit in maps] for maps in text.split()]


def _centres() -> Any:
    cells = np.array([[list(row) for row in line.split()] for line in _DIGITS.strip().splitlines()])
    return np.where(cells == "#", 1, -1).transpose(1, 0, 2).reshape(10, 84)


def lenet5(
    seed: int | None = None,
    activation: str = "relu",
    device: str = "cpu",
    distort: bool = False,
    *,
    input_shape: Shape = (1, 28, 28),
    classes: int | Sequence[str] | Sequence[int] = 10,
) -> Sequential:
    """The modern LeNet-5, with 61,706 parameters, for 28x28 images.

    With ReLU its recipe reaches 99% on MNIST in one epoch. `distort` gives a long recipe with
    distortions instead, for 99.6%. `input_shape` and `classes`, a number or the labels, fit it to
    other data.
    """
    squash = _ACTIVATIONS[choice("activation", activation, _ACTIVATIONS)]
    names = classes if isinstance(classes, Iterable) else None
    side = min(input_shape_of(input_shape)[-2:])
    layers = [
        *(nn.Conv2d(6, 5, padding=2 * (side < 32)), squash, nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 5, padding=2 * (side < 20)), squash, nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Dense(120), squash, nn.Dense(84), squash),
        nn.Dense(len(classes) if isinstance(classes, Iterable) else classes),
    ]
    recipe = Recipe(
        optimizer=optim.AdamW(lr=0.012, betas=(0.8, 0.95), weight_decay=0.05),
        schedule=optim.Linear(warmup=0.05),
        loss=CrossEntropy(label_smoothing=0.15),
    )
    if distort:
        recipe = dataclasses.replace(
            recipe,
            epochs=80,
            optimizer=optim.AdamW(lr=0.003, betas=(0.9, 0.99), weight_decay=0.05),
            distortion=Distortion(
                shift=1.5, scale=0.1, squeeze=0.1, shear=0.15, rotation=10, elastic=0.3
            ),
        )
    init = "lecun" if activation.endswith("relu") else "he"
    return Sequential(
        layers, input_shape, seed=seed, init=init, recipe=recipe, device=device, classes=names
    )


def lenet5_1998(seed: int | None = None, device: str = "cpu", distort: bool = False) -> Sequential:
    """LeNet-5 as in LeCun, Bottou, Bengio and Haffner (1998): 60,000 parameters, for MNIST."""
    squash = nn.ScaledTanh()
    layers = [
        *(nn.Conv2d(6, 5), squash, nn.Subsample(), squash),  # C1, S2
        *(nn.Conv2d(16, 5, connections=_table(_TABLE_I)), squash, nn.Subsample(), squash),  # C3, S4
        *(nn.Conv2d(120, 5), squash, nn.Flatten(), nn.Dense(84), squash),  # C5, F6
        nn.RBF(_centres()),
    ]
    recipe = Recipe(
        epochs=20,
        batch_size=1,
        optimizer=optim.LevenbergMarquardt(lr=5e-4, mu=1),
        schedule=_PAPER_RATES,
        loss=MAP(j=1),
        shuffle="once",
        distortion=Distortion(shift=2, scale=0.1, squeeze=0.1, shear=0.2)
        if distort
        else Distortion(),
    )
    input = Input(**_PAPER_INK, pad=2)
    return Sequential(
        layers, seed=seed, init="lecun1998", input=input, recipe=recipe, device=device
    )


def lenet1(seed: int | None = None, device: str = "cpu", textbook: bool = False) -> Sequential:
    """LeNet-1 (1990), with 2,578 parameters, for MNIST digits shrunk to 16x16.

    `textbook` gives the form that is usually taught: fully wired, with average pooling, and 3,246
    parameters.
    """
    squash = nn.ScaledTanh()
    shrink = [nn.AvgPool2d(2)] if textbook else [nn.Subsample(), squash]
    table = None if textbook else _table(_LENET1_TABLE)
    layers = [
        *(nn.Conv2d(4, 5), squash, *shrink),  # H1, H2
        *(nn.Conv2d(12, 5, connections=table), squash, *shrink),  # H3, H4
        *(nn.Flatten(), nn.Dense(10), squash),
    ]
    recipe = Recipe(
        epochs=20,
        batch_size=1,
        optimizer=optim.LevenbergMarquardt(lr=2e-3, mu=1),
        schedule=_PAPER_RATES,
        loss=MSE(targets=(-1.4, 1.4)),
        shuffle="once",
    )
    input = Input(**_PAPER_INK, crop=4, resize=(16, 16), pad=6)
    return Sequential(
        layers, seed=seed, init="lecun1998", input=input, recipe=recipe, device=device
    )


def zipcode_1989(seed: int | None = None, device: str = "cpu") -> Sequential:
    """The zip-code network of LeCun et al. (1989), with 9,760 parameters, for 16x16 USPS digits."""
    squash = nn.ScaledTanh()
    shared: dict[str, Any] = {"stride": 2, "padding": 2, "padding_value": -1, "unit_biases": True}
    layers = [
        *(nn.Conv2d(12, 5, **shared), squash),  # H1
        *(nn.Conv2d(12, 5, connections=_ZIPCODE_TABLE, **shared), squash),  # H2
        *(nn.Flatten(), nn.Dense(30), squash, nn.Dense(10), squash),  # H3, output
    ]
    recipe = Recipe(epochs=23, batch_size=1, optimizer=optim.SGD(0.001), loss=MSE(), shuffle="once")
    return Sequential(
        layers,
        (1, 16, 16),
        seed=seed,
        init="lecun1998",
        input=Input(2, -1),
        recipe=recipe,
        device=device,
    )


def _as_in_keras(layers: list[nn.Layer], seed: int | None, device: str = "cpu") -> Sequential:
    """Raw pixels, Glorot weights and one epoch of Adam at batch 32."""
    recipe = Recipe(batch_size=32, optimizer=optim.Adam(eps=1e-7))
    return Sequential(
        layers, seed=seed, init="glorot", input=Input(255), recipe=recipe, device=device
    )


def mlp(seed: int | None = None, device: str = "cpu") -> Sequential:
    """The Keras tutorial's perceptron, with 101,770 parameters."""
    layers = [nn.Flatten(), nn.Dense(128), nn.ReLU(), nn.Dropout(0.2), nn.Dense(10)]
    return _as_in_keras(layers, seed, device)


def convnet(seed: int | None = None, device: str = "cpu") -> Sequential:
    """The Keras tutorial's network with one convolution, and 2,770,634 parameters."""
    layers = [nn.Conv2d(32, 3), nn.ReLU(), nn.Flatten(), nn.Dense(128), nn.ReLU(), nn.Dense(10)]
    return _as_in_keras(layers, seed, device)
