"""Works out which lines and columns of a table of pixels hold what."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from .._types import Array, Shape
from .splits import fits, row_shape
from .text import SEPARATORS, Line, cells, is_number, named_column

_INDEX_NAMES = ("", "id", "index", "imageid", "unnamed: 0")
_FEW = 5  # rows
_MARGIN = 3  # how many times less like its neighbour the labels must be than the other end


class Layout(NamedTuple):
    separator: str
    start: int  # how many lines of titles and header come first
    width: int
    pixels: list[int]
    labels: list[int]  # no column, one, or both ends if only the values can tell
    blank: list[int]
    ignored: bool  # whether there are named columns that are neither pixels nor labels


def find_layout(head: list[Line], label_column: str | int | None, shape: Shape | None) -> Layout:
    if not head:
        raise ValueError("is empty")
    separator = _separator(head)
    rows = [cells(line, separator) for line in head]
    filled = max(sum(map(bool, row)) for row in rows)
    start = next((i for i, row in enumerate(rows) if not _is_title(row, filled)), 0)
    header = rows[start] if _is_header(rows[start], head[start][0]) else []
    start += bool(header)
    if not (rows := rows[start:]):
        raise ValueError("has no rows of pixels")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    names = (header + [""] * width)[:width]
    blank = [
        i
        for i in range(width)
        if not names[i] and not any(row[i] for row in rows if len(row) == width)
    ]
    columns = sorted(set(range(width)) - set(blank))
    if len(columns) < 4:
        raise ValueError(f"line {head[start][0]}: too few values for a row of pixels")
    if header and (any(header[width:]) or not names[columns[-1]]):
        raise ValueError(
            f"line {head[start][0]}: has {len(rows[0])} values, but the header has {len(header)}"
        )

    label = named_column(header, columns, label_column)
    if header and names[columns[0]].lower() in _INDEX_NAMES and label != columns[0]:
        columns = columns[1:]
    if label is not None:
        labels = [label]
        columns = _without_notes(names, columns, label, shape)
    elif not fits(len(columns) - 1, shape) and fits(len(columns), shape):
        labels = []
    else:
        labels = _label_ends(names, columns)
    try:
        row_shape(len(columns) - bool(labels), shape)
    except ValueError as error:
        raise ValueError(f"line {head[start][0]}: beside the label, {error}") from None
    pixels = [i for i in columns if i not in labels]
    numbered = {i: re.fullmatch(r"(\D*)(\d{1,9})", names[i]) for i in pixels}
    order = {i: (match[1], int(match[2])) for i, match in numbered.items() if match}
    if len(order) == len(pixels) and len({stem for stem, _ in order.values()}) == 1:
        pixels.sort(key=order.__getitem__)  # sorting by name puts pixel10 before pixel2
    ignored = len(pixels) + len(labels) + len(blank) < width
    return Layout(separator, start, width, pixels, labels, blank, ignored)


def _without_notes(
    names: list[str], columns: list[int], label: int, shape: Shape | None
) -> list[int]:
    """Drop the columns with no number in their name, if the rest make an image."""
    kept = [i for i in columns if i == label or re.search(r"\d", names[i])]
    return kept if fits(len(kept) - 1, shape) else columns


def _separator(head: list[Line]) -> str:
    """Each line votes with its length, so titles count for little."""
    votes: Counter[str] = Counter()
    for _, text in head:
        votes[next((mark for mark in SEPARATORS if text.count(mark) > 2), " ")] += len(text)
    return votes.most_common(1)[0][0]


def _is_title(row: list[str], filled: int) -> bool:
    row = [cell for cell in row if cell]
    return len(row) <= filled / 2 and sum(map(is_number, row)) <= len(row) / 2


def _is_header(row: list[str], number: int) -> bool:
    row = [cell for cell in row if cell]
    if sum(map(is_number, row)) < len(row) / 2:
        return True
    # pandas numbers the columns that have no name.
    for run in (row, row[1:], row[:-1]):
        if len(run) > 3 and any(run == [str(i + n) for i in range(len(run))] for n in (0, 1)):
            if len(run) > 256 or named_column(row, [0, len(row) - 1], None) is not None:
                return True
            raise ValueError(
                f"line {number}: counts upwards, so it could be a header or an image; give the "
                "file a header with names, such as label,pixel0,pixel1"
            )
    return False


def _label_ends(names: list[str], columns: list[int]) -> list[int]:
    """The end whose name is unlike the pixels' names, or else both ends."""
    stems = [re.sub(r"\d+", "", names[i]) for i in columns]
    ends = [columns[0], columns[-1]]
    odd = [columns[end] for end in (0, -1) if stems[end] != stems[1]]
    return odd if odd and len(set(stems[1:-1])) == 1 else ends


def label_end(ends: list[Array], pixels: Array) -> int:
    """0 if the first column holds the labels, 1 if the last does. NaN in `ends` stands for text.

    Labels are text, or whole numbers that are spread unlike the pixel beside them. A column that
    is nearly all zero may be a corner of the background, so it proves nothing.
    """
    text = [bool(np.isnan(end).mean() > 0.5) for end in ends]
    if text[0] != text[1]:
        return int(text[1])
    gaps = [
        np.abs(np.sort(np.nan_to_num(end)) - np.sort(beside)).mean()
        for end, beside in zip(ends, (pixels[:, 0], pixels[:, -1]), strict=True)
    ]
    if len(pixels) < _FEW and min(gaps) > 0:
        gaps = [0, 0]  # a bright corner could be chance
    for side, end in enumerate(map(np.nan_to_num, ends)):
        if (
            gaps[side] > _MARGIN * gaps[1 - side]
            and (end % 1 == 0).all()
            and (end != 0).mean() > 0.1
        ):
            return side
    raise ValueError(
        "the labels could be in the first column or in the last; say which with "
        'label_column="first" or "last", or give the file a header that calls one "label"'
    )
