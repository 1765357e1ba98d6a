"""Labels: from the user's class numbers or names to output positions, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _arrays
from ._backend import on_gpu, to_host
from ._types import Array

Classes = tuple[str, ...] | tuple[int, ...]


def checked_classes(classes: Any, outputs: int) -> Classes:
    names = np.asarray(list(classes) if isinstance(classes, Iterable) else [])
    if names.dtype.kind not in "Uiu" or names.shape != (outputs,) or len(set(names)) < outputs:
        raise ValueError(
            f"classes must be {outputs} different strings or whole numbers, one for each output, "
            f"not {_some(classes)}"
        )
    return tuple(names.tolist())


def _some(values: Any) -> str:
    return text if len(text := repr(values)) < 200 else f"{text[:200]}..."


def _names(y: Any) -> Array | None:
    """`y` as an array of strings, if that is what it holds."""
    if on_gpu(y):
        return None
    try:
        y = np.asarray(y)
    except (TypeError, ValueError, RuntimeError):
        return None  # the check of numeric labels says why
    if y.dtype.kind == "O" and not all(isinstance(label, str) for label in y.flat):
        return None
    return y.astype(str) if y.dtype.kind in "OSU" and y.size else None


def _numerals(outputs: int) -> tuple[str, ...]:
    return tuple(map(str, range(outputs)))


def classes_for(y: Any, outputs: int) -> Classes | None:
    """The classes that a model with none takes from its first string labels."""
    if (names := _names(y)) is None:
        return None
    found = np.unique(names).tolist()
    if set(found) <= set(_numerals(outputs)):
        return _numerals(outputs)  # "7" is output 7, whichever digits there are
    if len(found) != outputs:
        raise ValueError(
            f"the labels name {len(found)} classes, but the model has {outputs} outputs; build it "
            f"for these classes, or use model.with_classes(...): {_some(found)}"
        )
    return tuple(found)


def positions(y: Any, classes: Classes | None, outputs: int) -> Any:
    """Each label's output. Numbers are positions already, unless a class is a number too."""
    names, known = _names(y), classes or ()
    if names is None:
        if not any(str(name).lstrip("-").isdecimal() for name in known):
            return y
        numbers = to_host(_arrays.numeric("the labels", y))
        names = np.char.mod("%.15g" if numbers.dtype.kind == "f" else "%d", numbers)
    places = {str(name): i for i, name in enumerate(known or _numerals(outputs))}
    found, inverse = np.unique(names, return_inverse=True)
    if unknown := [name for name in found.tolist() if name not in places]:
        raise ValueError(
            f"label {unknown[0]!r} is not one of the model's classes, {_some([*places])}"
        )
    return np.array([places[name] for name in found])[inverse].reshape(names.shape)


def labelled(places: Array, classes: Classes) -> Array:
    """The label at each position; for -1, which is a rejection, "" or -1."""
    marker = "" if isinstance(classes[0], str) else -1
    if marker in classes and (places < 0).any():
        raise ValueError(f"a rejection is shown as {marker!r}, which is also one of the classes")
    return np.array([*classes, marker])[places]


def stratified_split(y: Array, share: float, seed: int) -> tuple[Array, Array]:
    """The places of the images to train on and to hold out. Each class keeps at least one."""
    order = np.random.default_rng(seed).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    sizes = np.unique(y, return_counts=True)[1]
    ends = np.cumsum(sizes)
    quotas = np.minimum(np.diff(np.round(ends * share), prepend=0), sizes - 1)
    held = np.arange(len(y)) - np.repeat(ends - sizes, sizes) < np.repeat(quotas, sizes)
    if not held.any():
        raise ValueError(f"{len(y)} images are too few to hold out a share of {share:g}")
    return np.sort(order[~held]), np.sort(order[held])
