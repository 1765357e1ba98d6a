"""Comparisons and networks that several test files share."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import pylenet
from pylenet import layers as nn
from pylenet import optim, reference

ROOT = Path(__file__).parent.parent

OPTIMIZERS = [
    optim.SGD(0.05),
    optim.SGD(0.02, momentum=0.9, weight_decay=0.01),
    optim.SGD(0.02, momentum=0.8, nesterov=True),
    optim.Adam(0.001, weight_decay=0.01),
    optim.AdamW(0.001, betas=(0.8, 0.99), weight_decay=0.1),
]


def assert_close(actual, expected, tolerance=1e-5):
    """Relative error in norm, over arrays, tuples or dicts. NaN fails."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = tuple(actual[key] for key in expected), tuple(expected.values())
    if isinstance(expected, tuple):
        for a, e in zip(actual, expected, strict=True):
            assert_close(a, e, tolerance)
        return
    assert np.shape(actual) == np.shape(expected)
    error = np.linalg.norm(np.ravel(np.asarray(actual, np.float64) - expected))
    assert error <= tolerance * np.linalg.norm(np.ravel(expected))


def assert_same_weights(one, other):
    weights = other.state_dict()
    for key, value in one.state_dict().items():
        assert np.isfinite(value).all()
        assert value.tobytes() == weights[key].tobytes(), key


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def plain_lenet(activation="tanh", **options):
    layers = pylenet.models.lenet5(activation=activation).layers
    return pylenet.Sequential(layers, (1, 28, 28), **{"seed": 0, **options})


def odd_network(**options):
    """Nothing in it is square, even or a multiple of a vector."""
    layers = [
        *(nn.Conv2d(5, (3, 2), padding=(1, 0)), nn.Tanh(), nn.MaxPool2d(2), nn.Dropout(0.1)),
        *(nn.Conv2d(7, 3, stride=(1, 2), padding=2), nn.Sigmoid(), nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Dense(19), nn.LeakyReLU(0.2), nn.Dropout(0.3), nn.Dense(3)),
    ]
    return pylenet.Sequential(layers, (3, 13, 18), **{"seed": 1, **options})


def historic_network(**options):
    """Every part that the papers need, in one small network."""
    squash, centres = nn.ScaledTanh(), np.random.default_rng(0).choice([-1, 1], (4, 9))
    table = [[0, 2], [1], [2, 1, 0], [1, 2]]
    layers = [
        *(nn.Conv2d(3, 5, padding=2, padding_value=-1), squash, nn.Subsample(), squash),
        *(nn.Conv2d(4, 3, 2, 1, 0.5, connections=table, unit_biases=True), squash),
        *(nn.Flatten(), nn.Dense(9), squash, nn.RBF(centres)),
    ]
    return pylenet.Sequential(layers, (2, 11, 14), **{"seed": 2, **options})


def random_network(rng, **options):
    """Any layers in any order that fits, so that every way of fusing them comes up."""
    shape = input_shape = (int(rng.integers(1, 4)), *map(int, rng.integers(6, 24, 2)))
    activations = [nn.Tanh(), nn.Sigmoid(), nn.ReLU(), nn.LeakyReLU(0.1), nn.ScaledTanh()]
    layers = []
    for _ in range(rng.integers(2, 7)):
        kernel, stride = tuple(rng.integers(1, 8, 2)), tuple(rng.choice([1, 1, 1, 2], 2))
        padding, fill = tuple(rng.integers(0, 3, 2)), rng.choice([0, -0.7])
        conv = nn.Conv2d(
            rng.integers(1, 12), kernel, stride, padding, fill, None, rng.random() < 0.3
        )
        choices = [conv] * 6 + activations + [nn.Dropout(0.2), nn.Subsample()]
        choices += [pool(size) for pool in (nn.AvgPool2d, nn.MaxPool2d) for size in (2, 3)]
        layer = choices[rng.integers(len(choices))]
        try:
            shape = layer.output_shape(shape)
        except ValueError:
            continue
        layers.append(layer)
    layers += [nn.Flatten(), nn.Dense(rng.integers(3, 40)), activations[rng.integers(5)]]
    layers.append(nn.Dense(rng.integers(2, 20)))
    return pylenet.Sequential(layers, input_shape, seed=int(rng.integers(99)), **options)


def random_batch(rng, model, count):
    x = rng.random((count, *model.input_shape), np.float32)
    return x, rng.integers(0, model.shapes[-1][0], count)


def numeric_gradient(function, array):
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        middle = array[index]
        array[index] = middle + 1e-6
        above = function()
        array[index] = middle - 1e-6
        gradient[index] = (above - function()) / 2e-6
        array[index] = middle
    return gradient


def twin(model):
    return reference.Network(model.layers, model.state_dict(), model.seed)


def check_pass(model, x, y):
    assert_close(model.logits(x), twin(model).logits(x))
    expected = twin(model).loss_and_gradients(x, y, model.recipe.loss)
    assert_close(model.loss_and_gradients(x, y), expected)


def batch(model, count):
    return random_batch(np.random.default_rng(0), model, count)


def run_python(code, **options):
    """Runs `code` in a new interpreter, beside the package under test."""
    options.setdefault("cwd", Path(pylenet.__file__).parent.parent)
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
