"""What the API asks of a device, and the CPU's answer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ._native import core
from ._plan import Plan
from ._settings import choice
from ._types import Array, Shape
from .distortions import Distortion
from .losses import Scoring
from .optim import Rule


class DeviceError(RuntimeError):
    """The GPU cannot be used, or a CUDA call failed."""


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU is out of memory."""


class Warp(NamedTuple):
    """`Warp` in csrc/common/plan.h."""

    source: Shape
    crop: int
    resized: Shape
    pad: int
    distortion: Distortion | None


class Images(NamedTuple):
    """Contiguous uint8 or float32 images. A pixel enters as pixel * scale + offset."""

    pixels: Array
    scale: float = 1.0
    offset: float = 0.0
    warp: Warp | None = None


@dataclass
class Epoch:
    """`Epoch` in csrc/common/plan.h. The arrays are on the device."""

    images: Images
    labels: Array
    order: Array
    batch: int
    loss: Scoring
    rule: Rule
    rates: Array
    seed: int
    first_step: int
    params: Array
    state: Array
    gradient: Array
    mask: Array | None
    masked: tuple[int, int]


class Backend:
    """The CPU back end. Arrays are contiguous, of the kernels' own types, and already checked."""

    name = "cpu"

    def empty(self, shape: Shape, dtype: Any = np.float32) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, size: int) -> Array:
        """A flat float32 array that starts on a cache line."""
        spare = np.zeros(size + 16, np.float32)
        start = -spare.__array_interface__["data"][0] % 64 // 4
        return spare[start : start + size]

    def to_device(self, array: Array) -> Array:
        return array

    def converted(self, array: Array, dtype: Any) -> Array:
        """A contiguous copy. A value too large for float32 becomes infinite."""
        with np.errstate(over="ignore"):
            return array.astype(dtype, order="C")

    def adopt(self, value: Any) -> Array:
        """A user's value that is on this device, as an array."""
        return np.asarray(value)

    def extent(self, array: Array) -> tuple[float, float]:
        """The least and the greatest value, or NaN if any is not finite."""
        return core.extent(array)

    def forward(
        self, plan: Plan, params: Array, images: Images, seed: int | None, out: Array
    ) -> None:
        """Dropout is on if there is a seed."""
        core.forward(plan.native, params, images, seed, out, None)

    def backward(
        self,
        plan: Plan,
        params: Array,
        images: Images,
        seed: int,
        dout: Array,
        din: Array | None,
        squares: Array | None = None,
    ) -> Array:
        """Returns the parameters' gradient, and fills `din` if it is given.

        Given the parameters' squares, it takes second derivatives back instead.
        """
        gradient = self.zeros(plan.size)
        core.backward(plan.native, params, images, seed, dout, gradient, din, squares)
        return gradient

    def score(self, loss: Scoring, logits: Array, labels: Array) -> tuple[float, float, Array]:
        """The summed loss, the number right, and the gradient of the mean loss."""
        dlogits = np.empty_like(logits)
        total, correct = core.score(loss, logits, labels, 1 / len(logits), dlogits)
        return total, correct, dlogits

    def train(self, plan: Plan, epoch: Epoch, seconds: float, progress: Array) -> None:
        """Trains for about `seconds`. `progress` holds images done, summed loss and hits."""
        core.train(plan.native, epoch, seconds, progress, None)


CPU = Backend()


def backend_named(device: str) -> Backend:
    if choice("device", device, ["cpu", "cuda"]) == "cpu":
        return CPU
    from ._gpu import current_backend

    return current_backend()


def on_gpu(value: Any) -> bool:
    """Whether DLPack says that the value is in CUDA's device or managed memory."""
    where = type(value) is not np.ndarray and getattr(value, "__dlpack_device__", None)
    return bool(where and where()[0] in (2, 13))


def backend_of(**values: Any) -> Backend:
    """The back end that all these values are on."""
    if not any(map(on_gpu, values.values())):
        return CPU
    there = [name for name, value in values.items() if on_gpu(value)]
    if len(there) < len(values):
        here = next(name for name in values if name not in there)
        raise ValueError(f"{there[0]} is on the GPU but {here} is on the host; move one of them")
    return backend_named("cuda")


def to_host(array: Any) -> Array:
    host: Array = array if isinstance(array, np.ndarray) else array.get()
    return host
