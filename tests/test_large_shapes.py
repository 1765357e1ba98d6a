"""Shapes that take the CPU's other schedules: wide dense layers, many maps and long rows."""

import numpy as np
import pytest
from support import assert_close, assert_same_weights, batch, check_pass, twin

import pylenet
from pylenet import layers as nn
from pylenet import ops, optim, reference

TAIL = nn.Tanh(), nn.Dropout(0.2), nn.Dense(7)
WIDE = {
    "first": ((610,), [nn.Dense(450), *TAIL]),
    "twice": ((1, 21, 25), [nn.Flatten(), nn.Dense(530), nn.Sigmoid(), nn.Dense(501), *TAIL]),
    "last": ((300,), [nn.Dense(33), nn.Tanh(), nn.Dense(8001)]),
    "long rows": (
        (2, 27, 30),
        [nn.Conv2d(6, 3), nn.Tanh(), nn.Dropout(0.1), nn.Flatten(), nn.Dense(67), *TAIL],
    ),
    "zeros": ((700,), [nn.Dropout(0.6), nn.Dense(400), nn.Dropout(0.7), nn.Dense(701), *TAIL]),
    "after pooling": (
        (1, 20, 22),
        [nn.Conv2d(9, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), nn.Dense(420), *TAIL],
    ),
}


def wide_network(name):
    shape, layers = WIDE[name]
    return pylenet.Sequential(layers, shape, seed=3)


@pytest.mark.parametrize("name", WIDE)
def test_wide_layers(isa, name):
    model = wide_network(name)
    for count in 1, 3, 17, 50:
        check_pass(model, *batch(model, count))


@pytest.mark.parametrize("size", [1, 19, 270])
@pytest.mark.parametrize("name", WIDE)
def test_wide_layers_train_to_the_same_bits_on_any_threads(isa, name, size):
    expected, optimizer = twin(first := wide_network(name)), optim.SGD(0.05, momentum=0.5)
    x, y = batch(first, size + 3)
    expected.fit(x, y, optimizer, batch_size=size)
    for threads, model in (1, first), (2, wide_network(name)), (5, wide_network(name)):
        pylenet.set_num_threads(threads)
        model.fit(x, y, 1, size, optimizer=optimizer, shuffle=False, verbose=False)
        assert_same_weights(model, first)
        assert model.logits(x[:5]).tobytes() == first.logits(x[:5]).tobytes()
    assert_close(first.state_dict(), expected.weights)


@pytest.mark.parametrize("size", [1, 20])
def test_wide_layers_keep_masks_and_frozen_weights(isa, size):
    model = wide_network("twice")
    before = model.state_dict()
    mask = np.random.default_rng(0).random(before["3.weight"].shape) < 0.5
    model.prune({"3.weight": mask})
    model.freeze([1])
    model.fit(*batch(model, 23), 1, size, optimizer=optim.AdamW(0.01), verbose=False)
    after = model.state_dict()
    assert np.array_equal(after["1.weight"], before["1.weight"])
    assert not after["3.weight"][~mask].any()
    assert (after["3.weight"] != before["3.weight"])[mask].mean() > 0.99


@pytest.mark.parametrize("seed", range(6))
def test_networks_of_many_maps(isa, seed):
    """Tall enough for ten Winograd points. They are smooth, so rounding decides no gate."""
    rng = np.random.default_rng(seed)
    layers = []
    for size in rng.choice([3, 5, 7], 2):
        conv = nn.Conv2d(rng.integers(3, 65), size, padding=size // 2 * rng.integers(2))
        layers += [conv, nn.Tanh(), nn.AvgPool2d(2)]
    shape = (rng.choice([1, 3]), *rng.integers(24, 44, 2))
    model = pylenet.Sequential([*layers, nn.Flatten(), nn.Dense(9)], shape, seed=seed, init="lecun")
    for count in 1, 9:
        check_pass(model, *batch(model, count))


@pytest.mark.parametrize("kernel", [2, 3, 5, 7])
@pytest.mark.parametrize("pool", [[], [nn.AvgPool2d(2)], [nn.MaxPool2d(2)]], ids=str)
def test_one_image_with_narrow_maps(isa, kernel, pool):
    for maps, rows, cols in (8, 2, 2), (15, 5, 3), (16, 10, 10), (33, 41, 5), (70, 13, 9):
        layers = [nn.Conv2d(maps, kernel), nn.ReLU(), *pool, nn.Flatten()]
        model = pylenet.Sequential(layers, (3, rows + kernel - 1, cols + kernel - 1), seed=maps)
        x, _ = batch(model, 1)
        assert_close(model.logits(x), twin(model).logits(x))


def sparse(rng, shape, density):
    return rng.standard_normal(shape, dtype=np.float32) * (rng.random(shape) < density)


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("seed", range(8))
def test_dense_layers_that_skip_zeros(isa, seed, density):
    rng = np.random.default_rng(seed)
    images, inputs, outputs = (
        rng.choice(sizes) for sizes in ([20, 65, 259], [64, 97, 385, 4101], [12, 64, 129, 200])
    )
    a, dout = sparse(rng, (images, inputs), density), sparse(rng, (images, outputs), density)
    w, b = sparse(rng, (outputs, inputs), 1), sparse(rng, outputs, 1)
    assert_close(ops.dense(a, w, b), reference.dense(a, w, b))
    assert_close(ops.dense_backward(a, w, dout), reference.dense_backward(a, w, dout))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_skipped_zero_still_spreads_nan(isa, bad):
    a, w, dout = (np.zeros(shape, np.float32) for shape in ((40, 150), (70, 150), (40, 70)))
    a[3, 149] = w[69, 5] = bad
    with np.errstate(invalid="ignore"):
        expected = reference.dense(a, w), *reference.dense_backward(a, w, dout)
    for got, truth in zip(
        (ops.dense(a, w), *ops.dense_backward(a, w, dout)), expected, strict=True
    ):
        np.testing.assert_array_equal(got, truth)


def test_a_bias_gradient_over_many_rows(isa):
    a, w, dout = np.ones((60_000, 2)), np.ones((9, 2)), np.full((60_000, 9), 0.1)
    assert_close(ops.dense_backward(a, w, dout)[2], np.full(9, 6000.0))
