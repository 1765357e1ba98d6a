"""Initial weights. Every scheme is uniform, and is drawn on the host from the model's seed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._plan import Plan
from ._types import Array

# The bound on the weights, from a unit's fan-in and fan-out.
SCHEMES: dict[str, Callable[[Any, int], Any]] = {
    "torch": lambda fan_in, fan_out: (1 / fan_in) ** 0.5,
    "he": lambda fan_in, fan_out: (6 / fan_in) ** 0.5,
    "glorot": lambda fan_in, fan_out: (6 / (fan_in + fan_out)) ** 0.5,
    "lecun": lambda fan_in, fan_out: (3 / fan_in) ** 0.5,
    "lecun1998": lambda fan_in, fan_out: 2.4 / fan_in,
}
_SUBSAMPLING_COEFFICIENT = 0.5


def initial_weights(plan: Plan, scheme: str, seed: int) -> dict[str, Array]:
    """Biases are zero, except that "torch" draws them like their layer's weights."""
    rng = np.random.default_rng(seed)
    weights = {}

    def draw(shape: tuple[int, ...], bounds: Array) -> Array:
        bound = bounds.astype(np.float32).reshape(-1, *[1] * (len(shape) - 1))
        return np.asarray(rng.random(shape, np.float32) * (2 * bound) - bound)

    for key, shape in plan.parameter_shapes.items():
        if key.endswith(".bias"):
            continue
        bias = key.replace("weight", "bias")
        if len(shape) == 1:
            weights[key], weights[bias] = np.full(shape, _SUBSAMPLING_COEFFICIENT), np.zeros(shape)
            continue
        present = np.broadcast_to(plan.wiring.get(key, True), shape)
        fan_in = present.reshape(len(present), -1).sum(1)
        bounds = SCHEMES[scheme](fan_in, shape[0] * math.prod(shape[2:]))
        weights[key] = draw(shape, bounds) * present
        weights[bias] = draw(plan.parameter_shapes[bias], bounds * (scheme == "torch"))
    return weights
