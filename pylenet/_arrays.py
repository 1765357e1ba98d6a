"""Converts the user's arrays, once, to what the kernels take."""

import math
from typing import Any

import numpy as np

from ._backend import Backend, backend_of, to_host
from ._types import Array, Shape

_UINT8, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)


def numeric(name: str, value: Any) -> Array:
    """`value` as a non-empty array of real numbers, on the device where it is."""
    backend = backend_of(value=value)
    try:
        array = backend.adopt(value.detach() if hasattr(value, "requires_grad") else value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "buif":
        raise ValueError(f"{name} must be real numbers, not {array.dtype}")
    if not array.size:
        raise ValueError(f"{name} must not be empty, but the shape is {array.shape}")
    return array


def contiguous(array: Array, dtype: np.dtype[Any] = _FLOAT32) -> Array:
    """Copies only if it must."""
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and getattr(flags, "aligned", True):
        return array
    return backend_of(array=array).converted(array, dtype)


def pixels(x: Any, shape: Shape) -> Array:
    """A contiguous batch in (image, map, row, column) order: uint8 from integers, else float32."""
    x = _as_batch(numeric("the images", x), shape)
    kind = x.dtype.kind
    if kind == "f":
        return contiguous(x)
    if kind == "b":
        x = x * np.uint8(255)
    elif x.dtype != _UINT8 and not 0 <= x.min() <= x.max() <= 255:
        raise ValueError(
            f"integer images must be pixels from 0 to 255, but these run from {x.min()} to "
            f"{x.max()}; convert them to floats from 0 to 1"
        )
    return contiguous(x, _UINT8)


def _as_batch(x: Array, shape: Shape) -> Array:
    each, size = x.shape[1:], math.prod(shape)
    if each == shape or each == (size,):
        return x
    if len(shape) == 1:
        if each and math.prod(each) == size:
            return x
    elif shape[0] == 1 and each == shape[1:]:
        return x
    elif each == (*shape[1:], shape[0]):
        return x.transpose(0, 3, 1, 2)
    forms = [shape, (size,)] if len(shape) == 3 else [shape]
    if len(shape) == 3:
        forms += [(*shape[1:], shape[0])] + [shape[1:]] * (shape[0] == 1)
    if x.shape in forms:
        return _as_batch(x[None], shape)
    accepted = " or ".join(f"(N, {', '.join(map(str, form))})" for form in forms)
    raise ValueError(f"the model takes images of shape {accepted}, not {x.shape}")


def labels(y: Any, count: int, classes: int, backend: Backend) -> Array:
    """`count` class numbers, as int32 on the device."""
    y = to_host(numeric("the labels", y))
    if y.shape == (count, classes) and classes > 1:
        raise ValueError("the labels must be class numbers, not one-hot rows; use y.argmax(1)")
    if y.shape not in {(count,), (count, 1)} and (y.shape, count) != ((), 1):
        raise ValueError(f"there are {count} images, but the labels have shape {y.shape}")
    y = y.reshape(count)
    bad = (y < 0) | (y >= classes)
    if y.dtype.kind == "f":
        bad |= y != np.floor(y)
    if bad.any():
        first = int(bad.argmax())
        raise ValueError(
            f"label {y[first]} (at position {first}) is out of range: the model has {classes} "
            f"outputs, so labels are whole numbers from 0 to {classes - 1}"
        )
    return backend.to_device(contiguous(y, np.dtype(np.int32)))
