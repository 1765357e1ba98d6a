"""Initial weights. Every scheme is uniform, and is drawn on the host from the model's seed."""

import math
from collections.abc import Callable

import numpy as np

from ._plan import Plan
from ._types import Array

# The bound on the weights, from a unit's fan-in and fan-out.
SCHEMES: dict[str, Callable[[int, int], float]] = {
    "torch": lambda fan_in, fan_out: math.sqrt(1 / fan_in),
    "he": lambda fan_in, fan_out: math.sqrt(6 / fan_in),
    "glorot": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "lecun": lambda fan_in, fan_out: math.sqrt(3 / fan_in),
}


def initial_weights(plan: Plan, scheme: str, seed: int) -> dict[str, Array]:
    """Biases are zero, except that "torch" draws them like their layer's weights."""
    rng = np.random.default_rng(seed)
    weights = {}
    for key, shape in plan.parameter_shapes.items():
        if key.endswith(".weight"):
            bound = SCHEMES[scheme](math.prod(shape[1:]), shape[0] * math.prod(shape[2:]))
        elif scheme != "torch":
            bound = 0.0
        weights[key] = rng.random(shape, np.float32) * (2 * bound) - bound
    return weights
