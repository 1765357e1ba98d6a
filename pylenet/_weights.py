"""A model's numbers on its device: the parameters, the optimiser's state and the mask."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _arrays
from ._backend import Backend, to_host
from ._plan import Plan
from ._settings import choice
from ._types import Array, Shape


def layer_of(key: str) -> int:
    return int(key.partition(".")[0])


class Weights:
    """Flat arrays in the plan's layout, which convert to and from dicts in PyTorch's shapes."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self.plan, self.backend = plan, backend
        self.params = backend.zeros(plan.size)
        self.new_state(())
        self.hold({}, ())

    def new_state(self, names: tuple[str, ...]) -> None:
        """Gives the optimiser these arrays, all zero."""
        self.state, self.state_names = self.backend.zeros(len(names) * self.plan.size), names

    def state_rows(self) -> dict[str, Array]:
        size = self.plan.size
        return {name: self.state[i * size :][:size] for i, name in enumerate(self.state_names)}

    def hold(self, masks: Mapping[str, Array], frozen: Iterable[int]) -> None:
        """Makes the update leave alone what is pruned, frozen or not connected."""
        self.masks, self.frozen = dict(masks), tuple(sorted(frozen))
        self.mask, self.masked = None, (0, 0)
        wiring, keys = self.plan.wiring, self.plan.parameter_shapes
        held = {layer_of(key) for key in (*masks, *wiring)} | {*self.frozen}
        if stages := [stage for stage in self.plan.stages if stage.layer in held]:
            free = {
                key: masks.get(key, True)
                & wiring.get(key, True)
                & (layer_of(key) not in self.frozen)
                for key in keys
            }
            self.mask = self.backend.zeros(self.plan.size)
            self.mask[...] = self.packed(free)
            self.masked = stages[0].weights, stages[-1].end

    def assign(self, values: Mapping[str, Array]) -> None:
        """Pruned weights stay zero."""
        kept = {key: np.where(mask, values[key], 0) for key, mask in self.masks.items()}
        self.params[...] = self.packed({**values, **kept}, flat=self.plan.constants())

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
        there.hold(self.masks, self.frozen)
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


def checked_masks(plan: Plan, masks: Mapping[str, Any]) -> dict[str, Array]:
    if not isinstance(masks, Mapping):
        raise ValueError(f"the masks must be a dict of arrays, not a {type(masks).__name__}")
    arrays = {}
    for key, mask in masks.items():
        shape = plan.parameter_shapes[choice("a mask's key", key, plan.parameter_shapes)]
        mask = to_host(_arrays.numeric(f"the mask for {key}", mask))
        if mask.shape != shape or ((mask != 0) & (mask != 1)).any():
            raise ValueError(f"the mask for {key} must be true and false, with shape {shape}")
        arrays[key] = np.ascontiguousarray(mask != 0)
    return arrays


def renamed(plan: Plan, values: Any) -> Any:
    """A PyTorch module's weights under this plan's keys, whatever its layers were called.

    Layers are matched by their shapes. A convolution that covers its whole input may stand for a
    dense layer, and the reverse.
    """
    shapes = plan.parameter_shapes
    if not isinstance(values, Mapping) or not values or values.keys() <= shapes.keys():
        return values
    if others := [key for key in values if not str(key).endswith(("weight", "bias"))]:
        raise ValueError(
            f"{others} are no layer's weight or bias; if they are not needed, drop them"
        )
    left = [key for key in values if key.endswith("weight")]
    found = {}
    for key in (key for key in shapes if key.endswith("weight")):
        fits = [name for name in left if _same_layout(tuple(np.shape(values[name])), shapes[key])]
        if not fits:
            raise ValueError(f"none of the weights {left} has the shape of {key}, {shapes[key]}")
        left.remove(name := _earliest(fits, [*values] == sorted(values)))
        found[key] = _arrays.numeric(name, values[name]).reshape(shapes[key])
        if (bias := name.removesuffix("weight") + "bias") not in values:
            raise ValueError(f"there is {name}, but no {bias}")
        found[key.replace("weight", "bias")] = values[bias]
    if left:
        raise ValueError(f"the model has no layer for {left}")
    return found


def _earliest(names: list[str], alphabetical: bool) -> str:
    """Of layers with one shape: by the numbers in their names, or else by their order."""
    if len({re.sub(r"\d+", "0", name) for name in names}) == 1:
        return min(names, key=lambda name: [*map(int, re.findall(r"\d+", name))])
    if alphabetical:
        raise ValueError(
            f"{names} have one shape, and the keys are sorted, so their order is unknown; "
            'name them by position, as in "0.weight"'
        )
    return names[0]


def _same_layout(one: Shape, other: Shape) -> bool:
    flattens = {len(one), len(other)} == {2, 4} and math.prod(one) == math.prod(other)
    return one == other or (flattens and one[0] == other[0])
