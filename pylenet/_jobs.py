"""Runs a call of `pylenet.ops`: converts its arrays, has it checked, and hands it to a device.

The checks depend only on shapes and options. So the CPU remembers the `Job` that they end in, and a
call like an earlier one skips them.
"""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays
from ._backend import CPU, Warp, backend_of
from ._native import core
from ._plan import Plan
from ._settings import Setting, whole
from ._types import Shape
from .layers import Layer
from .losses import Scoring
from .optim import Rule

Kind = enum.IntEnum(
    "Kind", ["ELEMENTWISE", "POOL", "DENSE", "NETWORK", "WARP", "SCORE", "UPDATE"], start=0
)


@functools.lru_cache(256)
def plan_of(layer: Layer, shape: Shape) -> Plan:
    return Plan([layer], shape)


@dataclass(frozen=True)
class Job:
    """A checked call: `Job` in csrc/bindings/job.h."""

    kind: Kind
    shapes: list[Shape]  # of the arrays that are given
    outputs: list[Shape]
    plan: Plan | None = None
    backward: bool = False
    warp: Warp | None = None
    rule: Scoring | Rule | None = None

    @property
    def placements(self) -> list[tuple[int, Shape, Shape]]:
        """Each parameter array's offset among the flat parameters, and four sizes and strides."""
        assert self.plan
        flat = np.empty(self.plan.size, np.uint8)
        views = (view[(None,) * (4 - view.ndim)] for view in self.plan.arrays(flat))
        return [(view.ctypes.data - flat.ctypes.data, view.shape, view.strides) for view in views]

    @property
    def absent(self) -> list[int]:
        """The places of the kernels that a connection table leaves out."""
        assert self.plan
        flat = np.zeros(self.plan.size, bool)
        for key, present in self.plan.wiring.items():
            self.plan.views(flat)[key][...] = ~present
        return [*np.flatnonzero(flat).tolist()]


class Call:
    """The arguments of one call, by name, as the kernels take them."""

    def __init__(self, given: dict[str, Any]) -> None:
        optional = {"seed", "b"} if given.get("b", ...) is None else {"seed"}
        arrays = {name: value for name, value in given.items() if name not in optional}
        self.backend, self.values = backend_of(**arrays), dict(given)
        if "seed" in given:
            self.values["seed"] = whole("seed", given["seed"], 0, 2**64 - 1)
        arrays.pop("labels", None)  # their range depends on the others
        for name, value in arrays.items():
            self.values[name] = _arrays.contiguous(_arrays.numeric(name, value))
        self.shapes = [self.values[name].shape for name in arrays]

    def ranked(self, name: str, form: str) -> Shape:
        shape: Shape = self.values[name].shape
        if len(shape) != form.count(",") + 1:
            raise ValueError(f"{name} must have shape {form}, not {shape}")
        return shape

    def require(self, name: str, shape: Shape) -> None:
        array = self.values.get(name)
        if array is not None and array.shape != shape:
            raise ValueError(f"{name} must have shape {shape} here, not {array.shape}")


class Operation:
    """The names of a function's arrays, and `describe(call, *options)`, which checks them."""

    def __init__(self, names: str, describe: Callable[..., Job]) -> None:
        self.names, self.describe = names.split(), describe


def run(operation: Operation, options: tuple[Any, ...], *arguments: Any) -> Any:
    result = core.run_known(operation, options, *arguments)
    return _run_new(operation, options, arguments) if result is None else result


def _run_new(operation: Operation, options: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    call = Call(dict(zip(operation.names, arguments, strict=True)))
    if call.backend is not CPU:
        from ._gpu_jobs import run_job

        return run_job(operation.describe(call, *options), call)
    result = core.run_known(operation, options, *call.values.values())
    if result is not None:
        return result
    job = operation.describe(call, *options)
    return core.run_new(job, _is_frozen(options), operation, options, *call.values.values())


def _is_frozen(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_frozen, value))
    return isinstance(value, int | float | str | np.number | type | Setting | None)
