"""The USPS reader. Both forms have one image a line: a label, then grey values in [-1, 1]."""

import io
import itertools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .unpack import BZIP2, GZIP, errors_at, unpacked

SIDE = 16
PIXELS = SIDE * SIDE
MAX_LINE = 1 << 14  # bytes; twice what full-precision LIBSVM needs
_PAIR = np.dtype([("index", np.int64), ("value", np.float64)])


def read_usps(path: Path, count: int, *, libsvm: bool) -> list[NDArray[np.uint8]]:
    """Read the images and the digits of a file that holds exactly `count` of each."""
    codec, parse, first_label = (BZIP2, _parse_libsvm, 1) if libsvm else (GZIP, _parse_text, 0)
    images = np.empty((count, SIDE, SIDE), np.uint8)
    digits = np.empty(count, np.uint8)
    done = 0
    with unpacked(path, codec) as stream:
        for number in itertools.count(1):
            with errors_at(f"{path}: line {number}", codec):
                line = _read_line(stream)
                if not line:  # reaching the end also makes the codec verify its checksum
                    if done < count:
                        raise ValueError(f"truncated: ends after {done:,} of {count:,} images")
                    break
                if line.isspace():
                    if number - done > 2 * count:
                        raise ValueError("too many blank lines")
                    continue
                if done == count:
                    raise ValueError(f"holds more than the {count:,} images expected")
                label, values = parse(line)
                digits[done] = _to_digit(label, first_label)
                images[done] = _to_image(values)
                done += 1
    return [images, digits]


def _read_line(stream: io.BufferedIOBase) -> str:
    line = stream.readline(MAX_LINE + 1)
    if not line.isascii():
        raise ValueError(f"not ASCII text (it starts with {line[:8]!r})")
    if len(line) > MAX_LINE:
        raise ValueError(f"longer than {MAX_LINE:,} bytes")
    return line.decode()


def _parse_text(line: str) -> tuple[float, NDArray[np.float64]]:
    """Parse `label value value ...`."""
    numbers = np.array(line.split(), np.float64)
    if len(numbers) != 1 + PIXELS:
        raise ValueError(f"has {len(numbers) - 1} values after its label, expected {PIXELS}")
    return float(numbers[0]), numbers[1:]


def _parse_libsvm(line: str) -> tuple[float, NDArray[np.float64]]:
    """Parse `label index:value ...`. Indices start at 1, and an absent one has the value 0."""
    label, *fields = line.split()
    try:
        pairs = (
            np.loadtxt(fields, _PAIR, comments=None, delimiter=":", ndmin=1)
            if fields
            else np.empty(0, _PAIR)
        )
    except ValueError as error:
        cause = str(error).partition(" at row")[0]  # NumPy's rows are not the file's
        raise ValueError(f"expected index:value pairs after the label ({cause})") from None
    indices = pairs["index"]
    outside = (indices < 1) | (indices > PIXELS)
    if outside.any():
        raise ValueError(f"index {indices[outside][0]} is outside 1 to {PIXELS}")
    unordered = indices[1:] <= indices[:-1]
    if unordered.any():
        raise ValueError(f"index {indices[1:][unordered][0]} is repeated or out of order")
    if not line.endswith("\n") and PIXELS not in indices:  # else a cut would pass for zeros
        raise ValueError(f"truncated: has neither index {PIXELS} nor a line end")
    values = np.zeros(PIXELS)
    values[indices - 1] = pairs["value"]
    return float(label), values


def _to_digit(label: float, first: int) -> int:
    if not (label.is_integer() and first <= label <= first + 9):
        raise ValueError(f"label {label:g} is not a whole number from {first} to {first + 9}")
    return int(label) - first


def _to_image(values: NDArray[np.float64]) -> NDArray[np.uint8]:
    inside = np.abs(values) < 1 + 0.5 / 255  # leaves room for a converter's rounding; NaN fails
    if not inside.all():
        raise ValueError(f"value {values[~inside][0]:g} is outside -1 to 1")
    grey: NDArray[np.uint8] = np.rint((values + 1) / 2 * 255).astype(np.uint8)
    return grey.reshape(SIDE, SIDE)
