"""Generated pictures of numbers, to train on: writers, pens, papers and clutter."""

import re
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from .._types import Array
from .glyphs import OTHER, SIZE, Glyphs, draw_strokes, tight

_TOP = SIZE  # of the writing, on a sheet three times as high
Writer = Callable[[str], tuple[Array, float]]  # a character's glyph, and its drop from _TOP


class Written(NamedTuple):
    picture: Array  # uint8
    text: str  # with "?" for anything that is no digit or mark
    boxes: Array  # left, top, right, bottom of each character


class Scribe:
    """Writes numbers at random, from one seed."""

    def __init__(self, glyphs: Glyphs) -> None:
        self.glyphs, self.random, self.rng = glyphs, glyphs.random, glyphs.rng
        self.grain = self.rng.standard_normal((400, 1200), np.float32)

    def chance(self, p: float) -> bool:
        return self.random.random() < p

    def number(self) -> str:
        r = self.random
        digits = r.choices("0123456789", k=r.choice([1, 2, 3, 3, 4, 4, 5, 5, 5, 6]))
        if self.chance(0.2):
            repeats = r.randint(2, 3)
            digits[-repeats:] = r.choice("00000123456789") * repeats
        if len(digits) > 1 and self.chance(0.4):
            digits.insert(max(len(digits) - r.choice([1, 2, 3, 3]), 1), r.choice("...,,-"))
        before = "-" if self.chance(0.1) else ""
        return (
            before
            + "".join(digits)
            + (r.choice([".", "-", ".-", ",", "=", "-"]) if self.chance(0.15) else "")
        )

    def writer(self, kind: str) -> Writer:
        """`kind` is "mnist", "pen" or "font". A writer keeps one pen and one style throughout."""
        r, glyphs = self.random, self.glyphs
        font, pen = r.randrange(len(glyphs.fonts)), r.choice([1, 2, 2, 2, 3, 3, 4, 5])
        thin = r.choice([0, r.uniform(0.4, 0.75)])
        pen = pen if kind == "pen" else 2 if thin else 4
        nib, care, unevenness = self.chance(0.15), r.uniform(0.3, 1.15), r.uniform(0, 0.16)
        styles = {digit: r.randrange(1000) for digit in "0123456789"}
        bounce = r.uniform(0, 0.15) * (
            kind == "pen"
        )  # how much the slant changes from digit to digit
        small_zeros = kind != "font" and self.chance(0.2)

        def write(character: str) -> tuple[Array, float]:
            if character == "~":
                return glyphs.scribble(pen), 0
            if kind == "font" or character in OTHER:
                return glyphs.printed(font, character)
            if not character.isdigit():
                return self._mark(character, pen)
            if kind == "mnist":
                glyph = glyphs.mnist(character, thin)
            else:
                glyph = glyphs.penned(character, styles[character], pen, nib, care)
            if bounce:
                lean, (rows, cols) = r.gauss(0, bounce), glyph.shape
                shear = np.array([[1, lean, SIZE / 2 - lean * rows / 2], [0, 1, 0]])
                glyph = tight(cv2.warpAffine(glyph, shear, (cols + SIZE, rows)))
            size = np.exp(r.gauss(0, unevenness)) * (0.7 if small_zeros and character == "0" else 1)
            height = int(np.clip(glyph.shape[0] * size, 8, 1.6 * SIZE))
            width = max(int(glyph.shape[1] * size * np.exp(r.gauss(0, unevenness))), 2)
            drop = (SIZE - height) * r.uniform(0.3, 1) + r.gauss(0, unevenness * SIZE / 2)
            return cv2.resize(glyph, (width, height)), drop

        return write

    def _mark(self, mark: str, pen: int) -> tuple[Array, float]:
        u = self.random.uniform
        if mark in "-=":
            dash = np.array([[0, 0], [u(12, 34), u(-4, 2)]])
            double = [dash + np.array([u(-3, 3), u(7, 12)])] * (mark == "=")
            return draw_strokes([dash, *double], pen), SIZE * u(0.3, 0.7)
        if mark == ",":
            tail = np.array([[0, 0], [u(-1, 1), u(4, 6)], [u(-6, -2), u(11, 16)]])
            return draw_strokes([tail], pen), SIZE * u(0.8, 0.92)
        dot = draw_strokes(
            [np.array([[0, 0], [u(-2, 2), u(0, 2)]])], pen + self.random.randint(1, 2)
        )
        return dot, SIZE * (u(0.75, 0.95) if self.chance(0.85) else u(0.45, 0.75))

    def sheet(self, text: str, kind: str, gap: float | None = None) -> tuple[Array, Array]:
        """Ink on a sheet, and each character's box. `gap` is a share of the height."""
        r, write, printed = self.random, self.writer(kind), kind == "font"
        if gap is None:
            gap = (
                r.uniform(0.04, 0.3)
                if printed
                else r.choice([r.uniform(-0.12, 0.15), r.uniform(0, 0.3), r.uniform(0, 0.9)])
            )
        placed, x, rise = [], 2.0 * SIZE, 0 if printed else r.gauss(0, 0.025)
        for character in text:
            glyph, drop = write(character)
            height, width = glyph.shape
            y = int(np.clip(_TOP + drop + rise * (x - 4 * SIZE), 0, 3 * SIZE - height))
            placed.append((glyph, int(x), y))
            x += width + max(SIZE * (gap + r.gauss(0, 0.02 if printed else 0.07)), -0.3 * width)
            x += SIZE * r.uniform(0.2, 0.7) * self.chance(0.06)
        ink = np.zeros((3 * SIZE, int(x) + 3 * SIZE), np.uint8)
        boxes = np.array([(x, y, x + g.shape[1], y + len(g)) for g, x, y in placed], float).reshape(
            -1, 4
        )
        for glyph, left, top in placed:
            place = ink[top : top + len(glyph), left : left + glyph.shape[1]]
            np.maximum(place, glyph, out=place)
        if kind == "pen" and gap < 0.25 and self.chance(0.3):
            self._join(ink, text, boxes)
        return ink, boxes

    def _join(self, ink: Array, text: str, boxes: Array) -> None:
        """A quick hand trails from the top of one digit to the next."""
        for i in range(len(text) - 1):
            if text[i] in "0058" and text[i + 1].isdigit() and self.chance(0.7):
                (left, top, right, _), (start, high, end, _) = boxes[i : i + 2]
                ends = (
                    (int((left + right) / 2), int(top + 3)),
                    (int((start + end) / 2), int(high + 2)),
                )
                cv2.line(ink, *ends, [255], self.random.randint(1, 2), cv2.LINE_AA)

    def photograph(
        self, ink: Array, boxes: Array, frame: Array, slant: float, messy: bool
    ) -> tuple[Array, Array]:
        """The part `frame` of a sheet, slanted, scaled and put on paper; and the boxes there."""
        u = self.random.uniform
        scale_y = u(0.4, 1.0)
        scale_x = scale_y * np.exp(self.random.gauss(0.06, 0.19))
        left, top, right, bottom = frame
        size = max(int((right - left) * scale_x), 8), max(int((bottom - top) * scale_y), 8)
        shift = -left + slant * 1.5 * SIZE
        matrix = np.array(
            [[scale_x, -slant * scale_x, shift * scale_x], [0, scale_y, -top * scale_y]]
        )
        ink = cv2.warpAffine(cv2.blur(ink, (2, 2)), matrix, size).astype(np.float32) / 255
        lean = -slant * ((boxes[:, 1] + boxes[:, 3]) / 2)
        boxes = boxes + np.stack([shift + lean, 0 * lean - top] * 2, 1)
        boxes *= [scale_x, scale_y] * 2

        shade = self._clutter(ink.shape, scale_y) if messy else 0 * ink
        if messy:
            ink *= 1 - u(0, 0.5) * cv2.resize(self.rng.random((3, 8), np.float32), size)  # pressure
        light = (1 - u(0.45, 1) * ink) * (1 - shade) * (u(110, 245) if messy else 255)
        if self.chance(0.6):
            light = cv2.GaussianBlur(light, (0, 0), u(0.3, 0.4 + 0.8 * scale_y))
        light += self._patch(ink.shape) * u(0, 5) * messy
        return np.clip(light, 0, 255).astype(np.uint8), boxes

    def _patch(self, shape: tuple[int, ...]) -> Array:
        y, x = self.random.randrange(200), self.random.randrange(300)
        patch = self.grain[y : y + shape[0], x : x + shape[1]]
        return patch if patch.shape == shape else np.resize(self.grain, shape)

    def _clutter(self, shape: tuple[int, ...], scale: float) -> Array:
        """How much the paper's own pattern darkens it: waves, hatching, ruled lines and specks."""
        u, (height, width) = self.random.uniform, shape
        shade = np.zeros(shape, np.float32)
        y, x = np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)
        for _ in range(self.random.choice([0, 0, 1, 1, 2])):
            wave = u(0, 6) * np.sin(x * u(0.02, 0.15) + u(0, 6)) + x * self.random.gauss(0, 0.5)
            shade += u(0.03, 0.2) * np.maximum(np.sin((y + wave) * u(0.8, 2.2)), 0) ** 2
        rules = np.zeros(shape, np.uint8)
        for chance, low, high in (0.3, 0.72, 1), (0.12, 0, 0.15):
            if self.chance(chance):
                level = height * u(low, high)
                ends = (0, int(level)), (width, int(level + self.random.gauss(0, 1.5)))
                cv2.line(
                    rules,
                    *ends,
                    [u(40, 190)],
                    self.random.randint(1, 1 + (scale > 0.6)),
                    cv2.LINE_AA,
                )
        if self.chance(0.08):
            edge = self.random.choice([1, width - 2])
            cv2.line(rules, (edge, 0), (edge, height), [u(40, 150)], 1)
        for _ in range(self.random.choice([0, 0, 0, 1, 2])):  # ends of other writing
            at = int(u(0, width)), self.random.choice([0, height - 1])
            cv2.line(
                rules,
                at,
                (at[0] + int(u(-9, 9)), at[1] + int(u(-5, 5) * scale)),
                [u(60, 200)],
                1,
                cv2.LINE_AA,
            )
        return np.minimum(shade + rules / np.float32(255), 0.9)

    def _kind(self) -> str:
        return self.random.choices(["mnist", "pen", "font"], [0.44, 0.45, 0.11])[0]

    def _slant(self, kind: str) -> float:
        return self.random.gauss(
            *{"font": (0, 0.04), "mnist": (0.05, 0.15), "pen": (0.17, 0.24)}[kind]
        )

    def _frame(self, boxes: Array, slant: float) -> Array:
        margins = (
            self.rng.uniform(0, 0.45, 4) * SIZE + np.array([1, 0, 1, 0]) * abs(slant) * SIZE / 2
        )
        return np.concatenate(
            [boxes[:, :2].min(0) - margins[:2], boxes[:, 2:].max(0) + margins[2:]]
        )

    def line(
        self,
        text: str | None = None,
        kind: str | None = None,
        messy: bool | None = None,
        gap: float | None = None,
    ) -> Written:
        """A number, or now and then something that is none."""
        r, kind = self.random, kind or self._kind()
        if text is None and self.chance(0.07):
            other = OTHER if self.chance(0.8) else "~"
            text = "".join(r.choices(other, k=r.randint(1, 6)))
            kind = "font"
            if self.chance(0.2):
                text, kind = r.choice([r.choice(OTHER), "="]) + self.number(), self._kind()
        text = text or self.number()
        ink, boxes = self.sheet(text, kind, gap)
        slant = self._slant(kind)
        messy = self.chance(0.7) if messy is None else messy
        picture, boxes = self.photograph(ink, boxes, self._frame(boxes, slant), slant, messy)
        label = re.sub("=$", "-", text)  # a double dash closes an amount, but is no minus
        return Written(picture, re.sub("[^0-9.,-]", "?", label), boxes)

    def digit(self) -> Written:
        """One digit, alone or cropped from among others; or now and then something that is none."""
        r, kind = self.random, self._kind()
        own = r.choice(OTHER + "~" * 20) if self.chance(0.06) else r.choice("0123456789")
        crowded = self.chance(0.5)
        before = r.choice(["", *"0123456789111"]) * crowded
        after = r.choice(["", "", *"....-,0123456789"]) * crowded
        ink, boxes = self.sheet(before + own + after, kind, r.uniform(-0.1, 0.3))
        box, slant = boxes[len(before)][None], self._slant(kind) + r.uniform(0, 0.35) * crowded
        frame = self._frame(box, slant / 2)
        picture, box = self.photograph(ink, box, frame, slant, crowded or self.chance(0.5))
        return Written(picture, own if own.isdigit() else "?", box)

    def mess(self) -> Array:
        """A picture with no writing in it: blotches, or lines and shapes."""
        r = self.random
        height, width = r.randint(24, 64), r.randint(30, 160)
        if self.chance(0.5):
            blotches = cv2.GaussianBlur(self._patch((height, width)), (0, 0), r.uniform(0.4, 4))
            return np.clip(128 + blotches / blotches.std() * r.uniform(30, 200), 0, 255).astype(
                np.uint8
            )
        picture = np.full((height, width), 255, np.uint8)
        for _ in range(r.randint(2, 12)):
            corners = [(r.randrange(width), r.randrange(height)) for _ in range(r.randint(3, 5))]
            if self.chance(0.5):
                cv2.fillPoly(picture, [np.array(corners)], [r.randrange(200)])
            else:
                cv2.polylines(
                    picture, [np.array(corners)], True, [r.randrange(100)], r.randint(1, 2)
                )
        return picture
