"""One digit, from whatever picture of it people have."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import layers as nn
from .._types import Array
from ..model import Sequential, load
from .ink import ink_map
from .lines import HEIGHT, Region, cut_out, find_lines, measure, span, strong
from .pictures import open_picture
from .reader import WEIGHTS

CLASSES = [*"0123456789?"]
LAYERS = [
    *(nn.Conv2d(16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 3), nn.ReLU()),
    *(nn.Conv2d(48, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(64, 3), nn.ReLU(), nn.Flatten()),
    *(nn.Dense(96), nn.ReLU(), nn.Dense(len(CLASSES))),
]


@dataclass(frozen=True)
class Digit:
    """
    Attributes:
        text: the digit, "?" for ink that is not one digit, or "" for a blank picture.
        confidence: the probability that it is right; 0 unless it is a digit.
        image: what the network saw, as uint8 with white ink.
    """

    text: str
    confidence: float
    image: Array = field(repr=False, compare=False)


def locate(ink: Array) -> Region | None:
    """The digit's place. In a crop with parts of its neighbours, it is the middle one."""
    lines = find_lines(ink) if min(ink.shape) > 100 else [measure(ink)]  # a photo may have clutter
    if not (line := max(filter(None, lines), key=lambda line: line.band, default=None)):
        return None
    rows = slice(max(int(line.middle - line.band / 2), 0), int(line.middle + line.band / 2) + 1)
    left, right = span(strong(ink[rows, int(line.left) : int(line.right)]).sum(0), 0.02)
    left, right = left + int(line.left), right + int(line.left)
    half = min(right - left, 0.9 * line.band) / 2
    centre = float(np.clip(ink.shape[1] / 2, left + half, right - half))
    return Region(centre - (right - left) / 2, centre + (right - left) / 2, line.middle, line.band)


@functools.cache
def _model() -> Sequential:
    return load(WEIGHTS / "digit.safetensors")


def read_digit(image: Any) -> Digit:
    """Reads the one digit in a file, a Pillow image or an array."""
    ink = ink_map(open_picture(image).grey)
    if ink is None or not (place := locate(ink)):
        return Digit("", 0.0, np.zeros((HEIGHT, HEIGHT), np.uint8))
    views = [
        cut_out(ink, place._replace(band=place.band * zoom), stretch, width=HEIGHT).pixels
        for zoom, stretch in [(1, 1), (1, 1.15), (1, 0.87), (1.12, 1), (0.92, 1)]
    ]
    odds = _model().predict_proba(np.stack(views)).mean(0)
    several = place.right - place.left > 2.2 * place.band
    text = "?" if several else CLASSES[int(odds.argmax())]
    return Digit(text, float(odds.max()) * (text != "?"), views[0])
