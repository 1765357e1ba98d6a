"""Cropping, resizing, padding and distorting images. NumPy only."""

from typing import Any

import numpy as np

from .._types import Pair
from ..distortions import Distortion
from .basics import f64, mix, random_bits, stream_key


def _spline(size: int, spacing: float) -> Any:
    """The weight of each knot (columns) at each pixel (rows), for a cubic B-spline."""
    distance = np.abs(np.arange(size)[:, None] / spacing + 1 - np.arange(int(size / spacing) + 4))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _sources(size: Pair, most: Distortion, key: int) -> tuple[Any, Any]:
    """The (y, x) that each pixel of a distorted image is taken from."""
    draws = random_bits(key, np.arange(6, dtype=np.uint32) + np.uint32(2**31)) / 2**23 - 1
    limits = most.scale, most.squeeze, most.shear, np.radians(most.rotation), most.shift, most.shift
    scale, squeeze, shear, angle, *shift = draws * limits
    rotate = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.diag([1 + squeeze, 1 / (1 + squeeze)]) * (1 + scale)
    centre = (np.array(size[::-1]) - 1) / 2
    places = np.stack(np.meshgrid(np.arange(size[1]), np.arange(size[0])), -1)
    places = (places - centre) @ (rotate @ [[1, shear], [0, 1]] @ stretch).T + centre + shift

    down, across = (_spline(n, np.sqrt(3) * most.smoothness) for n in size)
    rows, cols = np.indices((down.shape[1], across.shape[1]), np.uint32)
    bits = random_bits(key, rows * np.uint32(65536) + cols)
    reach = most.elastic * np.sqrt(3) * 315 / 151  # makes `elastic` the root mean square
    x, y = (down @ (knots / 4095 * 2 - 1) @ across.T * reach for knots in (bits & 4095, bits >> 12))
    return places[..., 1] + y, places[..., 0] + x


def _weights(at: Any, resized: int, size: int) -> Any:
    """The weight of each of `size` pixels (the last axis) at places in their resized copy."""
    inside = np.clip(at, 0, resized - 1)
    source = np.clip((inside + 0.5) * size / resized - 0.5, 0, size - 1)
    nearness = np.maximum(1 - np.abs(source[..., None] - np.arange(size)), 0)
    return nearness * np.maximum(1 - np.abs(at - inside), 0)[..., None]  # fades to the background


def warp(
    a: Any,
    crop: int = 0,
    resize: Pair | None = None,
    pad: int = 0,
    distortion: Distortion | None = None,
    seed: int = 0,
    step: int = 0,
) -> Any:
    a = f64(a)
    a = a[..., crop : a.shape[2] - crop, crop : a.shape[3] - crop]
    rows, cols = np.broadcast_to(resize or a.shape[2:], 2).tolist()
    out = []
    for place, image in enumerate(a):
        key = mix(stream_key(seed, step, -2) + place)
        y, x = _sources((rows + 2 * pad, cols + 2 * pad), distortion or Distortion(), key)
        down, across = _weights(y - pad, rows, a.shape[2]), _weights(x - pad, cols, a.shape[3])
        out.append(np.einsum("yxh,chw,yxw->cyx", down, image, across, optimize=True))
    return np.stack(out)
