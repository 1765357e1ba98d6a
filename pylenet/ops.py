"""Single kernels on NCHW arrays, computed in float32.

NumPy arrays run on the CPU. CuPy arrays, and other GPU arrays through DLPack, run on CuPy's current
stream and give CuPy arrays.
Each `NAME_backward` takes the forward call's arrays, then `dout`, then its options.
`pylenet.reference` has the same functions in plain NumPy.
"""

import functools
from typing import Any

import numpy as np

from . import _arrays
from . import layers as nn
from ._backend import Images, backend_of, to_host
from ._plan import Plan, padded
from ._settings import instance, whole
from ._types import Array, Pair, Shape
from .distortions import Distortion
from .inputs import Input
from .losses import CrossEntropy, Loss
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

_ROW = 4096  # an activation takes any array as rows of this many values, which stay in cache
_plan = functools.lru_cache(256)(lambda layer, shape: Plan([layer], shape))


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
    call = _Call(a=a, w=w, b=b)
    unit_biases = b is not None and call.arrays["b"].ndim == 3
    return call.forward(_conv(call, stride, padding, padding_value, connections, unit_biases))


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
    call = _Call(a=a, w=w, dout=dout)
    return call.backward(_conv(call, stride, padding, padding_value, connections, unit_biases))


def dense(a: Any, w: Any, b: Any = None) -> Array:
    """(N, I) with weights (O, I) and biases (O,) gives (N, O)."""
    call = _Call(a=a, w=w, b=b)
    return call.forward(_dense(call))


def dense_backward(a: Any, w: Any, dout: Any) -> tuple[Array, ...]:
    """The gradients of a, w and the biases."""
    call = _Call(a=a, w=w, dout=dout)
    return call.backward(_dense(call))


def subsample(a: Any, w: Any, b: Any) -> Array:
    """Each 2x2 block's sum, times w and plus b, which are (C,)."""
    return _Call(a=a, w=w, b=b).forward(nn.Subsample())


def subsample_backward(a: Any, w: Any, dout: Any) -> tuple[Array, ...]:
    """The gradients of a, w and the biases."""
    return _Call(a=a, w=w, dout=dout).backward(nn.Subsample())


def rbf(a: Any, centres: Any) -> Array:
    """Minus the squared distance from each row of a, (N, I), to each of the centres, (O, I)."""
    call = _Call(a=a, centres=centres)
    return call.forward(nn.RBF(to_host(call.ranked("centres", "(O, I)"))))


def rbf_backward(a: Any, centres: Any, dout: Any) -> Array:
    call = _Call(a=a, centres=centres, dout=dout)
    return call.backward(nn.RBF(to_host(call.ranked("centres", "(O, I)"))))[0]


def avg_pool2d(a: Any, size: int = 2) -> Array:
    return _Call(a=a).forward(nn.AvgPool2d(size))


def avg_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Array:
    return _Call(a=a, dout=dout).backward(nn.AvgPool2d(size))[0]


def max_pool2d(a: Any, size: int = 2) -> Array:
    return _Call(a=a).forward(nn.MaxPool2d(size))


def max_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Array:
    """Of equal maxima, the first takes the gradient."""
    return _Call(a=a, dout=dout).backward(nn.MaxPool2d(size))[0]


def tanh(a: Any) -> Array:
    return _Call(a=a).elementwise(nn.Tanh())


def tanh_backward(a: Any, dout: Any) -> Array:
    return _Call(a=a, dout=dout).elementwise(nn.Tanh())


def scaled_tanh(a: Any, amplitude: float = 1.7159, slope: float = 2 / 3) -> Array:
    return _Call(a=a).elementwise(nn.ScaledTanh(amplitude, slope))


def scaled_tanh_backward(
    a: Any, dout: Any, amplitude: float = 1.7159, slope: float = 2 / 3
) -> Array:
    return _Call(a=a, dout=dout).elementwise(nn.ScaledTanh(amplitude, slope))


def sigmoid(a: Any) -> Array:
    return _Call(a=a).elementwise(nn.Sigmoid())


def sigmoid_backward(a: Any, dout: Any) -> Array:
    return _Call(a=a, dout=dout).elementwise(nn.Sigmoid())


def relu(a: Any) -> Array:
    return _Call(a=a).elementwise(nn.ReLU())


def relu_backward(a: Any, dout: Any) -> Array:
    return _Call(a=a, dout=dout).elementwise(nn.ReLU())


def leaky_relu(a: Any, slope: float = 0.01) -> Array:
    return _Call(a=a).elementwise(nn.LeakyReLU(slope))


def leaky_relu_backward(a: Any, dout: Any, slope: float = 0.01) -> Array:
    return _Call(a=a, dout=dout).elementwise(nn.LeakyReLU(slope))


def dropout(a: Any, p: float, seed: int) -> Array:
    """Dropout as in training. The mask depends on the seed and on each value's place."""
    return _Call(a=a).forward(nn.Dropout(p), whole("seed", seed, 0, 2**64 - 1))


def dropout_backward(a: Any, dout: Any, p: float, seed: int) -> Array:
    return _Call(a=a, dout=dout).backward(nn.Dropout(p), whole("seed", seed, 0, 2**64 - 1))[0]


def warp(
    a: Any,
    crop: int = 0,
    resize: Pair | None = None,
    pad: int = 0,
    distortion: Distortion | None = None,
    seed: int = 0,
) -> Array:
    """Images (N, C, H, W) as `Input` reshapes them, and as a first training step distorts them."""
    call, input = _Call(a=a), Input(crop=crop, resize=resize, pad=pad)
    a = call.ranked("a", "(N, C, H, W)")
    distortion = instance(
        "distortion", distortion or Distortion(), Distortion, "Distortion(shift=2)"
    )
    plan = _plan(nn.Flatten(), input._prepared_shape(a.shape[1:]))
    images, out = (
        Images(a, warp=input._warp(a.shape[1:], distortion)),
        call.backend.empty((len(a), *plan.shapes[0])),
    )
    call.backend.forward(
        plan, call.backend.zeros(0), images, whole("seed", seed, 0, 2**64 - 1), out
    )
    return out


def softmax_cross_entropy(logits: Any, labels: Any, label_smoothing: float = 0.0) -> float:
    """The mean loss of logits (N, classes) against class numbers (N,)."""
    return loss_and_gradient(CrossEntropy(label_smoothing), logits, labels)[0]


def softmax_cross_entropy_backward(logits: Any, labels: Any, label_smoothing: float = 0.0) -> Array:
    return loss_and_gradient(CrossEntropy(label_smoothing), logits, labels)[1]


def loss_and_gradient(loss: Loss, out: Any, labels: Any, rbf: bool = False) -> tuple[float, Array]:
    """Any of `pylenet.losses`. `rbf` says that `out` comes from an RBF layer."""
    scoring = instance("loss", loss, Loss, "losses.MSE()")._scoring(rbf)
    backend = backend_of(logits=out, labels=labels)
    out = _Call(logits=out).ranked("logits", "(N, classes)")
    classes = whole("the number of classes", out.shape[1], 1, 2**24)
    total, _, dout = backend.score(scoring, out, _arrays.labels(labels, len(out), classes, backend))
    return total / len(out), dout


def update(
    optimizer: Optimizer, w: Any, dw: Any, state: dict[str, Array] | None = None, step: int = 0
) -> tuple[Array, dict[str, Array]]:
    """One step, counted from zero. Returns the new weights, and the state for the next step."""
    rule = instance("optimizer", optimizer, Optimizer, "optim.Adam()")._rule()
    if state is not None and not (isinstance(state, dict) and set(state) in (set(), {*rule.state})):
        raise ValueError(f"state must be None, or a dict of {rule.state} from the last step")
    if isinstance(optimizer, LevenbergMarquardt) and not state:
        raise ValueError('state must hold "step_size", which is 1 / (mu + curvature)')
    call = _Call(w=w, dw=dw, **(state or {}))
    backend, w = call.backend, call.arrays["w"]
    names, size = ("w", "dw", *rule.state), padded(w.size)
    flat = backend.zeros(len(names) * size)
    rows = {n: flat[i * size :][: w.size].reshape(w.shape) for i, n in enumerate(names)}
    for name in call.arrays:
        rows[name][...] = call.shaped(name, w.shape)
    rates = backend.to_device(rule.rates(np.array([optimizer.lr]), whole("step", step, 0)))
    backend.update(rule, rates, flat[size : 2 * size], flat[:size], flat[2 * size :])
    return rows["w"], {name: rows[name] for name in rule.state}


def _conv(call: "_Call", *options: Any) -> nn.Layer:
    maps, _, height, width = call.ranked("w", "(O, C, KH, KW)").shape
    return nn.Conv2d(maps, (height, width), *options)


def _dense(call: "_Call") -> nn.Layer:
    call.ranked("a", "(N, I)")
    return nn.Dense(len(call.ranked("w", "(O, I)")))


class _Call:
    """The arrays of one call, checked, and a one-layer network to run them through."""

    def __init__(self, **given: Any) -> None:
        if given.get("b", ...) is None:
            del given["b"]
        self.backend = backend_of(**given)
        self.arrays = {k: _arrays.contiguous(_arrays.numeric(k, v)) for k, v in given.items()}

    def ranked(self, name: str, form: str) -> Array:
        array = self.arrays[name]
        if array.ndim != form.count(",") + 1:
            raise ValueError(f"{name} must have shape {form}, not {array.shape}")
        return array

    def shaped(self, name: str, shape: Shape) -> Array:
        array = self.arrays[name]
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {shape} here, not {array.shape}")
        return array

    def forward(self, layer: nn.Layer, seed: int | None = None) -> Array:
        a, plan, params = self._network(layer)
        out = self.backend.empty((len(a), *plan.shapes[1]))
        self.backend.forward(plan, params, Images(a), seed, out)
        return out

    def backward(self, layer: nn.Layer, seed: int = 0) -> tuple[Array, ...]:
        a, plan, params = self._network(layer)
        dout, da = self.shaped("dout", (len(a), *plan.shapes[1])), self.backend.empty(a.shape)
        gradient = self.backend.backward(plan, params, Images(a), seed, dout, da)
        self._disconnect(plan, gradient)
        return da, *(view.copy() for view in plan.views(gradient).values())

    def elementwise(self, layer: nn.Layer) -> Array:
        """The activation of `a`, or the gradient of `a` if there is a `dout`."""
        a, backend = self.arrays["a"], self.backend
        dout = self.shaped("dout", a.shape) if "dout" in self.arrays else None
        out = backend.empty(a.shape)
        split = a.size // _ROW * _ROW
        for part, row in (slice(split), _ROW), (slice(split, None), a.size - split):
            values, result = a.reshape(-1)[part], out.reshape(-1)[part]
            if not values.size:
                continue
            plan, images = _plan(layer, (row,)), Images(values.reshape(-1, row))
            if dout is None:
                backend.forward(plan, values, images, None, result)  # reads no parameters
            else:
                backend.backward(plan, values, images, 0, dout.reshape(-1)[part], result)
        return out

    def _network(self, layer: nn.Layer) -> tuple[Array, Plan, Array]:
        a = self.arrays["a"]
        if not isinstance(layer, nn.Dropout | nn.Dense | nn.RBF):
            self.ranked("a", "(N, C, H, W)")
        whole("the number of images in a", a.shape[0] if a.ndim else 0, 1)
        plan = _plan(layer, a.shape[1:])
        params = self.backend.zeros(plan.size)
        for name, view in zip("wb", plan.views(params).values(), strict=False):
            if name in self.arrays:
                view[...] = self.shaped(name, view.shape)
        if plan.centres is not None:
            params[...] = self.backend.to_device(plan.constants())
        self._disconnect(plan, params)
        return a, plan, params

    def _disconnect(self, plan: Plan, flat: Array) -> None:
        for key, present in plan.wiring.items():
            view = plan.views(flat)[key]
            view *= self.backend.to_device(present)
