"""Finds the lines of writing in an ink map, and cuts each out at the height that networks take."""

from typing import NamedTuple

import cv2
import numpy as np

from .._types import Array
from .ink import stretched

HEIGHT = 32  # of a cut-out line
BAND = 22  # of the writing in it
_STRONG = 100  # ink above this is writing, and below it may be the paper's pattern
_LEAST_HEIGHT = 5
_WIDEST_GAP = 4  # within a number, in heights
_LONGEST = 2000  # line, in heights


class Region(NamedTuple):
    """Where a line of writing lies."""

    left: float
    right: float
    middle: float  # y, at the left
    band: float  # the height of the writing
    slope: float = 0.0


class Cutout(NamedTuple):
    pixels: Array  # uint8, HEIGHT rows
    to_picture: Array  # 2x3; takes its (x, y, 1) to the ink map's


def span(profile: Array, trim: float) -> tuple[float, float]:
    """Where a profile's mass lies, less a share `trim` at each end."""
    mass = np.cumsum(profile, dtype=np.float64)
    first, last = np.searchsorted(mass, (mass[-1] * trim + 1e-6, mass[-1] * (1 - trim))).tolist()
    return first, max(last, first) + 1


def strong(ink: Array) -> Array:
    return cv2.subtract(ink, _STRONG)


def _sums(ink: Array, axis: int) -> Array:
    return cv2.reduce(ink, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()


def measure(ink: Array) -> Region | None:
    """The one line of writing in `ink`."""
    writing = strong(ink)
    rows = _sums(writing, 1)
    inked = np.sort(rows[rows > 0])
    if not len(inked):
        return None
    # A ruled line is a few rows with very much ink, so no row counts for more than a usual one.
    top, bottom = span(np.minimum(rows, inked[len(inked) * 2 // 3]), 0.025)
    columns = np.flatnonzero(_sums(writing[max(int(top) - 2, 0) : int(bottom) + 2], 0))
    return Region(
        int(columns[0]), int(columns[-1]) + 1, (top + bottom) / 2, max(bottom - top, _LEAST_HEIGHT)
    )


def find_lines(ink: Array) -> list[Region]:
    """The lines from top to bottom. One with a wide gap in it is several, from left to right."""
    mended = cv2.dilate(ink, np.ones((3, 3), np.uint8)) > _STRONG  # joins a broken stroke
    blobs = cv2.connectedComponentsWithStats(mended.view(np.uint8))[2][1:]
    blobs = blobs[blobs[:, 3] >= _LEAST_HEIGHT + 2]
    if len(blobs) and len(ink) < (3.2 if len(ink) < 64 else 2.05) * _usual_height(blobs):
        return _parted(ink, line) if (line := measure(ink)) else []

    lines: list[Region] = []
    for _ in range(3):  # sizes of writing
        if not len(blobs):
            break
        usual = _usual_height(blobs)
        x, y, width, height, _ = blobs.T
        cut_off = ((y == 0) | (y + height == len(ink))) & (height < 0.75 * usual)
        alike = (height >= 0.5 * usual) & (height <= 3 * usual) & ~cut_off
        rest = ~alike & ~cut_off & (height >= 12)
        for line in _rows(ink, blobs[alike], usual):
            lines.append(line)
            middles = line.middle + line.slope * (x + width / 2 - line.left)
            rest &= np.abs(y + height / 2 - middles) > line.band
        blobs = blobs[rest]
    lines.sort(key=lambda line: _level(line, ink))
    return [part for line in lines for part in _parted(ink, line)]


def _usual_height(blobs: Array) -> float:
    """Weighted so that neither specks nor a frame decide it."""
    _, _, width, height, area = blobs[np.argsort(blobs[:, 3])].T
    weight = np.cumsum(np.sqrt(area * np.minimum(1.0, 3 * height / width)))
    return float(height[np.searchsorted(weight, weight[-1] / 2)])


def _level(line: Region, ink: Array) -> float:
    return line.middle + line.slope * (ink.shape[1] / 2 - line.left)


def _parted(ink: Array, line: Region) -> list[Region]:
    """Numbers that stand far apart on one line."""
    length, gap = int(line.right - line.left), _WIDEST_GAP * line.band
    if length < gap + 2 or (length < 8 * line.band and ink.size < 30_000):
        return [line]
    to_source = np.array([[1, 0, line.left], [line.slope, 1, line.middle - 0.7 * line.band]])
    columns = np.flatnonzero(
        _sums(strong(_warped(ink, to_source, (length, int(1.4 * line.band)))), 0)
    )
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > gap) + 1)
    if len(runs) < 2:
        return [line]
    return [
        line._replace(
            left=line.left + run[0],
            right=line.left + run[-1] + 1,
            middle=line.middle + line.slope * run[0],
        )
        for run in runs
    ]


def _rows(ink: Array, blobs: Array, usual: float) -> list[Region]:
    """Chains blobs of about one size into lines, from left to right."""
    x, y, width, height, _ = blobs.T
    centres = y + height / 2
    members: list[list[int]] = []
    levels = np.zeros(0)  # of each line, at its right end so far
    for i in np.argsort(x).tolist():
        distances = np.abs(levels - centres[i])
        if len(levels) and distances.min() < 0.75 * max(usual, height[i]):
            nearest = int(distances.argmin())
            members[nearest].append(i)
            levels[nearest] += (centres[i] - levels[nearest]) / 2
        else:
            members.append([i])
            levels = np.append(levels, centres[i])

    def measured(m: list[int]) -> Region | None:
        return _measure_row(ink, x[m], y[m], width[m], height[m])

    def level(line: Region) -> float:
        return _level(line, ink)

    rows: list[tuple[Region, list[int]]] = []
    found = [(line, m) for m in members if (line := measured(m))]
    for line, m in sorted(found, key=lambda row: level(row[0])):
        # Rows with no gap between them are the upper and lower parts of one.
        if rows and level(line) - level(rows[-1][0]) < 0.55 * (line.band + rows[-1][0].band):
            m = m + rows.pop()[1]
            line = measured(m) or line
        rows.append((line, m))
    return [line for line, _ in rows]


def _measure_row(ink: Array, x: Array, y: Array, width: Array, height: Array) -> Region | None:
    """The line made of these blobs, with the marks that lie beside them."""
    usual = float(np.median(height))
    left, right = (
        max(int(x.min() - _WIDEST_GAP * usual), 0),
        min(int((x + width).max() + _WIDEST_GAP * usual), ink.shape[1]),
    )
    long = len(x) >= 4 and np.ptp(x) > 4 * usual
    slope = (
        float(np.clip(np.polyfit(x + width / 2, y + height / 2, 1)[0], -0.3, 0.3)) if long else 0.0
    )
    level = y - slope * (x + width / 2 - left)
    top, bottom = level.min() - 1, (level + height).max() + 1
    strip = _warped(
        ink, np.array([[1, 0, left], [slope, 1, top]]), (right - left, int(bottom - top))
    )
    if not (found := measure(strip)):
        return None
    return Region(
        left + found.left,
        left + found.right,
        top + found.middle + slope * found.left,
        found.band,
        slope,
    )


def _warped(ink: Array, to_source: Array, size: tuple[int, int]) -> Array:
    return cv2.warpAffine(ink, to_source, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def cut_out(
    ink: Array, line: Region, stretch: float = 1.0, slant: float = 0.0, width: int | None = None
) -> Cutout:
    """`stretch` widens the writing, and `slant` leans it to the right. With `width`, the cut-out
    has that many columns, centred."""
    if line.right - line.left > _LONGEST * line.band:
        raise ValueError(
            f"a line passes the limit of being {_LONGEST:,} times as long as it is high"
        )
    step_y = line.band / BAND
    step_x = step_y / stretch
    width = width or int((line.right - line.left) / step_x + abs(slant) * BAND) + 8
    left = (line.left + line.right - width * step_x) / 2
    top = line.middle + line.slope * (left - line.left) - HEIGHT / 2 * step_y

    def matrix(fine: int) -> Array:
        x, y = step_x / fine, step_y / fine
        return np.array(
            [
                [x, slant * x, left + (x - 1 - slant * HEIGHT * step_x) / 2],
                [line.slope * x, y, top + (y - 1) / 2],
            ]
        )

    # Sampled finely and then averaged, so that a thin pen is not missed.
    fine = min(max(round(step_y), 1), 32)
    pixels = _warped(ink, matrix(fine), (width * fine, HEIGHT * fine))
    if fine > 1:
        pixels = cv2.resize(pixels, (width, HEIGHT), interpolation=cv2.INTER_AREA)
    return Cutout(stretched(pixels, 0, max(0.9 * int(pixels.max()), 8)), matrix(1))
