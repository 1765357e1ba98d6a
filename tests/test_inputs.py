"""Arrays in every form give the right answer, and bad input gets an error that names the cause."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from support import assert_close, assert_same_weights, odd_network, plain_lenet

import pylenet
from pylenet import layers as nn
from pylenet import ops, optim, reference


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(b"\0" + (x / 255).astype("f4").tobytes(), "f4", offset=1).reshape(x.shape)


FORMS = {
    "strided": lambda x: np.repeat(x, 2, 2)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "float64": lambda x: x / 255,
    "big-endian": lambda x: (x / 255).astype(">f4"),
    "int64": lambda x: x.astype(np.int64),
    "nchw": lambda x: x[:, None],
    "nhwc": lambda x: x[..., None],
    "flat": lambda x: x.reshape(-1, 784),
    "list": lambda x: x.tolist(),
}


@pytest.fixture(scope="module")
def trained(digits):
    model = plain_lenet()
    model.fit(*digits, verbose=False)
    return model


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_images(digits, trained, form):
    x, y = digits
    assert_close(trained.logits(FORMS[form](x)), trained.logits(x))
    model = plain_lenet()
    model.fit(FORMS[form](x), y, verbose=False)
    assert_close(model.state_dict(), trained.state_dict(), 1e-4)


@pytest.mark.parametrize("form", ["strided", "reversed", "fortran", "read-only", "unaligned"])
def test_any_form_through_ops(digits, form):
    a, w = FORMS[form](digits[0][:3])[None], np.arange(54).reshape(2, 3, 3, 3)[..., ::-1]
    assert_close(ops.conv2d(a, w), reference.conv2d(a, w))
    assert_close(ops.relu(a), reference.relu(a))


def test_colour_images_with_channels_last():
    model, x = odd_network(), np.random.default_rng(0).integers(0, 256, (5, 3, 13, 18))
    assert np.array_equal(model.logits(x.transpose(0, 2, 3, 1)), model.logits(x))


def test_small_predictions_are_checked_like_large_ones(digits, trained):
    x = digits[0][:2]
    floats = (x / 255).astype(np.float32)
    for form in x, floats, floats[:, None], FORMS["unaligned"](x), x.reshape(2, 784):
        assert_close(trained.logits(form), trained.logits(x.tolist()))
    for bad, message in [
        (floats * np.float32("nan"), "NaN"),
        (floats * 255, "wrong scale"),
        (x.reshape(2, 14, 56), "shape"),
        (x.reshape(56, 28), "shape"),
        (x[:0], "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            trained.logits(bad)


def test_one_image_is_a_batch_of_one(digits, trained):
    assert np.array_equal(trained.logits(digits[0][0]), trained.logits(digits[0][:1]))


def test_any_form_of_the_labels(digits, trained):
    x, y = digits
    for labels in y.tolist(), y.astype(float), y.astype(np.uint8), y[:, None]:
        assert trained.evaluate(x, labels) == trained.evaluate(x, y)


def test_bytes_are_not_copied(sample):
    model, (x, y) = pylenet.Sequential([nn.Flatten(), nn.Dense(10)]), sample[0]
    tracemalloc.start()
    model.fit(x, y, verbose=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_the_input_preparation_applies_to_bytes_and_floats_alike(digits):
    model, x = plain_lenet(input=pylenet.Input(scale=2, offset=-1)), digits[0][:20]
    expected = plain_lenet().logits(x / 127.5 - 1)
    assert_close((model.logits(x), model.logits(x / 255)), (expected, expected))


def with_pixel(x, value):
    x = x / 255
    x[7, 3, 3] = value
    return x


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x[:, :27], y), r"\(N, 28, 28\), not \(300, 27, 28\)"),
        (lambda x, y: (x[:0], y[:0]), "empty"),
        (lambda x, y: (None, y), "real numbers"),
        (lambda x, y: (x + 0j, y), "real numbers"),
        (lambda x, y: ([[1], [1, 2]], y), "array of numbers"),
        (lambda x, y: (with_pixel(x, np.nan), y), "image 7 .* NaN"),
        (lambda x, y: (with_pixel(x, 1e300), y), "image 7 .* infinite"),
        (lambda x, y: (x.astype(int) - 1, y), "from -1 to 254"),
        (lambda x, y: (x.astype(float), y), "wrong scale.* by 255"),
        (lambda x, y: (x / 255 / 255, y), "wrong scale.* multiply"),
        (lambda x, y: (x // 200, y), "wrong scale"),
        (lambda x, y: (x, y[1:]), r"300 images.*\(299,\)"),
        (lambda x, y: (x, y + 1), "label 10 .* out of range"),
        (lambda x, y: (x, y - 1), "label -1 "),
        (lambda x, y: (x, y + 2**32), "out of range"),
        (lambda x, y: (x, y + 0.5), "whole numbers"),
        (lambda x, y: (x, y * np.nan), "label nan"),
        (lambda x, y: (x, np.eye(10)[y]), "one-hot"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(digits, spoil, message):
    model, bad = plain_lenet(), spoil(*digits)
    for call in (
        lambda: model.fit(*bad),
        lambda: model.fit(*digits, validation_data=bad),
        lambda: model.evaluate(*bad),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert_same_weights(model, plain_lenet())


def test_a_model_expects_the_scale_it_was_trained_on(digits, trained):
    x, y = digits
    standard = (x / 255 - 0.1307) / 0.3081
    other = plain_lenet()
    other.fit(standard, y, verbose=False)
    for model, images in (
        (trained, standard),
        (trained, x / 127.5 - 1),
        (other, x),
        (other, x / 255),
    ):
        with pytest.raises(ValueError, match="normalise them as the training images"):
            model.predict(images[:1])
    other.load_state_dict(other.state_dict())
    for model, images in (other, np.maximum(x[:1], 9)), (trained, x // 16):
        with pytest.raises(ValueError, match="wrong scale"):
            model.predict(images)
    other.input = dataclasses.replace(other.input, range=None)
    assert other.predict(x).shape == (300,)


def test_blank_faint_and_noisy_images_are_not_refused(digits, trained):
    x = digits[0]
    noise = np.random.default_rng(0).normal(0, 0.5, x.shape)
    for images in x * 0, x[:3] // 20, 255 - x, x > 0, x / 255 + noise:
        assert np.isfinite(trained.logits(images)).all()


A = np.ones((2, 3, 6, 6), np.float32)
W = np.ones((4, 3, 3, 3), np.float32)


def network(*layers, shape=(1, 8, 8)):
    return lambda: pylenet.Sequential(layers, shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (network(), "1 to 1000 layers"),
        (network(nn.ReLU), "layer 0 must be something like"),
        (network(nn.ReLU(), nn.Conv2d(1, 9)), r"layer 1, Conv2d.*\(1, 8, 8\).* larger"),
        (network(nn.Dense(3)), "Flatten"),
        (network(nn.Flatten(), nn.MaxPool2d(2)), "needs maps"),
        (network(nn.Conv2d(2, 3)), "one value for each class"),
        (network(nn.Dense(2**20), shape=(2**20,)), "limit"),
        (network(nn.Flatten(), shape=(1, 2**20, 2**20)), "limit"),
        (network(nn.Flatten(), shape=(1, 0, 3)), "whole number"),
        (lambda: pylenet.Sequential(nn.ReLU()), "list of layers"),
        (lambda: pylenet.load(None), "file name"),
        (lambda: ops.update(optim.Adam(), A, A, state=A), "state must"),
        (lambda: nn.Conv2d(0, 3), "out_channels"),
        (lambda: nn.Conv2d(1, 3, stride=0), "stride"),
        (lambda: nn.Conv2d(1, 3, padding="same"), "padding"),
        (lambda: nn.Dropout(1), "p must"),
        (lambda: optim.SGD(float("nan")), "lr"),
        (lambda: optim.Adam(betas=(0.9, 1)), "betas"),
        (lambda: pylenet.models.lenet5(activation="gelu"), "gelu"),
        (lambda: pylenet.models.lenet5(seed=-1), "seed"),
        (lambda: pylenet.models.lenet5(device="tpu"), "tpu"),
        (lambda: plain_lenet().fit(A, [0, 1], optimizer="adam"), "optimizer"),
        (lambda: plain_lenet().fit(A, [0, 1], batch_size=0), "batch_size"),
        (lambda: plain_lenet().load_state_dict({}), "missing.*0.weight"),
        (lambda: pylenet.set_num_threads(0), "threads"),
        (lambda: pylenet.set_isa("mmx"), "portable"),
        (lambda: ops.conv2d(A[0], W), r"\(N, C, H, W\)"),
        (lambda: ops.conv2d(A, W[:, :2]), r"w must have shape \(4, 3, 3, 3\)"),
        (lambda: ops.conv2d(A, W, np.ones(3)), "b must have shape"),
        (lambda: ops.conv2d(A, W, padding=2**15), "limit"),
        (lambda: ops.conv2d(A[:0], W), "empty"),
        (lambda: ops.conv2d_backward(A, W, A), "dout must have shape"),
        (lambda: ops.dense(A, W), r"\(N, I\)"),
        (lambda: ops.max_pool2d(A[:, :, :1]), "window"),
        (lambda: ops.relu_backward(A, A[:1]), "dout must have shape"),
        (lambda: ops.tanh("text"), "real numbers"),
        (lambda: ops.softmax_cross_entropy(np.ones((2, 3)), [0, 3]), "label 3"),
        (lambda: ops.update(optim.SGD(), A, W), "dw must have shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
