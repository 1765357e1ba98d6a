"""Single characters to train on: MNIST's digits, pen strokes in many national styles, and fonts.

A glyph is a tight uint8 picture of ink, drawn for writing that is SIZE pixels high.
"""

import functools
import random
import string
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._types import Array

SIZE = 40
OTHER = string.ascii_letters.translate(str.maketrans("", "", "oOlIiSsgqZzb")) + "#$%&@+?*"

# Ways to write each digit, as points xy on a grid of 0-9, with y downwards. A smooth stroke passes
# through each run of points; "|" starts another, and a style's first number is its width in tenths.
_STYLES = {
    "0": """
        7 40 11 05 29 69 95 81 50 31; 7 60 21 05 19 58 84 70 30; 7 50 12 06 39 87 93 60 22;
        9 51 13 06 38 87 93 61 32 52 91; 6 30 03 08 49 96 92 60; 11 51 13 06 38 87 94 61 21""",
    "1": """
        1 50 49; 5 04 52 90|90 85 89; 7 07 44 80|80 85 99; 3 02 90|90 85 79; 6 12 50|50 59|09 99;
        8 09 55 80|80 74 79; 4 03 42 90|90 55 39; 5 05 33 80|80 65 68 99; 2 90 55 09;
        7 14 60|60 58|09 48 99; 6 04 43 90|90 75 69;
        9 09 36 80|80 75 79 99; 7 02 41 70|70 75 69""",
    "2": """
        7 02 30 70 83 56 09|09 48 99; 8 12 40 70 83 57 29 08 17 47 79 98;
        7 11 50 72 46 19|19 59 98; 8 23 11 40 71 74 38 09 07 37 69 99; 7 00 40 80|80 44 09|09 99;
        7 02 40 61 45 18 39 98; 7 44 23 21 50 81 64 28 09|09 38 69 98;
        6 34 13 20 60 73 47 19 07 48 99; 7 33 12 40 71 55 29|29 58 98;
        5 23 11 50 72 56 19 08 58 99""",
    "3": """
        6 01 40 81 73 34|34 85 97 59 08; 6 00 90|90 34|34 84 97 59 08;
        6 11 50 71 44|44 85 87 49 09; 6 21 60 82 54 34 64 96 78 39 07;
        5 10 60 72 33|33 74 96 58 09; 7 22 60 81 44|44 75 67 29 08""",
    "4": """
        7 20 13 05|05 45 95|80 75 79; 7 70 06|06 96|70 79; 7 50 23 06 36 95|73 69;
        7 10 03 25 64 80|80 75 69; 8 60 24 06 47 96|84 67 59; 7 30 04 35 94|82 75 79;
        7 79 74 70|70 33 06|06 96; 6 10 04 45 83|82 86 89; 6 40 13 06|06 45 85|85 87 89;
        6 60 23 05 45 85|85 67 59; 7 30 14 07 46 85|84 86 89; 6 70 33 15 55 84|84 57 39;
        7 70 03|03 93|80 85 89; 6 10 03|03 93|70 75 79""",
    "5": """
        6 20 14|14 53 86 68 29 08|20 90; 6 90 30|30 24|24 64 86 59 08;
        7 31 24 55 67 39 08|31 60 90; 6 90 41 23 55 77 49 08; 8 21 14 45 57 29 08|32 61 90;
        6 20 13 44 86 78 39 18|11 50 90; 8 07 19 38 35 31|31 60 90; 7 06 18 39 46 32|32 61 90;
        7 90 50 32 45 48 29 08; 8 30 34 47 39 08|23 62 91; 9 07 29|29 35 32|32 61 90""",
    "6": """
        6 70 32 05 18 49 87 75 35 07; 6 60 23 07 39 77 85 55 37 39; 6 81 50 12 06 29 79 96 64 15;
        7 80 33 07 29 67 55 26; 7 50 14 07 39 88 96 65 38; 8 70 21 05 29 68 76 46 38 88""",
    "7": """
        7 00 90|90 55 39; 7 00 80|80 55 49|15 95; 7 02 10|10 50 90|90 65 59;
        8 01 40 80|80 64 59|25 55 94; 8 03 20|20 41 80|80 55 39|16 85; 6 01 50 80|80 84 79|35 95;
        8 02 21 41 90|90 44 19; 8 11 40 60|60 55 59|05 55 94; 8 01 30 61 64 59|59 37 25|25 55 95;
        7 21 50|50 55 49|06 45 95;
        6 03 11|11 50 90|90 85 79""",
    "8": """
        6 71 40 11 23 66 78 49 18 26 63 81; 6 50 21 23 54 83 81 50|54 16 18 59 88 86 54;
        6 90 54 17 29 68 66 33 31 60 81; 6 44 12 30 70 72 35 07 39 77 44;
        7 60 31 33 66 58 19 17 54 91; 7 21 15 18|11 50 71 44|44 86 68 29 07;
        6 20 13 55 78 49 17 44 81 70;
        7 71 30 03 17 39 78 75 44 62 71; 7 44 72 50 12 06 39 77 65 35""",
    "9": """
        6 81 40 02 14 54 81|81 85 79; 6 81 50 12 14 54 82|80 95 78 39 08;
        6 82 60 21 03 35 73 81|81 65 39; 6 70 21 03 34 82|82 86 69 28; 6 39 45 72 70 30 02 24 63;
        7 91 50 12 24 63 91|91 55 28 09; 6 80 31 03 44 81|81 75 78 99;
        5 54 83 81 50 11 13 45 47 39; 5 34 73 91 60 21 23 46 49; 6 44 83 80 40 12 24 56 58 29;
        5 64 92 70 21 03 35 57 59""",
}


@functools.cache
def _spline(points: int) -> Array:
    """Takes control points to a Catmull-Rom curve through them."""
    at = np.linspace(0, points - 1, 5 * points)
    distance = np.abs(at[:, None] - np.arange(-1, points + 1))
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = np.where(distance < 1, near, np.where(distance < 2, far, 0))
    return np.asarray(weights @ np.eye(points)[[0, *range(points), points - 1]])


@functools.cache
def _styles(digit: str) -> list[tuple[float, list[Array]]]:
    styles = (style.strip().split(" ", 1) for style in _STYLES[digit].split(";"))
    return [
        (
            int(width) / 10,
            [np.array([[int(c) for c in p] for p in run.split()]) for run in runs.split("|")],
        )
        for width, runs in styles
    ]


def tight(ink: Array) -> Array:
    x, y, width, height = cv2.boundingRect((ink > 30).view(np.uint8))
    return ink[y : y + height, x : x + width] if width else ink


def draw_strokes(strokes: Sequence[Array], pen: int, nib: bool = False) -> Array:
    """Smooth strokes through points, in pixels. A nib is broad downwards and fine across."""
    curves = [_spline(len(points)) @ points for points in strokes]
    every = np.concatenate(curves)
    corner = every.min(0) - pen - 2
    canvas = np.zeros((every.max(0) - corner + 2 * pen + 4).astype(int)[::-1], np.uint8)
    points = [((curve - corner) * 16).astype(np.int32) for curve in curves]
    cv2.polylines(canvas, points, False, [255], 1 if nib else pen, cv2.LINE_AA, 4)
    return tight(cv2.dilate(canvas, np.ones((1, pen + 1), np.uint8)) if nib else canvas)


class Glyphs:
    """Draws characters at random."""

    def __init__(self, digits: tuple[Array, Array], fonts: Sequence[Path], seed: int) -> None:
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.images, labels = digits
        self.by_digit = {str(d): np.flatnonzero(labels == d) for d in range(10)}
        size = SIZE * 1.4
        self.fonts = [ImageFont.truetype(path, size) for path in fonts] or [
            ImageFont.load_default(size)
        ]
        self.printed = functools.cache(self._printed)

    def mnist(self, digit: str, thin: float) -> Array:
        """With `thin` above 0, the stroke is pared down towards its middle line."""
        image = self.images[self.random.choice(self.by_digit[digit])]
        large = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        if thin:
            depth = cv2.distanceTransform((large > 90).view(np.uint8), cv2.DIST_L2, 3)
            depth = cv2.GaussianBlur(depth, (5, 5), 1)
            ridge = depth / (cv2.dilate(depth, np.ones((5, 5), np.uint8)) + 0.05)
            large = (np.clip((ridge - thin) * 6, 0, 1) * (large > 70) * 255).astype(np.uint8)
        return tight(large)

    def penned(self, digit: str, style: int, pen: int, nib: bool, care: float) -> Array:
        styles = _styles(digit)
        width, runs = styles[style % len(styles)]
        # Each grid point has its own move, so strokes that meet still do; and all bend together.
        moves = self.rng.normal(0, 0.42 * care, (10, 10, 2))
        bend = self.rng.normal(0, 0.5 * care, (3, 2))
        strokes = []
        for points in runs:
            x, y = (points / 4.5 - 1).T
            moved = (
                points
                + moves[points[:, 0], points[:, 1]]
                + np.stack([x * y, y * y, x * x], 1) @ bend
            )
            strokes.append(moved * (SIZE / 9 * width, SIZE / 9))
        return draw_strokes(strokes, pen, nib)

    def scribble(self, pen: int) -> Array:
        count = self.random.randint(9, 16)
        return draw_strokes(
            [self.rng.random((count, 2)) * (SIZE * self.random.uniform(0.8, 1.6), SIZE)], pen
        )

    def _printed(self, font: int, character: str) -> tuple[Array, int]:
        """The glyph, and how far its top is below the top of a digit."""
        picture = Image.new("L", (4 * SIZE, 4 * SIZE))
        face = self.fonts[font]
        ImageDraw.Draw(picture).text((SIZE, SIZE), character, 255, face)
        (_, top, _, bottom), ink = face.getbbox("8"), np.asarray(picture)
        scale, glyph = SIZE / (bottom - top), tight(ink)
        size = [max(round(n * scale), 1) for n in glyph.shape[::-1]]
        drop = int(ink.any(1).argmax()) - SIZE - top
        return cv2.resize(glyph, size, interpolation=cv2.INTER_AREA)[: 2 * SIZE], round(
            drop * scale
        )
