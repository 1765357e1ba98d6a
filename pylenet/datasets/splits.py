"""What every reader shares: the size limits, and the form that images and labels come out in."""

import math
from typing import Any, TypeAlias

import numpy as np

from .._types import Array, Shape

Split: TypeAlias = tuple[Array, Array | None]

MAX_BYTES = 1 << 30
MAX_IMAGES = 5_000_000
MAX_SIDE = 1024  # of a `shape` that is asked for
MAX_LABEL = 255  # characters


def check_size(size: int, images: int = 0) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"unpacks to more than the {MAX_BYTES >> 30} GiB limit")
    if images > MAX_IMAGES:
        raise ValueError(f"has more images than the limit of {MAX_IMAGES:,}")


def checked_shape(shape: Any) -> Shape:
    """`shape` with three axes, of which the first or the last is the channels."""
    sizes = tuple(shape) if isinstance(shape, tuple | list) else ()
    sizes = (1, *sizes) if len(sizes) == 2 else sizes
    if (
        len(sizes) != 3
        or not all(isinstance(n, int | np.integer) and 0 < n <= MAX_SIDE for n in sizes)
        or not {sizes[0], sizes[2]} & {1, 3}
    ):
        raise ValueError(
            f"shape must be (H, W), or have 1 or 3 channels too, with sides from 1 to {MAX_SIDE}, "
            f"not {shape!r}"
        )
    return tuple(map(int, sizes))


def fits(pixels: int, shape: Shape | None) -> bool:
    """Whether a row of this many pixels is an image: of `shape`, or else a grey square."""
    return pixels == math.prod(shape) if shape else pixels > 1 and math.isqrt(pixels) ** 2 == pixels


def row_shape(pixels: int, shape: Shape | None) -> Shape:
    if fits(pixels, shape):
        return shape or (math.isqrt(pixels),) * 2
    if shape:
        raise ValueError(f"rows of {pixels} pixels are not images of shape {shape}")
    raise ValueError(
        f"rows of {pixels} pixels are not square grey images; give shape=(H, W), or for colour "
        "(3, H, W) or (H, W, 3), in the order that the values are stored"
    )


def as_images(x: Array, shape: Shape | None) -> Array:
    """Flat rows, or images with or without channels at either end, as (N, H, W) or (N, 3, H, W)."""
    if x.dtype.kind not in "buif" or x.ndim not in (2, 3, 4) or not x.size:
        raise ValueError(f"holds {x.dtype} values of shape {x.shape}, not a batch of images")
    check_size(0, len(x))
    if x.ndim == 2:
        x = x.reshape(len(x), *row_shape(x.shape[1], shape))
    if x.ndim == 4:
        if x.shape[1] not in (1, 3):
            x = x.transpose(0, 3, 1, 2)
        if x.shape[1] not in (1, 3):
            raise ValueError("its images must have 1 or 3 channels, first or last")
        x = x[:, 0] if x.shape[1] == 1 else x
    return _as_pixels(x)


def _as_pixels(x: Array) -> Array:
    if x.dtype.kind == "b":
        x = x * np.uint8(255)
    if x.dtype != np.uint8:
        low, high = float(x.min()), float(x.max())
        if not (abs(low) < 1e38 and abs(high) < 1e38):
            raise ValueError("has pixels that are NaN or infinite")
        in_range = low >= 0 and high <= 255
        if x.dtype.kind == "f":
            if not (in_range and high > 1 and np.array_equal(x.astype(np.uint8), x)):
                return np.ascontiguousarray(x / 255 if in_range and high > 32 else x, np.float32)
        elif not in_range:
            raise ValueError(f"its pixels run from {low:g} to {high:g}, outside 0 to 255")
    return np.ascontiguousarray(x, np.uint8)


def as_labels(y: Array, count: int) -> Array:
    """A vector, a column or one-hot rows, as `count` int64 numbers or strings."""
    if y.ndim not in (1, 2) or len(y) != count:
        raise ValueError(f"there are {count:,} images, but the labels have shape {y.shape}")
    if y.ndim == 2 and y.shape[1] != 1:
        if y.dtype.kind not in "buif" or not ((y != 0).sum(1) == 1).all() or y[y != 0].max() != 1:
            raise ValueError(f"labels of shape {y.shape} must be one-hot rows")
        y = y.argmax(1)
    y = y.reshape(count)
    if y.dtype.kind in "SU":
        return np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y
    if y.dtype.kind in "buif":
        with np.errstate(invalid="ignore"):
            numbers = y.astype(np.int64)
        if np.array_equal(numbers, y):
            return numbers
    raise ValueError("its labels must be whole numbers or strings")


def check_alike(splits: list[Split]) -> list[Split]:
    forms = [f"{x.dtype} {x.shape[1:]}" for x, _ in splits]
    if len(set(forms)) > 1:
        raise ValueError(f"the training images are {forms[0]}, but the test images are {forms[1]}")
    return splits
