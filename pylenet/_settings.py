"""Settings: small frozen dataclasses that check their own fields and travel as JSON."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from ._types import Pair

T = TypeVar("T")


class Setting:
    """Base of layers, optimisers, schedules and the rest of what a model file describes."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _known: ClassVar[dict[str, type["Setting"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("pylenet."):
            cls._known[cls.__name__] = cls

    def _set(self, **fields: object) -> None:
        """Stores checked fields in their normal form; for use in `__post_init__`."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def encode(setting: Any) -> dict[str, Any]:
    """The `default` hook of `json.dumps`."""
    fields = {f.name: getattr(setting, f.name) for f in dataclasses.fields(setting)}
    return {"type": type(setting).__name__, **fields}


def decode(fields: dict[str, Any]) -> Any:
    """The `object_hook` of `json.loads`."""
    if "type" not in fields:
        return fields
    name = choice("type", fields.pop("type"), Setting._known)
    return Setting._known[name](**fields)


def whole(name: str, value: object, low: int, high: int = 2**31 - 1) -> int:
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and low <= value <= high:
        return int(value)
    raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def real(name: str, value: object, low: float = -math.inf, below: float = math.inf) -> float:
    """A number that float32 can hold, at least `low` and less than `below`."""
    number = isinstance(value, int | float | np.integer | np.floating)
    if number and -3e38 < (x := cast(float, np.asarray(value).item())) < 3e38 and low <= x < below:
        return float(x)
    bounds = f", at least {low:g}" * (low > -math.inf) + f", below {below:g}" * (below < math.inf)
    raise ValueError(f"{name} must be a finite number{bounds}, not {value!r}")


def two(name: str, value: object) -> tuple[object, object]:
    if isinstance(value, tuple | list) and len(value) == 2:
        return value[0], value[1]
    raise ValueError(f"{name} must be two numbers, not {value!r}")


def pair(name: str, value: object, low: int) -> Pair:
    """A (height, width) from one whole number or two."""
    y, x = two(name, value) if isinstance(value, tuple | list) else (value, value)
    return whole(name, y, low, 2**16), whole(name, x, low, 2**16)


def choice(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise ValueError(f"{name} must be one of {', '.join(options)}, not {value!r}")


def instance(name: str, value: object, kind: type[T], example: str) -> T:
    known = Setting._known.get(type(value).__name__) is type(value)
    if known and isinstance(value, kind) and hasattr(value, "__dataclass_fields__"):
        return value
    raise ValueError(f"{name} must be something like {example}, not {value!r}")
