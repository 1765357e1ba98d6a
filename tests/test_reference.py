"""The reference against finite differences, and the engine against PyTorch."""

import numpy as np
import pytest
from support import (
    OPTIMIZERS,
    assert_close,
    numeric_gradient,
    odd_network,
    plain_lenet,
    random_batch,
)

import pylenet
from pylenet import layers as nn
from pylenet import optim, reference


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv2d", [(2, 2, 6, 7), (3, 2, 3, 2), (3,)], {"stride": (2, 1), "padding": (1, 2)}),
        ("dense", [(3, 4), (5, 4), (5,)], {}),
        ("subsample", [(2, 2, 5, 4), (2,), (2,)], {}),
        ("avg_pool2d", [(1, 2, 7, 6)], {"size": 3}),
        ("dropout", [(3, 9)], {"p": 0.4, "seed": 1}),
        *((name, [(2, 2, 5, 4)], {}) for name in ["avg_pool2d", "max_pool2d"]),
        *(
            (name, [(3, 9)], {})
            for name in ["tanh", "scaled_tanh", "sigmoid", "relu", "leaky_relu"]
        ),
    ],
)
def test_each_gradient(name, shapes, options):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    forward = getattr(reference, name)
    dout = rng.standard_normal(forward(*arrays, **options).shape)
    gradients = getattr(reference, f"{name}_backward")(*arrays[:2], dout, **options)
    for array, gradient in zip(arrays, gradients if len(arrays) > 1 else [gradients], strict=True):
        expected = numeric_gradient(lambda: (forward(*arrays, **options) * dout).sum(), array)
        assert_close(gradient, expected, 1e-7)


def test_the_gradients_of_a_whole_network():
    model, loss = odd_network(), pylenet.losses.CrossEntropy(0.1)
    network = reference.Network(model.layers, model.state_dict())
    x, y = random_batch(np.random.default_rng(0), model, 2)
    gradients = network.loss_and_gradients(x, y, loss)[1]
    for key in "0.weight", "4.bias", "8.bias", "11.weight":
        array = network.weights[key]
        expected = numeric_gradient(lambda: network.loss_and_gradients(x, y, loss)[0], array)
        assert_close(gradients[key], expected, 1e-6)


def test_the_reference_learns(digits):
    model = pylenet.Sequential([nn.Flatten(), nn.Dense(10)], seed=0)
    network, x = reference.Network(model.layers, model.state_dict()), digits[0] / 255
    network.fit(x, digits[1], optim.Adam(0.01), epochs=10)
    assert (network.logits(x).argmax(1) == digits[1]).mean() > 0.95


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_twenty_steps_match_pytorch(sample, optimizer):
    torch = pytest.importorskip("torch")
    t = torch.nn
    peer = t.Sequential(
        *(t.Conv2d(1, 6, 5, padding=2), t.Tanh(), t.AvgPool2d(2)),
        *(t.Conv2d(6, 16, 5), t.Tanh(), t.AvgPool2d(2), t.Flatten()),
        *(t.Linear(400, 120), t.Tanh(), t.Linear(120, 84), t.Tanh(), t.Linear(84, 10)),
    )
    model = plain_lenet()
    peer.load_state_dict({key: torch.tensor(w) for key, w in model.state_dict().items()})
    x, y = (array[: 20 * 64] for array in sample[0])

    stepper = getattr(torch.optim, type(optimizer).__name__)(peer.parameters(), **vars(optimizer))
    for images, labels in zip(x.reshape(20, 64, 1, 28, 28), y.reshape(20, 64), strict=True):
        stepper.zero_grad()
        t.functional.cross_entropy(
            peer(torch.tensor(images) / 255), torch.tensor(labels)
        ).backward()
        stepper.step()
    model.fit(x, y, 1, 64, optimizer=optimizer, shuffle=False, verbose=False)
    assert_close(model.state_dict(), {k: w.numpy() for k, w in peer.state_dict().items()}, 1e-4)
