"""What each function of `pylenet.ops` takes, and the checks that turn its call into a `Job`."""

import functools
from typing import Any

import numpy as np

from . import _arrays
from . import layers as nn
from ._jobs import Call, Job, Kind, Operation, plan_of
from ._settings import instance, whole
from ._types import Pair
from .distortions import Distortion
from .inputs import Input
from .losses import CrossEntropy, Loss
from .optim import Rule

_MAPS = "(N, C, H, W)"


def _layer(kind: Kind, layer: nn.Layer, call: Call) -> Job:
    """One layer's forward pass or, if there is a `dout`, its backward pass."""
    shape = call.values["a"].shape
    images = whole("the number of images in a", shape[0] if shape else 0, 1)
    plan = plan_of(layer, shape[1:])
    out, parameters = (images, *plan.shapes[1]), [*plan.parameter_shapes.values()]
    for name, expected in zip(("dout", "w", "b"), (out, *parameters), strict=False):
        call.require(name, expected)
    backward = "dout" in call.values
    return Job(kind, call.shapes, [shape, *parameters] if backward else [out], plan, backward)


def _conv(call: Call, *options: Any) -> Job:
    call.ranked("a", _MAPS)
    maps, _, height, width = call.ranked("w", "(O, C, KH, KW)")
    if call.values.get("b") is not None:
        options = *options, call.values["b"].ndim == 3  # unit biases
    return _layer(Kind.NETWORK, nn.Conv2d(maps, (height, width), *options), call)


def _dense(call: Call) -> Job:
    call.ranked("a", "(N, I)")
    return _layer(Kind.DENSE, nn.Dense(call.ranked("w", "(O, I)")[0]), call)


def _subsample(call: Call) -> Job:
    call.ranked("a", _MAPS)
    return _layer(Kind.NETWORK, nn.Subsample(), call)


def _rbf(call: Call) -> Job:
    return _layer(Kind.NETWORK, nn.RBF(np.zeros(call.ranked("centres", "(O, I)"))), call)


def _pool(call: Call, layer: type[nn.AvgPool2d | nn.MaxPool2d], size: int) -> Job:
    call.ranked("a", _MAPS)
    return _layer(Kind.POOL, layer(size), call)


def _dropout(call: Call, p: float) -> Job:
    return _layer(Kind.ELEMENTWISE, nn.Dropout(p), call)


def _activation(call: Call, layer: type[nn.Layer], *options: float) -> Job:
    call.require("dout", shape := call.shapes[0])
    plan = plan_of(layer(*options), (1,))
    return Job(Kind.ELEMENTWISE, call.shapes, [shape], plan, "dout" in call.values)


def _warp(call: Call, crop: int, resize: Pair | None, pad: int, distortion: Any) -> Job:
    input, (images, *_) = Input(crop=crop, resize=resize, pad=pad), call.ranked("a", _MAPS)
    most = instance("distortion", distortion or Distortion(), Distortion, "Distortion(shift=2)")
    shape = call.shapes[0][1:]
    plan, warp = plan_of(nn.Flatten(), input._prepared_shape(shape)), input._warp(shape, most)
    kind = Kind.WARP if warp else Kind.ELEMENTWISE  # a copy
    return Job(kind, call.shapes, [(images, *plan.shapes[0])], plan, warp=warp)


def _score(call: Call, loss: Loss, rbf: bool, gradient: bool = True) -> Job:
    scoring = instance("loss", loss, Loss, "losses.MSE()")._scoring(rbf)
    rows, classes = call.ranked("logits", "(N, classes)")
    whole("the number of classes", classes, 1, 2**24)
    call.values["labels"] = _arrays.labels(call.values["labels"], rows, classes, call.backend)
    return Job(Kind.SCORE, call.shapes, call.shapes if gradient else [], rule=scoring)


def _cross_entropy(call: Call, label_smoothing: float, gradient: bool) -> Job:
    return _score(call, CrossEntropy(label_smoothing), False, gradient)


def _update(call: Call, rule: Rule) -> Job:
    for name in *rule.state, "dw":
        call.require(name, call.shapes[0])
    return Job(Kind.UPDATE, call.shapes, call.shapes[:-2], rule=rule)


@functools.cache
def update(state: tuple[str, ...]) -> Operation:
    return Operation(" ".join(["w", *state, "dw", "rates"]), _update)


CONV, CONV_BACKWARD = Operation("a w b", _conv), Operation("a w dout", _conv)
DENSE, DENSE_BACKWARD = Operation("a w b", _dense), Operation("a w dout", _dense)
SUBSAMPLE, SUBSAMPLE_BACKWARD = Operation("a w b", _subsample), Operation("a w dout", _subsample)
RBF, RBF_BACKWARD = Operation("a centres", _rbf), Operation("a centres dout", _rbf)
POOL, POOL_BACKWARD = Operation("a", _pool), Operation("a dout", _pool)
DROPOUT, DROPOUT_BACKWARD = Operation("a seed", _dropout), Operation("a dout seed", _dropout)
ACTIVATION, ACTIVATION_BACKWARD = Operation("a", _activation), Operation("a dout", _activation)
WARP = Operation("a seed", _warp)
SCORE = Operation("logits labels", _score)
CROSS_ENTROPY = Operation("logits labels", _cross_entropy)
