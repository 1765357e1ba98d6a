"""A `Sequential` as a description and tensors, which is what its file and its pickle hold."""

from typing import TYPE_CHECKING, Any

from ._backend import backend_named
from ._settings import instance
from ._types import Array
from ._weights import Weights, checked, checked_masks
from .training import Position

if TYPE_CHECKING:
    from .model import Sequential

Description = dict[str, Any]
Tensors = dict[str, Array]

_ARCHITECTURE = "layers", "input_shape", "seed", "input", "recipe", "classes", "output"


def contents(model: "Sequential") -> tuple[Description, Tensors]:
    weights = model._weights
    description = {name: getattr(model, name) for name in (*_ARCHITECTURE, "frozen")}
    description |= {"position": model._position, "optimizer_state": weights.state_names}
    tensors = model.state_dict() | {f"mask.{key}": mask for key, mask in model.masks.items()}
    for name, row in weights.state_rows().items():
        tensors |= {f"optimizer.{name}.{key}": v for key, v in weights.unpacked(row).items()}
    return description, tensors


def restore(
    kind: type["Sequential"], description: Description, tensors: Tensors, device: str
) -> "Sequential":
    model = kind.__new__(kind)
    model._describe(*(description[name] for name in _ARCHITECTURE))
    names = tuple(description["optimizer_state"])
    if len(set(names)) != len(names) or len(names) > 2:
        raise ValueError("its optimiser state is damaged")
    prefixes = ["", *(f"optimizer.{name}." for name in names)]
    masks = {k.removeprefix("mask."): v for k, v in tensors.items() if k.startswith("mask.")}
    values = {k: v for k, v in tensors.items() if not k.startswith("mask.")}
    values = checked(model._plan, values, prefixes)  # before anything is allocated

    model._position = instance("position", description["position"], Position, "Position()")
    model._weights = weights = Weights(model._plan, backend_named(device))
    weights.hold(checked_masks(model._plan, masks), ())
    model.freeze(description["frozen"])
    weights.assign(values)
    weights.new_state(names)
    for prefix, row in zip(prefixes[1:], weights.state_rows().values(), strict=True):
        row[...] = weights.packed(values, prefix)
    return model
