"""Reads an MNIST-style CSV, an image a row. pandas parses each line once, a block at a time."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .. import _extras
from .._types import Array, Shape
from .layout import Layout, find_layout, label_end
from .splits import Split, as_images, check_size
from .text import HEAD, Line, cells, check_labels, is_number, read_lines
from .unpack import errors_at

_BLOCK = 1 << 23  # characters; pandas needs some twenty times as much memory
_PADDED = re.compile(r"0\d|\+")  # such as 007, which is a name and not the number 7


def read_table(path: Path, label_column: str | int | None, shape: Shape | None) -> Split:
    with errors_at(str(path)):
        lines = read_lines(path)
        head = list(itertools.islice(lines, HEAD))
        layout = find_layout(head, label_column, shape)
        numbers: list[int] = []
        blocks, texts, size = [], [], 0
        for block in _blocks(itertools.chain(head[layout.start :], lines)):
            pixels, text = _parse(block, layout)
            numbers += [number for number, _ in block]
            blocks.append(pixels)
            texts.append(text)
            size += pixels.size
            check_size(size * max(part.itemsize for part in blocks))
        x, labels = np.concatenate(blocks), np.concatenate(texts).T
        del blocks
        if len(labels) == 2:
            x, labels = _settle_ends(x, labels, numbers)
        x = as_images(_checked_range(x, numbers), shape)
        return x, _as_labels(labels[0], numbers) if len(labels) else None


def _blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    block, size = [], 0
    for line in lines:
        block.append(line)
        if (size := size + len(line[1])) > _BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block


def _parse(block: list[Line], layout: Layout) -> tuple[Array, Array]:
    """The pixels, as uint8 if that loses nothing, and the text of the label columns."""
    pandas = _extras.require("pandas", "csv")
    data = "".join(text for _, text in block).encode()
    decimal = "," if layout.separator != "," and b"," in data and b"." not in data else "."
    try:
        frame = pandas.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=decimal,
            header=None,
            converters=dict.fromkeys(layout.labels + layout.blank, str),
            na_filter=False,
            skipinitialspace=True,
            low_memory=False,
        )
        if frame.shape != (len(block), layout.width):
            raise ValueError("the rows are uneven")
        if layout.ignored and (frame[layout.width - 1] == "").any():
            for line in block:  # pandas pads a short row, whose pixels would be shifted
                _diagnose(line, layout)
        values, text = frame[layout.pixels], frame[layout.labels].to_numpy(object)
        if any(dtype.kind not in "iuf" for dtype in set(values.dtypes)):
            raise ValueError("not every pixel is a number, or the decimal marks are mixed")
        with np.errstate(all="ignore"):
            pixels = values.to_numpy(np.float32)
            small = pixels.astype(np.uint8)
        if (text == "").any() or any(map(str.strip, frame[layout.blank].to_numpy(object).flat)):
            raise ValueError("a value is missing or misplaced")
        if np.array_equal(small, pixels):
            return np.ascontiguousarray(small), text
        if not np.isfinite(pixels).all():
            raise ValueError("a pixel is too large")
        return pixels, text
    except (ValueError, OverflowError) as error:
        for line in block:
            _diagnose(line, layout)
        raise ValueError(f"lines {block[0][0]} to {block[-1][0]}: {error}") from None


def _diagnose(line: Line, layout: Layout) -> None:
    """Raises ValueError if the line is at fault."""
    row, place = cells(line, layout.separator, strict=True), f"line {line[0]}"
    if len(row) != layout.width:
        raise ValueError(f"{place}: has {len(row)} values, but other rows have {layout.width}")
    for i in layout.labels + layout.pixels:
        if not row[i]:
            raise ValueError(f"{place}: column {i + 1} is empty")
    for i in layout.pixels:
        if not (row[i].isdecimal() or is_number(row[i])):
            raise ValueError(f"{place}: {row[i][:40]!r} in column {i + 1} is not a number")
    for i in layout.blank:
        if row[i]:
            raise ValueError(
                f"{place}: has a value in column {i + 1}, which other rows leave empty"
            )


def _numbers(texts: Array) -> Array:
    """NaN for whatever is not a finite number."""
    known = {text: float(text.replace(",", ".")) for text in set(texts) if is_number(text.strip())}
    values = np.array([known.get(text, np.nan) for text in texts])
    return np.where(np.abs(values) < 1e38, values, np.nan)


def _settle_ends(inner: Array, ends: Array, numbers: list[int]) -> tuple[Array, Array]:
    """Keep the end that holds the labels, and give the other back to the pixels."""
    values = [_numbers(end) for end in ends]
    side = label_end(values, inner)
    corner: Array = values[1 - side]
    if (bad := np.isnan(corner)).any():
        row = bad.argmax()
        raise ValueError(
            f"line {numbers[row]}: the pixel {ends[1 - side, row][:40]!r} is not a number"
        )
    corner = corner.astype(np.uint8 if np.isin(corner, range(256)).all() else np.float32)
    return np.column_stack([corner, inner] if side else [inner, corner]), ends[side : side + 1]


def _checked_range(x: Array, numbers: list[int]) -> Array:
    """Whole numbers are pixels from 0 to 255, unless 0 and 1 are the only ones."""
    if x.dtype == np.uint8:
        return x.astype(np.float32) if x.max() == 1 else x
    if np.array_equal(x, np.rint(x)) and (outside := (x < 0) | (x > 255)).any():
        row, column = np.unravel_index(outside.argmax(), x.shape)
        raise ValueError(f"line {numbers[row]}: the pixel {x[row, column]:g} is outside 0 to 255")
    return x


def _as_labels(texts: Array, numbers: list[int]) -> Array:
    labels = [text.strip() for text in texts]
    check_labels(labels, numbers)
    values, kinds = _numbers(texts), set(labels)
    whole = ((values % 1 == 0) & (np.abs(values) < 2**53)).all()
    if whole and not any(map(_PADDED.match, kinds)) and len(np.unique(values)) == len(kinds):
        return values.astype(np.int64)
    return np.array(labels)
