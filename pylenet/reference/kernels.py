"""Each layer, forward and backward."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._types import Array, Pair
from .basics import f64, uniform


def _pair(n: int | Pair) -> Pair:
    return n if isinstance(n, tuple) else (n, n)


# Convolution: each tap of the kernel sees a shifted window of the padded input.


def _pad(a: Any, padding: int | Pair, value: float) -> Any:
    py, px = _pair(padding)
    return np.pad(f64(a), [(0, 0), (0, 0), (py, py), (px, px)], constant_values=value)


def _wired(w: Any, connections: Any) -> Any:
    """The weights, with zeros for the kernels that a connection table leaves out."""
    wired = f64(w) if connections is None else np.zeros_like(f64(w))
    for output, inputs in enumerate(() if connections is None else connections):
        wired[output, list(inputs)] = f64(w)[output, list(inputs)]
    return wired


def _taps(padded: Array, w: Array, stride: int | Pair) -> Iterator[tuple[Any, Any]]:
    """For each tap, its index in the weights and the index of its window."""
    (sy, sx), (rows, cols), (height, width) = _pair(stride), padded.shape[2:], w.shape[2:]
    for y, x in np.ndindex(height, width):
        yield (
            np.s_[..., y, x],
            np.s_[..., y : rows - height + y + 1 : sy, x : cols - width + x + 1 : sx],
        )


def conv2d(
    a: Any,
    w: Any,
    b: Any = None,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    padding_value: float = 0.0,
    connections: Any = None,
) -> Any:
    a, w = _pad(a, padding, padding_value), _wired(w, connections)
    out = sum(
        np.einsum("nchw,oc->nohw", a[window], w[tap], optimize=True)
        for tap, window in _taps(a, w, stride)
    )
    return out if b is None else out + (f64(b)[:, None, None] if np.ndim(b) == 1 else f64(b))


def conv2d_backward(
    a: Any,
    w: Any,
    dout: Any,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    padding_value: float = 0.0,
    connections: Any = None,
    unit_biases: bool = False,
) -> tuple[Any, Any, Any]:
    padded, w, dout = _pad(a, padding, padding_value), _wired(w, connections), f64(dout)
    da, dw = np.zeros_like(padded), np.zeros_like(w)
    for tap, window in _taps(padded, w, stride):
        dw[tap] = np.einsum("nohw,nchw->oc", dout, padded[window], optimize=True)
        da[window] += np.einsum("nohw,oc->nchw", dout, w[tap], optimize=True)
    (py, px), (rows, cols) = _pair(padding), np.shape(a)[2:]
    db = dout.sum(0 if unit_biases else (0, 2, 3))
    return da[..., py : py + rows, px : px + cols], _wired(dw, connections), db


def dense(a: Any, w: Any, b: Any = None) -> Any:
    return f64(a) @ f64(w).T + (0 if b is None else f64(b))


def dense_backward(a: Any, w: Any, dout: Any) -> tuple[Any, Any, Any]:
    dout = f64(dout)
    return dout @ f64(w), dout.T @ f64(a), dout.sum(0)


def rbf(a: Any, centres: Any) -> Any:
    return -((f64(a)[:, None] - f64(centres)) ** 2).sum(2)


def rbf_backward(a: Any, centres: Any, dout: Any) -> Any:
    return (-2 * (f64(a)[:, None] - f64(centres)) * f64(dout)[..., None]).sum(1)


# Pooling: each place in a block, in reading order, is a strided view of the input.


def _places(a: Any, size: int) -> list[Any]:
    rows, cols = (n // size * size for n in a.shape[2:])
    return [a[..., y:rows:size, x:cols:size] for y, x in np.ndindex(size, size)]


def avg_pool2d(a: Any, size: int = 2) -> Any:
    return sum(_places(f64(a), size)) / size**2


def avg_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Any:
    da = np.zeros_like(f64(a))
    for place in _places(da, size):
        place[...] = f64(dout) / size**2
    return da


def max_pool2d(a: Any, size: int = 2) -> Any:
    return np.stack(_places(f64(a), size)).max(0)


def max_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Any:
    da, winner = np.zeros_like(f64(a)), np.stack(_places(f64(a), size)).argmax(0)
    for i, place in enumerate(_places(da, size)):
        place[...] = np.where(winner == i, f64(dout), 0)
    return da


def subsample(a: Any, w: Any, b: Any) -> Any:
    return 4 * avg_pool2d(a) * f64(w)[:, None, None] + f64(b)[:, None, None]


def subsample_backward(a: Any, w: Any, dout: Any) -> tuple[Any, Any, Any]:
    da = avg_pool2d_backward(a, 4 * f64(w)[:, None, None] * dout)
    return da, (4 * avg_pool2d(a) * dout).sum((0, 2, 3)), f64(dout).sum((0, 2, 3))


# Activations.


def tanh(a: Any) -> Any:
    return np.tanh(f64(a))


def tanh_backward(a: Any, dout: Any) -> Any:
    return (1 - tanh(a) ** 2) * dout


def scaled_tanh(a: Any, amplitude: float = 1.7159, slope: float = 2 / 3) -> Any:
    return amplitude * tanh(slope * f64(a))


def scaled_tanh_backward(a: Any, dout: Any, amplitude: float = 1.7159, slope: float = 2 / 3) -> Any:
    return amplitude * slope * tanh_backward(slope * f64(a), dout)


def sigmoid(a: Any) -> Any:
    return np.exp(-np.logaddexp(0, -f64(a)))


def sigmoid_backward(a: Any, dout: Any) -> Any:
    y = sigmoid(a)
    return y * (1 - y) * dout


def relu(a: Any) -> Any:
    return np.maximum(f64(a), 0)


def relu_backward(a: Any, dout: Any) -> Any:
    return np.where(f64(a) > 0, f64(dout), 0)


def leaky_relu(a: Any, slope: float = 0.01) -> Any:
    return np.where(f64(a) > 0, 1, slope) * f64(a)


def leaky_relu_backward(a: Any, dout: Any, slope: float = 0.01) -> Any:
    return np.where(f64(a) > 0, 1, slope) * f64(dout)


# Dropout: the mask is a hash of the seed, the step, the layer and each value's place.


def dropout(a: Any, p: float, seed: int, step: int = 0, layer: int = 0) -> Any:
    a = f64(a)
    threshold = int(np.float32(p) * 2**24) / 2**24
    return a * (uniform(a, seed, step, layer) >= threshold) / (1 - p)


def dropout_backward(a: Any, dout: Any, p: float, seed: int, step: int = 0, layer: int = 0) -> Any:
    return dropout(dout, p, seed, step, layer)
