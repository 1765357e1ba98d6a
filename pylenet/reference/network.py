"""A whole network, made of the reference's kernels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import layers as nn
from .. import optim
from ..distortions import Distortion
from ..losses import CrossEntropy, Loss
from . import kernels as k
from .basics import f64
from .images import warp
from .learning import loss_and_gradient, loss_curvature, update

Backward = Callable[[Any], Any]


class Network:
    """Trains `layers` from a `state_dict`. Its input is floats, NCHW, exactly as given."""

    def __init__(
        self, layers: Sequence[nn.Layer], state_dict: Mapping[str, Any], seed: int = 0
    ) -> None:
        self.layers, self.seed, self.steps = layers, seed, 0
        self.weights = {key: f64(value).copy() for key, value in state_dict.items()}
        self.state: dict[str, dict[str, Any]] = {}
        self.centres = f64(layers[-1].centres) if isinstance(layers[-1], nn.RBF) else None

    def _layer(self, i: int, a: Any, training: bool, power: int) -> tuple[Any, Backward]:
        """Layer i's output, and the function that takes its gradient back.

        With power 2 it takes second derivatives back instead, through the squares of all that a
        gradient is multiplied by.
        """
        w, b = self.weights.get(f"{i}.weight", 0), self.weights.get(f"{i}.bias")
        match layer := self.layers[i]:
            case nn.Conv2d(stride=s, padding=p, padding_value=fill, connections=table):
                return k.conv2d(a, w, b, s, p, fill, table), lambda d: k.conv2d_backward(
                    a**power, w**power, d, s, p, fill**power, table, layer.unit_biases
                )
            case nn.Dense():
                return k.dense(a, w, b), lambda d: k.dense_backward(a**power, w**power, d)
            case nn.Subsample():
                return k.subsample(a, w, b), lambda d: k.subsample_backward(a**power, w**power, d)
            case nn.AvgPool2d(size=size):
                share = size ** (2 - 2 * power)
                return k.avg_pool2d(a, size), lambda d: k.avg_pool2d_backward(a, d * share, size)
            case nn.MaxPool2d(size=size):
                return k.max_pool2d(a, size), lambda d: k.max_pool2d_backward(a, d, size)
            case nn.RBF():
                return k.rbf(a, self.centres), lambda d: k.rbf_backward(a, self.centres, d)
            case nn.Flatten():
                return a.reshape(len(a), -1), lambda d: d.reshape(a.shape)
            case nn.Dropout(p=drop):
                name, options = "dropout", [drop if training else 0, self.seed, self.steps, i]
            case nn.LeakyReLU(slope=slope):
                name, options = "leaky_relu", [slope]
            case nn.ScaledTanh(amplitude=amplitude, slope=slope):
                name, options = "scaled_tanh", [amplitude, slope]
            case _:
                name, options = type(layer).__name__.lower(), []
        forward, backward = getattr(k, name), getattr(k, f"{name}_backward")
        return forward(a, *options), lambda d: backward(a, np.ones_like(a), *options) ** power * d

    def _forward(self, x: Any, count: int, training: bool, power: int = 1) -> tuple[Any, Backward]:
        """The output of the first `count` layers, and the function that gives the weights'
        gradients from the output's."""
        a, backwards = f64(x), []
        for i in range(count):
            a, backward = self._layer(i, a, training, power)
            backwards.append(backward)

        def back(d: Any) -> dict[str, Any]:
            d, gradients = d.reshape(a.shape), {}
            for i in reversed(range(count)):
                d = backwards[i](d)
                if isinstance(d, tuple):
                    d, gradients[f"{i}.weight"], gradients[f"{i}.bias"] = d
            return gradients

        return a.reshape(len(a), -1), back

    def logits(self, x: Any) -> Any:
        return self._forward(x, len(self.layers), training=False)[0]

    def loss_and_gradients(
        self, x: Any, y: Any, loss: Loss | None = None
    ) -> tuple[float, dict[str, Any]]:
        out, back = self._forward(x, len(self.layers), training=True)
        value, dout = loss_and_gradient(loss or CrossEntropy(), out, y, self.centres is not None)
        return value, back(dout)

    def curvature(self, x: Any, loss: Loss | None = None) -> dict[str, Any]:
        """Each weight's diagonal Gauss-Newton second derivative, averaged over the images."""
        count = len(self.layers) - (self.centres is not None)
        out, back = self._forward(x, count, training=True, power=2)
        return dict(back(loss_curvature(loss or CrossEntropy(), out, self.centres) / len(out)))

    def fit(
        self,
        x: Any,
        y: Any,
        optimizer: optim.Optimizer,
        epochs: int = 1,
        batch_size: int = 64,
        loss: Loss | None = None,
        distortion: Distortion | None = None,
    ) -> list[float]:
        """Takes the images in the order given, at a constant rate. Returns each epoch's loss."""
        losses = [0.0] * epochs
        for epoch in range(epochs):
            if isinstance(optimizer, optim.LevenbergMarquardt):
                for key, h in self.curvature(x[: optimizer.samples], loss).items():
                    self.state[key] = {"step_size": 1 / (optimizer.mu + h)}
            for start in range(0, len(x), batch_size):
                images, labels = x[start : start + batch_size], y[start : start + batch_size]
                if distortion:
                    images = warp(images, distortion=distortion, seed=self.seed, step=self.steps)
                value, gradients = self.loss_and_gradients(images, labels, loss)
                for key, gradient in gradients.items():
                    self.weights[key], self.state[key] = update(
                        optimizer, self.weights[key], gradient, self.state.get(key), self.steps
                    )
                self.steps += 1
                losses[epoch] += value * len(labels) / len(x)
        return losses
