"""What the API asks of a device, and the CPU's answer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ._native import core
from ._plan import Plan
from ._settings import choice
from ._types import Array
from .losses import Loss
from .optim import Rule


class Images(NamedTuple):
    """Contiguous uint8 or float32 images. A pixel enters as pixel * scale + offset."""

    pixels: Array
    scale: float = 1.0
    offset: float = 0.0


@dataclass
class Epoch:
    """`Epoch` in csrc/common/plan.h. The arrays are on the device."""

    images: Images
    labels: Array
    order: Array
    batch: int
    loss: Loss
    rule: Rule
    rates: Array
    seed: int
    first_step: int
    params: Array
    state: Array
    gradient: Array


class Backend:
    """The CPU back end. Arrays are contiguous, of the kernels' own types, and already checked."""

    name = "cpu"
    xp: Any = np

    def zeros(self, size: int) -> Array:
        """A flat float32 array that starts on a cache line."""
        spare = np.zeros(size + 16, np.float32)
        start = -spare.__array_interface__["data"][0] % 64 // 4
        return spare[start : start + size]

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def extent(self, array: Array) -> tuple[float, float]:
        """The least and the greatest value, or NaN if any is not finite."""
        return core.extent(array)

    def forward(
        self, plan: Plan, params: Array, images: Images, seed: int | None, out: Array
    ) -> None:
        """Dropout is on if there is a seed."""
        core.forward(plan.native, params, images, seed, out)

    def backward(
        self, plan: Plan, params: Array, images: Images, seed: int, dout: Array, din: Array | None
    ) -> Array:
        """Returns the parameters' gradient, and fills `din` if it is given."""
        gradient = self.zeros(plan.size)
        core.backward(plan.native, params, images, seed, dout, gradient, din)
        return gradient

    def score(self, loss: Loss, logits: Array, labels: Array) -> tuple[float, float, Array]:
        """The mean loss, the accuracy and the gradient of the mean loss."""
        dlogits = np.empty_like(logits)
        total, correct = core.score(loss, logits, labels, 1 / len(logits), dlogits)
        return total / len(logits), correct / len(logits), dlogits

    def train(self, plan: Plan, epoch: Epoch, seconds: float, progress: Array) -> None:
        """Trains for about `seconds`. `progress` holds images done, summed loss and hits."""
        core.train(plan.native, epoch, seconds, progress)

    def update(
        self, rule: Rule, rates: Array, gradient: Array, params: Array, state: Array
    ) -> None:
        core.update(rule, rates, gradient, params, state)


CPU = Backend()


def backend_named(device: str) -> Backend:
    choice("device", device, ["cpu"])
    return CPU
