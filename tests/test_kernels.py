"""Every kernel, on every target, against the reference."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import OPTIMIZERS, assert_close, normal

from pylenet import Distortion, losses, ops, reference

EDGES = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33]  # around each vector width


def check(target, name, arrays, weights=(), **options):
    """Compares the forward and the backward kernel. `weights` is (w, b) or nothing."""
    expected = getattr(reference, name)(arrays, *weights, **options)
    out = getattr(target.ops, name)(arrays, *weights, **options)
    assert out.dtype == np.float32
    assert_close(out, expected)
    # A mean away from zero keeps sums such as the bias's gradient well conditioned.
    dout = normal(np.random.default_rng(0), *expected.shape) + np.float32(0.5)
    arguments = (arrays, *weights[:1], dout)
    assert_close(
        getattr(target.ops, f"{name}_backward")(*arguments, **options),
        getattr(reference, f"{name}_backward")(*arguments, **options),
    )


def check_conv(target, rng, images, channels, size, maps, kernel, **options):
    weights = normal(rng, maps, channels, *kernel), normal(rng, maps)
    check(target, "conv2d", normal(rng, images, channels, *size), weights, **options)


@pytest.mark.parametrize("images", [1, 17])
def test_lenet5_convolutions(target, images):
    rng = np.random.default_rng(images)
    check_conv(target, rng, images, 1, (28, 28), 6, (5, 5), padding=2)
    check_conv(target, rng, images, 6, (14, 14), 16, (5, 5))
    check_conv(target, rng, images, 16, (5, 5), 120, (5, 5))


@pytest.mark.parametrize("seed", range(6))
def test_convolutions_of_random_shapes(target, seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        kernel, padding = rng.integers(1, 9, 2), rng.choice([0, 0, 1, 2, 4], 2)
        size = np.maximum(kernel - 2 * padding, 1) + rng.integers(0, 20, 2)
        stride = tuple(rng.choice([1, 1, 1, 2, 3], 2))
        images, channels, maps = rng.choice(EDGES), rng.integers(1, 8), rng.integers(1, 20)
        options = {"stride": stride, "padding": tuple(padding)}
        check_conv(target, rng, images, channels, size, maps, kernel, **options)


@pytest.mark.parametrize("kernel", [2, 3, 5, 7])
def test_convolutions_at_tile_edges(target, kernel):
    rng = np.random.default_rng(kernel)
    for rows, (cols, maps) in enumerate(zip(EDGES, reversed(EDGES), strict=True), 1):
        size = rows + kernel - 1, cols + kernel - 1
        check_conv(target, rng, 17, 2, size, maps, (kernel, kernel))


def test_a_wide_image_and_many_channels(target):
    rng = np.random.default_rng(0)
    check_conv(target, rng, 1, 2, (9, 700), 3, (5, 5), padding=1)
    check_conv(target, rng, 9, 70, (6, 6), 50, (3, 3))


@pytest.mark.parametrize("images", [*EDGES, 300])
def test_dense(target, images):
    rng = np.random.default_rng(images)
    for inputs, outputs in [(400, 120), (1, 1), (256, 17), (1100, 35), rng.integers(1, 70, 2)]:
        weights = normal(rng, outputs, inputs), normal(rng, outputs)
        check(target, "dense", normal(rng, images, inputs), weights)


def test_dense_layers_that_threads_share(isa):
    rng, target = np.random.default_rng(0), SimpleNamespace(ops=ops)
    for images, inputs, outputs in (1, 4099, 131), (13, 9001, 37), (131, 301, 333), (50, 33, 2051):
        weights = normal(rng, outputs, inputs), normal(rng, outputs)
        check(target, "dense", normal(rng, images, inputs), weights)


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_pooling_windows_wider_than_a_vector(target, name):
    rng = np.random.default_rng(0)
    for size in 4, 7, 8, 9, 16, 17, 35:
        a = np.round(normal(rng, 2, 2, size + size % 3, 3 * size + size % 2)) - 5
        check(target, name, a, size=size)


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_pooling(target, name):
    rng = np.random.default_rng(0)
    for cols in [2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 34, 67]:
        a = normal(rng, rng.choice(EDGES), 3, rng.integers(2, 8), cols)
        check(target, name, a)
        check(target, name, np.round(a))  # ties
        for size in 1, 3, 5:
            check(target, name, np.round(normal(rng, 2, 2, size + 4, cols + size)), size=size)


def test_trainable_subsampling(target):
    rng = np.random.default_rng(0)
    for images, cols in zip(EDGES, [2, 3, 7, 8, 9, 15, 16, 17, 33, 34, 5], strict=True):
        a = normal(rng, images, 3, rng.integers(2, 8), cols) + 1
        check(target, "subsample", a, (normal(rng, 3), normal(rng, 3)))


def test_rbf(target):
    rng = np.random.default_rng(0)
    for images, inputs in zip(EDGES, reversed(EDGES), strict=True):
        check(target, "rbf", normal(rng, images, inputs), (normal(rng, 5, inputs),))


@pytest.mark.parametrize("images", [1, 17])
def test_connection_tables_unit_biases_and_padding_values(target, images):
    rng = np.random.default_rng(images)
    a, w = normal(rng, images, 3, 9, 21), normal(rng, 2, 3, 5, 3)
    for stride in 1, 2:
        options = {
            "stride": stride,
            "padding": 2,
            "padding_value": -1,
            "connections": [[2], [0, 2]],
        }
        b = normal(rng, *reference.conv2d(a, w, **options).shape[1:])
        out = reference.conv2d(a, w, b, **options)
        assert_close(target.ops.conv2d(a, w, b, **options), out)
        assert_close(
            target.ops.conv2d_backward(a, w, out, unit_biases=True, **options),
            reference.conv2d_backward(a, w, out, unit_biases=True, **options),
        )


@pytest.mark.parametrize(
    "options",
    [
        {"pad": 2},
        {"resize": (32, 5)},
        {"crop": 2, "resize": (4, 19), "pad": 3},
        {"distortion": Distortion(shift=30)},
        {"distortion": Distortion(2, 0.1, 0.2, 0.3, 20), "seed": 5},
        {"distortion": Distortion(rotation=9, elastic=1.5, smoothness=1.2), "pad": 1, "seed": 6},
    ],
    ids=str,
)
def test_warp(target, options):
    a = np.random.default_rng(0).random((5, 2, 11, 18), np.float32)
    assert_close(target.ops.warp(a, **options), reference.warp(a, **options))


def test_a_warp_reads_nothing_of_the_next_image(isa):
    a = np.ones((3, 1, 5, 7), np.float32)
    a[1] = np.nan
    assert_close(ops.warp(a, resize=(40, 19))[::2], np.ones((2, 1, 40, 19)))


def test_one_number_resizes_to_a_square(isa):
    a = normal(np.random.default_rng(0), 2, 1, 5, 9)
    assert_close(ops.warp(a, resize=7), reference.warp(a, resize=7))


@pytest.mark.parametrize("rbf", [False, True])
@pytest.mark.parametrize("loss", [losses.MSE(), losses.MAP(0.5), losses.MAP(200)], ids=str)
def test_the_papers_losses(target, loss, rbf):
    rng = np.random.default_rng(0)
    for shift in 0, -150:
        arguments = loss, normal(rng, 19, 7) + shift, rng.integers(0, 7, 19), rbf
        assert_close(
            target.ops.loss_and_gradient(*arguments), reference.loss_and_gradient(*arguments)
        )


@pytest.mark.parametrize("name", ["tanh", "scaled_tanh", "sigmoid", "relu", "leaky_relu"])
def test_activations(target, name):
    rng = np.random.default_rng(0)
    for size in [*EDGES[1:], 4096, 9001]:
        for scale in 1e-6, 1, 3:
            check(target, name, normal(rng, size) * np.float32(scale))
    check(target, name, np.round(normal(rng, 2, 3, 4, 5)))  # zeros


def test_a_saturated_sigmoid_has_an_accurate_slope(target):
    check(target, "sigmoid", normal(np.random.default_rng(0), 100) + 12)


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_squashing_is_accurate_everywhere(target, name):
    x = np.geomspace(1e-20, 3e38, 4000).astype(np.float32)
    x = np.concatenate([x, -x, np.linspace(-80, 80, 4001, dtype=np.float32)])
    out = getattr(target.ops, name)(x)
    np.testing.assert_allclose(out, getattr(reference, name)(x), 1e-6, 1e-37, equal_nan=False)
    assert np.abs(out).max() <= 1


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "relu", "leaky_relu", "max_pool2d"])
@pytest.mark.parametrize("place", range(4))
def test_nan_is_never_swallowed(target, name, place):
    a = np.ones((1, 1, 2, 2), np.float32)
    a.flat[place] = np.nan
    assert np.isnan(getattr(target.ops, name)(a)).sum() == 1


def test_dropout(target):
    rng = np.random.default_rng(0)
    for images in EDGES:
        check(target, "dropout", normal(rng, images, 3, 11), p=0.3, seed=2**63 + images)
    check(target, "dropout", normal(rng, 2, 11), p=0.3, seed=np.int64(2))
    out = target.ops.dropout(np.ones((100, 1000)), 0.25, 1)
    assert abs((out == 0).mean() - 0.25) < 0.01
    assert abs(out.mean() - 1) < 0.01


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy(target, smoothing):
    rng = np.random.default_rng(0)
    for images, classes, scale in [
        (5, 2, 1),
        (1, 10, 1),
        (17, 100, 3),
        (1100, 10, 1),
        (9, 5, 1e4),
        (2, 10**5, 1),
    ]:
        arguments = (
            normal(rng, images, classes) * scale,
            rng.integers(0, classes, images),
            smoothing,
        )
        for name in "softmax_cross_entropy", "softmax_cross_entropy_backward":
            assert_close(
                getattr(target.ops, name)(*arguments), getattr(reference, name)(*arguments)
            )


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_updates(target, optimizer):
    rng = np.random.default_rng(0)
    actual = expected = (normal(rng, 5, 7) / 100, None)
    for step in range(5):
        gradient = normal(rng, 5, 7)
        actual = target.ops.update(optimizer, actual[0], gradient, actual[1], step)
        expected = reference.update(optimizer, expected[0], gradient, expected[1], step)
        assert_close(actual, expected)
