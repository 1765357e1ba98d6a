"""Single kernels on NCHW arrays, computed in float32.

NumPy arrays run on the CPU. CuPy arrays, and other GPU arrays through DLPack, run on CuPy's current
stream and give CuPy arrays.
Each `NAME_backward` takes the forward call's arrays, then `dout`, then its options.
`pylenet.reference` has the same functions in plain NumPy.
"""

from typing import Any

import numpy as np

from . import _arrays
from . import _operations as op
from . import layers as nn
from ._backend import backend_of
from ._jobs import run
from ._settings import instance, whole
from ._types import Array, Pair
from .distortions import Distortion
from .losses import Loss
from .optim import LevenbergMarquardt, Optimizer

__all__ = [
    "avg_pool2d",
    "avg_pool2d_backward",
    "conv2d",
    "conv2d_backward",
    "dense",
    "dense_backward",
    "dropout",
    "dropout_backward",
    "leaky_relu",
    "leaky_relu_backward",
    "loss_and_gradient",
    "max_pool2d",
    "max_pool2d_backward",
    "rbf",
    "rbf_backward",
    "relu",
    "relu_backward",
    "scaled_tanh",
    "scaled_tanh_backward",
    "sigmoid",
    "sigmoid_backward",
    "softmax_cross_entropy",
    "softmax_cross_entropy_backward",
    "subsample",
    "subsample_backward",
    "tanh",
    "tanh_backward",
    "update",
    "warp",
]


def conv2d(
    a: Any,
    w: Any,
    b: Any = None,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    padding_value: float = 0.0,
    connections: Any = None,
) -> Array:
    """(N, C, H, W) with weights (O, C, KH, KW) gives (N, O, H', W'). b is (O,) or (O, H', W')."""
    return run(op.CONV, (stride, padding, padding_value, connections), a, w, b)


def conv2d_backward(
    a: Any,
    w: Any,
    dout: Any,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    padding_value: float = 0.0,
    connections: Any = None,
    unit_biases: bool = False,
) -> tuple[Array, ...]:
    """The gradients of a, w and the biases."""
    options = stride, padding, padding_value, connections, unit_biases
    return run(op.CONV_BACKWARD, options, a, w, dout)


def dense(a: Any, w: Any, b: Any = None) -> Array:
    """(N, I) with weights (O, I) and biases (O,) gives (N, O)."""
    return run(op.DENSE, (), a, w, b)


def dense_backward(a: Any, w: Any, dout: Any) -> tuple[Array, ...]:
    """The gradients of a, w and the biases."""
    return run(op.DENSE_BACKWARD, (), a, w, dout)


def subsample(a: Any, w: Any, b: Any) -> Array:
    """Each 2x2 block's sum, times w and plus b, which are (C,)."""
    return run(op.SUBSAMPLE, (), a, w, b)


def subsample_backward(a: Any, w: Any, dout: Any) -> tuple[Array, ...]:
    """The gradients of a, w and the biases."""
    return run(op.SUBSAMPLE_BACKWARD, (), a, w, dout)


def rbf(a: Any, centres: Any) -> Array:
    """Minus the squared distance from each row of a, (N, I), to each of the centres, (O, I)."""
    return run(op.RBF, (), a, centres)


def rbf_backward(a: Any, centres: Any, dout: Any) -> Array:
    return run(op.RBF_BACKWARD, (), a, centres, dout)


def avg_pool2d(a: Any, size: int = 2) -> Array:
    return run(op.POOL, (nn.AvgPool2d, size), a)


def avg_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Array:
    return run(op.POOL_BACKWARD, (nn.AvgPool2d, size), a, dout)


def max_pool2d(a: Any, size: int = 2) -> Array:
    return run(op.POOL, (nn.MaxPool2d, size), a)


def max_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Array:
    """Of equal maxima, the first takes the gradient."""
    return run(op.POOL_BACKWARD, (nn.MaxPool2d, size), a, dout)


def tanh(a: Any) -> Array:
    return run(op.ACTIVATION, (nn.Tanh,), a)


def tanh_backward(a: Any, dout: Any) -> Array:
    return run(op.ACTIVATION_BACKWARD, (nn.Tanh,), a, dout)


def scaled_tanh(a: Any, amplitude: float = 1.7159, slope: float = 2 / 3) -> Array:
    return run(op.ACTIVATION, (nn.ScaledTanh, amplitude, slope), a)


def scaled_tanh_backward(
    a: Any, dout: Any, amplitude: float = 1.7159, slope: float = 2 / 3
) -> Array:
    return run(op.ACTIVATION_BACKWARD, (nn.ScaledTanh, amplitude, slope), a, dout)


def sigmoid(a: Any) -> Array:
    return run(op.ACTIVATION, (nn.Sigmoid,), a)


def sigmoid_backward(a: Any, dout: Any) -> Array:
    return run(op.ACTIVATION_BACKWARD, (nn.Sigmoid,), a, dout)


def relu(a: Any) -> Array:
    return run(op.ACTIVATION, (nn.ReLU,), a)


def relu_backward(a: Any, dout: Any) -> Array:
    return run(op.ACTIVATION_BACKWARD, (nn.ReLU,), a, dout)


def leaky_relu(a: Any, slope: float = 0.01) -> Array:
    return run(op.ACTIVATION, (nn.LeakyReLU, slope), a)


def leaky_relu_backward(a: Any, dout: Any, slope: float = 0.01) -> Array:
    return run(op.ACTIVATION_BACKWARD, (nn.LeakyReLU, slope), a, dout)


def dropout(a: Any, p: float, seed: int) -> Array:
    """Dropout as in training. The mask depends on the seed and on each value's place."""
    return run(op.DROPOUT, (p,), a, seed)


def dropout_backward(a: Any, dout: Any, p: float, seed: int) -> Array:
    return run(op.DROPOUT_BACKWARD, (p,), a, dout, seed)


def warp(
    a: Any,
    crop: int = 0,
    resize: Pair | None = None,
    pad: int = 0,
    distortion: Distortion | None = None,
    seed: int = 0,
) -> Array:
    """Images (N, C, H, W) as `Input` reshapes them, and as a first training step distorts them."""
    return run(op.WARP, (crop, resize, pad, distortion), a, seed)


def softmax_cross_entropy(logits: Any, labels: Any, label_smoothing: float = 0.0) -> float:
    """The mean loss of logits (N, classes) against class numbers (N,)."""
    return run(op.CROSS_ENTROPY, (label_smoothing, False), logits, labels)


def softmax_cross_entropy_backward(logits: Any, labels: Any, label_smoothing: float = 0.0) -> Array:
    return run(op.CROSS_ENTROPY, (label_smoothing, True), logits, labels)[1]


def loss_and_gradient(loss: Loss, out: Any, labels: Any, rbf: bool = False) -> tuple[float, Array]:
    """Any of `pylenet.losses`. `rbf` says that `out` comes from an RBF layer."""
    return run(op.SCORE, (loss, rbf), out, labels)


def update(
    optimizer: Optimizer, w: Any, dw: Any, state: dict[str, Array] | None = None, step: int = 0
) -> tuple[Array, dict[str, Array]]:
    """One step, counted from zero. Returns the new weights, and the state for the next step."""
    rule = instance("optimizer", optimizer, Optimizer, "optim.Adam()")._rule()
    if state is not None and not (isinstance(state, dict) and set(state) in (set(), {*rule.state})):
        raise ValueError(f"state must be None, or a dict of {rule.state} from the last step")
    if isinstance(optimizer, LevenbergMarquardt) and not state:
        raise ValueError('state must hold "step_size", which is 1 / (mu + curvature)')
    backend = backend_of(w=w)
    if not state:
        zeros = backend.zeros((w := _arrays.numeric("w", w)).size).reshape(w.shape)
        state = dict.fromkeys(rule.state, zeros)
    rates = np.array((optimizer.lr, *rule.corrections(whole("step", step, 0) + 1)), np.float32)
    arrays = [state[name] for name in rule.state]
    new = run(op.update(rule.state), (rule,), w, *arrays, dw, backend.to_device(rates))
    return (new[0], dict(zip(rule.state, new[1:], strict=True))) if rule.state else (new, {})
