"""JAX under jit, channels last, with donated buffers. XLA flushes denormals by itself."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from timing import Contender, Options
from workloads import Training, as_floats

from pylenet import Sequential, layers

VERSION = jax.__version__
Weights = dict[str, jax.Array]
State = tuple[Weights, Weights]  # weights and velocities

# XLA's own order of weight axes (HWIO; inputs by outputs) from PyTorch's, by rank.
AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}

jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a thread hand-over a call


def inference(model: Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    forward, images = jax.jit(partial(_logits, model, _weights(model))), _channels_last(x)
    yield Contender.calling("jit", lambda: forward(images).block_until_ready())


def training(job: Training, options: Options) -> Iterator[Contender]:
    images, labels = _channels_last(as_floats(job.pixels)), jnp.asarray(job.labels)
    batches = list(zip(images, labels, strict=True))
    step = jax.jit(partial(_step, job), donate_argnums=0)

    def loop(state: State, steps: int, x: jax.Array, y: jax.Array) -> State:
        return lax.fori_loop(0, steps, lambda i, s: step(s, x[i % len(y)], y[i % len(y)]), state)

    def each_step(state: State, steps: int) -> State:
        for x, y in islice(cycle(batches), steps):
            state = step(state, x, y)
        return state

    yield _trainer("jit of a step", job.model, each_step)
    whole_loop = partial(jax.jit(loop, donate_argnums=0), x=images, y=labels)
    yield _trainer("jit of the loop", job.model, whole_loop)


def _trainer(setting: str, model: Sequential, advance: Any) -> Contender:
    state = _weights(model), jax.tree.map(jnp.zeros_like, _weights(model))

    def run(steps: int) -> None:
        nonlocal state
        state = jax.block_until_ready(advance(state, steps))

    def weights() -> list[np.ndarray]:
        arrays = [np.array(state[0][key]) for key in model.state_dict()]
        return [w.transpose(np.argsort(AXES[w.ndim])) for w in arrays]

    return Contender(setting, run, weights)


def _weights(model: Sequential) -> Weights:
    return {key: jnp.array(w.transpose(AXES[w.ndim])) for key, w in model.state_dict().items()}


def _channels_last(x: np.ndarray) -> jax.Array:
    return jnp.asarray(np.moveaxis(x, -3, -1))


def _step(job: Training, state: State, x: jax.Array, y: jax.Array) -> State:
    def loss(weights: Weights) -> jax.Array:
        return -jax.nn.log_softmax(_logits(job.model, weights, x))[jnp.arange(len(y)), y].mean()

    weights, velocities = state
    update = jax.grad(loss)(weights)
    if momentum := job.optimizer.momentum:
        update = velocities = jax.tree.map(lambda v, g: momentum * v + g, velocities, update)
    return jax.tree.map(lambda w, u: w - job.optimizer.lr * u, weights, update), velocities


def _logits(model: Sequential, weights: Weights, x: jax.Array) -> jax.Array:
    for index, layer in enumerate(model.layers):
        w, b = weights.get(f"{index}.weight"), weights.get(f"{index}.bias")
        match layer:
            case layers.Conv2d():
                padding, axes = [(p, p) for p in layer.padding], ("NHWC", "HWIO", "NHWC")
                x = lax.conv_general_dilated(x, w, layer.stride, padding, None, None, axes) + b
            case layers.Dense():
                x = x @ w + b
            case layers.AvgPool2d() | layers.MaxPool2d():
                # Reducing a reshaped array matches lax.reduce_window, or beats it for max.
                (maps, rows, columns), size = model.shapes[index + 1], layer.size
                x = x[:, : rows * size, : columns * size]
                x = x.reshape(-1, rows, size, columns, size, maps)
                x = x.max((2, 4)) if isinstance(layer, layers.MaxPool2d) else x.mean((2, 4))
            case layers.Flatten():
                x = jnp.moveaxis(x, -1, 1).reshape(len(x), -1)
            case layers.LeakyReLU():
                x = jax.nn.leaky_relu(x, layer.slope)
            case layers.Tanh() | layers.Sigmoid() | layers.ReLU():
                x = getattr(jax.nn, type(layer).__name__.lower())(x)
            case _:
                raise NotImplementedError(f"no JAX form of {layer}")
    return x
