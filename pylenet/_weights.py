"""A model's numbers on its device: the parameters, the optimiser's state and the mask."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _arrays
from ._backend import Backend, to_host
from ._plan import Plan
from ._types import Array


class Weights:
    """Flat arrays in the plan's layout, which convert to and from dicts in PyTorch's shapes."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self.plan, self.backend = plan, backend
        self.params = backend.zeros(plan.size)
        self.new_state(())
        self.hold(plan.wiring)

    def new_state(self, names: tuple[str, ...]) -> None:
        """Gives the optimiser these arrays, all zero."""
        self.state, self.state_names = self.backend.zeros(len(names) * self.plan.size), names

    def state_rows(self) -> dict[str, Array]:
        size = self.plan.size
        return {name: self.state[i * size :][:size] for i, name in enumerate(self.state_names)}

    def hold(self, free: Mapping[str, Array]) -> None:
        """Makes the update leave alone each parameter whose entry in `free` is false."""
        self.free, self.mask, self.masked = dict(free), None, (0, 0)
        if free:
            self.mask = self.backend.zeros(self.plan.size)
            self.mask[...] = self.packed(
                dict.fromkeys(self.plan.parameter_shapes, True) | self.free
            )
            stages = [
                s for s in self.plan.stages if {f"{s.layer}.weight", f"{s.layer}.bias"} & {*free}
            ]
            self.masked = stages[0].weights, stages[-1].end

    def assign(self, values: Mapping[str, Array]) -> None:
        flat = self.plan.constants()
        self.params[...] = self.packed(values, flat=flat)

    def packed(
        self, values: Mapping[str, Any], prefix: str = "", flat: Array | None = None
    ) -> Array:
        flat = np.zeros(self.plan.size, np.float32) if flat is None else flat
        for key, view in self.plan.views(flat).items():
            view[...] = values[prefix + key]
        return self.backend.to_device(flat)

    def unpacked(self, flat: Array) -> dict[str, Array]:
        return {key: view.copy() for key, view in self.plan.views(to_host(flat)).items()}

    def derivatives(self, flat: Array) -> dict[str, Array]:
        """Like `unpacked`, with zeros for connections that do not exist."""
        return {k: v * self.plan.wiring.get(k, True) for k, v in self.unpacked(flat).items()}

    def moved(self, backend: Backend) -> "Weights":
        there = Weights(self.plan, backend)
        there.new_state(self.state_names)
        there.hold(self.free)
        there.params[...] = backend.to_device(to_host(self.params))
        there.state[...] = backend.to_device(to_host(self.state))
        return there


def checked(
    plan: Plan, values: Mapping[str, Any], prefixes: Iterable[str] = ("",)
) -> dict[str, Array]:
    """`values` as float32 arrays on the host, if they are exactly what the plan needs."""
    shapes = {p + key: shape for p in prefixes for key, shape in plan.parameter_shapes.items()}
    if not isinstance(values, Mapping):
        raise ValueError(f"the weights must be a dict of arrays, not a {type(values).__name__}")
    if values.keys() != shapes.keys():
        missing = [key for key in shapes if key not in values]
        extra = [key for key in values if key not in shapes]
        raise ValueError(
            f"the weights do not fit the layers: missing {missing}, unexpected {extra}"
        )
    arrays = {key: _arrays.contiguous(to_host(_arrays.numeric(key, values[key]))) for key in shapes}
    for key, array in arrays.items():
        if array.shape != shapes[key]:
            raise ValueError(f"{key} has shape {array.shape}, but its layer needs {shapes[key]}")
        if not np.isfinite(array).all():
            raise ValueError(f"{key} has values that are NaN or infinite")
    for key, present in plan.wiring.items():
        if (arrays[key] * ~present).any():
            raise ValueError(f"{key} must be zero where its connection table has no kernel")
    return arrays
