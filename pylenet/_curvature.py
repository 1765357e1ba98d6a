"""Diagonal Gauss-Newton second derivatives, back-propagated by the kernels."""

import functools

import numpy as np

from ._backend import Images, to_host
from ._plan import Plan
from ._types import Array
from ._weights import Weights
from .losses import Loss
from .reference import loss_curvature


@functools.lru_cache(8)
def _before_rbf(plan: Plan) -> Plan:
    return Plan(plan.layers[:-1], plan.shapes[0]) if plan.centres is not None else plan


def curvature(weights: Weights, images: Images, loss: Loss, seed: int) -> Array:
    """The mean over the images, laid out like the parameters, on the host.

    The recursion starts from the loss's exact second derivative at the outputs, or at an RBF
    layer's inputs. That is a few values an image, so NumPy does it.
    """
    backend, body, params = weights.backend, _before_rbf(weights.plan), weights.params
    out = backend.empty((len(images.pixels), body.outputs))
    backend.forward(body, params, images, seed, out)
    start = loss_curvature(loss, to_host(out), weights.plan.centres) / len(out)
    squares = backend.zeros(params.size)
    with np.errstate(over="ignore"):
        squares[...] = params * params
        dout = backend.to_device(start.astype(np.float32))
    flat = np.zeros(params.size, np.float32)
    flat[: body.size] = to_host(backend.backward(body, params, images, seed, dout, None, squares))
    return np.maximum(flat, 0, out=flat)  # rounding can leave a sum of squares just below zero
