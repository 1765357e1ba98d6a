"""From a grey picture to ink: how much darker, or lighter, each pixel is than its paper."""

import cv2
import numpy as np

from .._types import Array

_FAINTEST = 14  # of 255; less contrast than this is blank paper
_CROP = 100  # a picture with a side this short is a crop; a larger one may be a page or a photo


def ink_map(grey: Array) -> Array | None:
    """uint8, with paper at 0 and the strongest ink at 255. None if the picture is blank."""
    sheet = _sheet(grey) if min(grey.shape) > _CROP else None
    if sheet is None:
        return _ink_on_paper(grey)
    x, y, width, height = cv2.boundingRect(sheet)
    paper = np.where(sheet, grey, np.uint8(cv2.mean(grey, sheet)[0]))[y : y + height, x : x + width]
    if (ink := _ink_on_paper(paper)) is None:
        return None
    return np.pad(ink, [(y, len(grey) - y - height), (x, grey.shape[1] - x - width)])


def _ink_on_paper(grey: Array) -> Array | None:
    """Closing over a wide window wipes out strokes and keeps shadows, which gives the paper."""
    rows, cols = grey.shape
    side = max(min(rows, cols) // 3, min(rows // 4, cols), 9) | 1
    light = _has_light_ink(grey, side)
    grey = ~grey if light else grey
    closed = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    paper = cv2.max(closed, 200 if light else 60)  # noise in the dark is not ink
    ink = cv2.divide(cv2.subtract(closed, grey), paper, scale=255)
    return _normalised(_without_bars(ink) if min(rows, cols) > _CROP else ink)


def _sheet(grey: Array) -> Array | None:
    """A mask of the sheet, if the picture shows a light one lying on something dark."""
    step = min(grey.shape) // 100
    small = cv2.medianBlur(grey[::step, ::step].copy(), 5)
    light = cv2.threshold(small, 0, 1, cv2.THRESH_OTSU)[1]
    outlines = cv2.findContours(light, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not outlines:
        return None
    outline = max(outlines, key=cv2.contourArea)
    sides, area = cv2.minAreaRect(outline)[1], cv2.contourArea(outline)
    inside = cv2.fillPoly(np.zeros_like(light), [outline], 1)
    inside = cv2.erode(inside, np.ones((5, 5), np.uint8))
    edge = np.concatenate([light[0], light[-1], light[:, 0], light[:, -1]])
    if min(sides) < 25 or area < 0.88 * sides[0] * sides[1] or edge.mean() > 0.1:
        return None
    if light[inside > 0].mean() < 0.8:
        return None  # a frame, or a bold light 0
    return cv2.resize(inside, grey.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _normalised(ink: Array) -> Array | None:
    counts = np.cumsum(cv2.calcHist([ink], [0], None, [256], [0, 256]))
    strongest = ink.size - min(max(ink.size // 300, 3), 40)
    low, usual, full = np.searchsorted(counts, (0.16 * ink.size, ink.size / 2, strongest)).tolist()
    if usual - low > 0.45 * (full - low):
        usual = low  # a tight crop of bold writing is mostly ink
    if full - usual < max(_FAINTEST, (6 if ink.size > 30_000 else 1.5) * (usual - low)):
        return None
    return stretched(ink, usual, full)


def stretched(ink: Array, paper: float, full: float) -> Array:
    gain = 255 / (full - paper)
    return cv2.addWeighted(ink, gain, ink, 0, -paper * gain)


def _has_light_ink(grey: Array, side: int) -> bool:
    """Ink is the side on which the picture strays furthest from what is usual nearby."""
    if min(grey.shape) <= _CROP:
        detail = cv2.subtract(grey, cv2.blur(grey, (2 * side, 2 * side)), dtype=cv2.CV_32F)
        return cv2.sumElems(detail * detail * detail)[0] > 0
    # A median follows the edges of shadows, and the picture's middle counts most.
    step = min(grey.shape) // 50
    usual = cv2.resize(cv2.medianBlur(grey[::step, ::step].copy(), 25), grey.shape[::-1])
    detail = cv2.subtract(grey, usual, dtype=cv2.CV_32F)
    down, across = (np.hanning(n).astype(np.float32) ** 2 for n in grey.shape)
    return float(down @ (detail * detail * detail) @ across) > 0


def _without_bars(ink: Array) -> Array:
    """Removes what runs right across the picture: ruled lines, a table's edge, a narrow shadow.
    Strokes do too, in a tight crop, so the writing that is left must be small."""
    rows = np.quantile(ink[:, :: ink.shape[1] // 50], 0.1, axis=1).astype(np.uint8)
    cols = np.quantile(ink[:: ink.shape[0] // 50], 0.1, axis=0).astype(np.uint8)
    if max(rows.max(), cols.max()) < 2 * _FAINTEST or 2 * ink.shape[1] < len(ink):
        return ink
    rest = cv2.subtract(ink, cv2.dilate(np.maximum(rows[:, None], cols), np.ones((3, 3), np.uint8)))
    if (writing := _normalised(rest)) is None:
        return ink
    heights = cv2.connectedComponentsWithStats((writing > 100).view(np.uint8))[2][1:, 3]
    return rest if heights.max(initial=0) < len(ink) / 2 else ink


def evened(ink: Array) -> Array:
    """Brings each faint stroke up to full strength, if the paper is clean enough."""
    faint = ink > 50
    if ink.size < 30_000 or np.count_nonzero(ink > 25) > 1.6 * np.count_nonzero(faint):
        return ink
    count, blobs, stats, _ = cv2.connectedComponentsWithStats(faint.view(np.uint8))
    peaks = np.zeros(count, np.uint8)
    np.maximum.at(peaks, blobs[faint], ink[faint])
    gains = np.where((stats[:, 3] >= 8) & (peaks > 60), 255 / np.maximum(peaks, 1), 1)
    even = ink.copy()
    even[faint] = ink[faint] * gains[blobs[faint]]
    return even
