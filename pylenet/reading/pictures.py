"""Whatever people have, as one upright grey array of a workable size."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from .. import _arrays
from .._types import Array
from ..datasets.images import MAX_PIXELS, decode, upright
from .results import Box

_WORKING_PIXELS = 3_000_000  # a larger picture is shrunk


class Picture(NamedTuple):
    grey: Array
    size: tuple[int, int]  # the original's width and height

    @property
    def scale(self) -> float:
        return self.size[0] / int(self.grey.shape[1])

    def box(self, left: float, top: float, right: float, bottom: float) -> Box:
        width, height = self.size
        x, y = min(max(round(left), 0), width - 1), min(max(round(top), 0), height - 1)
        return x, y, max(min(round(right), width) - x, 1), max(min(round(bottom), height) - y, 1)


def as_image(source: Any) -> Any:
    """A file, a Pillow image or an array, as an upright Pillow image in mode L or RGB."""
    if isinstance(source, str | os.PathLike):
        return decode(Path(source))
    image = source if isinstance(source, Image.Image) else Image.fromarray(_bytes(source))
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"an image must have 1 to {MAX_PIXELS:,} pixels, not {image.size}")
    return upright(image.copy())


def _bytes(source: Any) -> Array:
    """Ink is found by contrast, so values on any scale can be stretched to fit."""
    array = _arrays.numeric("an image that is no file name", source)
    if array.ndim == 3 and len(array) in (1, 3) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if (
        array.ndim < 2
        or array.shape[2:] not in [(), (2,), (3,), (4,)]
        or array.size > 4 * MAX_PIXELS
    ):
        raise ValueError(f"an image must have shape (H, W) or (H, W, channels), not {array.shape}")
    if array.dtype == np.uint8:
        return array
    low, high = min(float(array.min()), 0), float(array.max())
    if not math.isfinite(high - low):
        raise ValueError("the image has pixels that are NaN or infinite")
    white = 1 if high <= 1 else max(high, 255) if high > 16 else high
    return np.rint((array.astype(np.float32) - low) * (255 / (white - low))).astype(np.uint8)


def open_picture(source: Any) -> Picture:
    image = as_image(source)
    grey, shrink = (
        np.asarray(image if image.mode == "L" else image.convert("L")),
        math.sqrt(image.width * image.height / _WORKING_PIXELS),
    )
    if shrink > 1 and min(image.size) > 200:
        factor = 1 / math.ceil(shrink)
        grey = cv2.resize(grey, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return Picture(grey, image.size)
