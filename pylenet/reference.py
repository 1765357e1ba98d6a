"""Every kernel in plain float64 NumPy: the truth that the fast ones are checked against.

The functions match `pylenet.ops`. Each `NAME_backward` takes the forward call's arrays, then
`dout`, the gradient of the loss with respect to the output. Given CuPy arrays, they run on CuPy.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import layers as nn
from . import optim
from ._types import Array, Pair
from .losses import CrossEntropy, Loss


def _f64(a: Any) -> Any:
    return a.astype(np.float64, copy=False) if hasattr(a, "astype") else np.asarray(a, np.float64)


def _pair(n: int | Pair) -> Pair:
    return n if isinstance(n, tuple) else (n, n)


# Convolution: each tap of the kernel sees a shifted window of the padded input.


def _pad(a: Any, padding: int | Pair) -> Any:
    py, px = _pair(padding)
    return np.pad(_f64(a), [(0, 0), (0, 0), (py, py), (px, px)])


def _taps(padded: Array, w: Array, stride: int | Pair) -> Iterator[tuple[Any, Any]]:
    """For each tap, its index in the weights and the index of its window."""
    (sy, sx), (rows, cols), (height, width) = _pair(stride), padded.shape[2:], w.shape[2:]
    for y, x in np.ndindex(height, width):
        yield (
            np.s_[..., y, x],
            np.s_[..., y : rows - height + y + 1 : sy, x : cols - width + x + 1 : sx],
        )


def conv2d(a: Any, w: Any, b: Any = None, stride: int | Pair = 1, padding: int | Pair = 0) -> Any:
    a, w = _pad(a, padding), _f64(w)
    out = sum(
        np.einsum("nchw,oc->nohw", a[window], w[tap], optimize=True)
        for tap, window in _taps(a, w, stride)
    )
    return out if b is None else out + _f64(b)[:, None, None]


def conv2d_backward(
    a: Any, w: Any, dout: Any, stride: int | Pair = 1, padding: int | Pair = 0
) -> tuple[Any, Any, Any]:
    padded, w, dout = _pad(a, padding), _f64(w), _f64(dout)
    da, dw = np.zeros_like(padded), np.zeros_like(w)
    for tap, window in _taps(padded, w, stride):
        dw[tap] = np.einsum("nohw,nchw->oc", dout, padded[window], optimize=True)
        da[window] += np.einsum("nohw,oc->nchw", dout, w[tap], optimize=True)
    (py, px), (rows, cols) = _pair(padding), np.shape(a)[2:]
    return da[..., py : py + rows, px : px + cols], dw, dout.sum((0, 2, 3))


def dense(a: Any, w: Any, b: Any = None) -> Any:
    return _f64(a) @ _f64(w).T + (0 if b is None else _f64(b))


def dense_backward(a: Any, w: Any, dout: Any) -> tuple[Any, Any, Any]:
    dout = _f64(dout)
    return dout @ _f64(w), dout.T @ _f64(a), dout.sum(0)


# Pooling: each place in a block, in reading order, is a strided view of the input.


def _places(a: Any, size: int) -> list[Any]:
    rows, cols = (n // size * size for n in a.shape[2:])
    return [a[..., y:rows:size, x:cols:size] for y, x in np.ndindex(size, size)]


def avg_pool2d(a: Any, size: int = 2) -> Any:
    return sum(_places(_f64(a), size)) / size**2


def avg_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Any:
    da = np.zeros_like(_f64(a))
    for place in _places(da, size):
        place[...] = _f64(dout) / size**2
    return da


def max_pool2d(a: Any, size: int = 2) -> Any:
    return np.stack(_places(_f64(a), size)).max(0)


def max_pool2d_backward(a: Any, dout: Any, size: int = 2) -> Any:
    da, winner = np.zeros_like(_f64(a)), np.stack(_places(_f64(a), size)).argmax(0)
    for i, place in enumerate(_places(da, size)):
        place[...] = np.where(winner == i, _f64(dout), 0)
    return da


# Activations.


def tanh(a: Any) -> Any:
    return np.tanh(_f64(a))


def tanh_backward(a: Any, dout: Any) -> Any:
    return (1 - tanh(a) ** 2) * dout


def sigmoid(a: Any) -> Any:
    return np.exp(-np.logaddexp(0, -_f64(a)))


def sigmoid_backward(a: Any, dout: Any) -> Any:
    y = sigmoid(a)
    return y * (1 - y) * dout


def relu(a: Any) -> Any:
    return np.maximum(_f64(a), 0)


def relu_backward(a: Any, dout: Any) -> Any:
    return np.where(_f64(a) > 0, _f64(dout), 0)


def leaky_relu(a: Any, slope: float = 0.01) -> Any:
    return np.where(_f64(a) > 0, 1, slope) * _f64(a)


def leaky_relu_backward(a: Any, dout: Any, slope: float = 0.01) -> Any:
    return np.where(_f64(a) > 0, 1, slope) * _f64(dout)


# Dropout: the mask is a hash of the seed, the step, the layer and each value's place.


def _mix(x: int) -> int:
    """The SplitMix64 step."""
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _scramble(x: Any) -> Any:
    """MurmurHash3's finaliser."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def _uniform(like: Any, seed: int, step: int, stream: int) -> Any:
    """A number in [0, 1), of 24 bits, for each value of `like`."""
    high, low = divmod(_mix(_mix(_mix(seed) + step) + stream), 2**32)
    places = np.arange(like.size, dtype=np.uint32, like=like).reshape(like.shape)
    return (_scramble(_scramble(places ^ np.uint32(low)) + np.uint32(high)) >> 8) / 2**24


def dropout(a: Any, p: float, seed: int, step: int = 0, layer: int = 0) -> Any:
    a = _f64(a)
    threshold = int(np.float32(p) * 2**24) / 2**24
    return a * (_uniform(a, seed, step, layer) >= threshold) / (1 - p)


def dropout_backward(a: Any, dout: Any, p: float, seed: int, step: int = 0, layer: int = 0) -> Any:
    return dropout(dout, p, seed, step, layer)


# The loss.


def _log_softmax(logits: Any) -> Any:
    shifted = _f64(logits) - _f64(logits).max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _targets(logits: Any, labels: Any, smoothing: float) -> Any:
    classes = np.arange(np.shape(logits)[1], like=_f64(logits))
    return (classes == _f64(labels).reshape(-1, 1)) * (1 - smoothing) + smoothing / len(classes)


def softmax_cross_entropy(logits: Any, labels: Any, label_smoothing: float = 0.0) -> float:
    return float(-(_targets(logits, labels, label_smoothing) * _log_softmax(logits)).sum(1).mean())


def softmax_cross_entropy_backward(logits: Any, labels: Any, label_smoothing: float = 0.0) -> Any:
    return (np.exp(_log_softmax(logits)) - _targets(logits, labels, label_smoothing)) / len(logits)


# The optimisers.


def update(
    optimizer: optim.Optimizer, w: Any, dw: Any, state: dict[str, Any] | None = None, step: int = 0
) -> tuple[Any, dict[str, Any]]:
    """One step, counted from zero. Returns the new weights, and the state for the next step."""
    w, g, state, lr = _f64(w), _f64(dw), state or {}, optimizer.lr
    if isinstance(optimizer, optim.AdamW):
        w = w * (1 - lr * optimizer.weight_decay)
    else:
        g = g + optimizer.weight_decay * w
    if isinstance(optimizer, optim.Adam):
        (beta1, beta2), t = optimizer.betas, step + 1
        mean = beta1 * state.get("mean", 0) + (1 - beta1) * g
        square = beta2 * state.get("square", 0) + (1 - beta2) * g**2
        move = mean / (1 - beta1**t) / (np.sqrt(square / (1 - beta2**t)) + optimizer.eps)
        return w - lr * move, {"mean": mean, "square": square}
    assert isinstance(optimizer, optim.SGD)
    velocity = optimizer.momentum * state.get("velocity", 0) + g
    move = g + optimizer.momentum * velocity if optimizer.nesterov else velocity
    return w - lr * move, {"velocity": velocity} if optimizer.momentum else {}


# A whole network.


class Network:
    """Trains `layers` from a `state_dict`. Its input is floats, NCHW, exactly as given."""

    def __init__(
        self, layers: Sequence[nn.Layer], state_dict: Mapping[str, Any], seed: int = 0
    ) -> None:
        self.layers, self.seed, self.steps = layers, seed, 0
        self.weights = {key: _f64(value).copy() for key, value in state_dict.items()}
        self.state: dict[str, dict[str, Any]] = {}

    def _layer(self, i: int, a: Any, training: bool) -> tuple[Any, Callable[[Any], Any]]:
        """Layer i's output, and the function that takes its gradient back."""
        w, b = self.weights.get(f"{i}.weight"), self.weights.get(f"{i}.bias")
        match self.layers[i]:
            case nn.Conv2d(stride=s, padding=p):
                return conv2d(a, w, b, s, p), lambda d: conv2d_backward(a, w, d, s, p)
            case nn.Dense():
                return dense(a, w, b), lambda d: dense_backward(a, w, d)
            case nn.AvgPool2d(size=size):
                return avg_pool2d(a, size), lambda d: avg_pool2d_backward(a, d, size)
            case nn.MaxPool2d(size=size):
                return max_pool2d(a, size), lambda d: max_pool2d_backward(a, d, size)
            case nn.Tanh():
                return tanh(a), lambda d: tanh_backward(a, d)
            case nn.Sigmoid():
                return sigmoid(a), lambda d: sigmoid_backward(a, d)
            case nn.ReLU():
                return relu(a), lambda d: relu_backward(a, d)
            case nn.LeakyReLU(slope=slope):
                return leaky_relu(a, slope), lambda d: leaky_relu_backward(a, d, slope)
            case nn.Dropout(p=drop):
                mask = (drop if training else 0, self.seed, self.steps, i)
                return dropout(a, *mask), lambda d: dropout_backward(a, d, *mask)
            case nn.Flatten():
                return a.reshape(len(a), -1), lambda d: d.reshape(a.shape)
        raise ValueError(f"there is no reference for {self.layers[i]}")

    def _forward(self, x: Any, training: bool) -> tuple[Any, list[Callable[[Any], Any]]]:
        a, backwards = _f64(x), []
        for i in range(len(self.layers)):
            a, backward = self._layer(i, a, training)
            backwards.append(backward)
        return a, backwards

    def logits(self, x: Any) -> Any:
        return self._forward(x, training=False)[0].reshape(len(x), -1)

    def loss_and_gradients(
        self, x: Any, y: Any, loss: Loss | None = None
    ) -> tuple[float, dict[str, Any]]:
        out, backwards = self._forward(x, training=True)
        loss = loss or CrossEntropy()
        assert isinstance(loss, CrossEntropy)
        scored = out.reshape(len(x), -1), y, loss.label_smoothing
        d, gradients = softmax_cross_entropy_backward(*scored).reshape(out.shape), {}
        for i in reversed(range(len(backwards))):
            d = backwards[i](d)
            if isinstance(d, tuple):
                d, gradients[f"{i}.weight"], gradients[f"{i}.bias"] = d
        return softmax_cross_entropy(*scored), gradients

    def fit(
        self,
        x: Any,
        y: Any,
        optimizer: optim.Optimizer,
        epochs: int = 1,
        batch_size: int = 64,
        loss: Loss | None = None,
    ) -> list[float]:
        """Takes the images in the order given, at a constant rate. Returns each epoch's loss."""
        losses = [0.0] * epochs
        for epoch in range(epochs):
            for start in range(0, len(x), batch_size):
                batch = slice(start, start + batch_size)
                value, gradients = self.loss_and_gradients(x[batch], y[batch], loss)
                for key, gradient in gradients.items():
                    self.weights[key], self.state[key] = update(
                        optimizer, self.weights[key], gradient, self.state.get(key), self.steps
                    )
                self.steps += 1
                losses[epoch] += value * len(y[batch]) / len(x)
        return losses
