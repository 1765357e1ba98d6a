"""The IDX reader. A file is `0, 0, type, rank`, a big-endian uint32 per axis, then the values."""

import io
import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .splits import MAX_BYTES
from .unpack import DEFLATE_MAX_RATIO, GZIP, errors_at, unpacked

MAGIC = b"\x00\x00\x08"  # 8 is the type code for unsigned bytes
_CHUNK = 1 << 18  # gzip copies each read once, so reads stay small


def read_idx(path: Path, shape: tuple[int, ...] | None = None) -> NDArray[np.uint8]:
    """Read an IDX file of unsigned bytes, gzipped or not, into a new array.

    With `shape`, a file of any other shape is refused before its values are read.
    """
    size = path.stat().st_size
    with unpacked(path, GZIP) as stream, errors_at(str(path), GZIP):
        ratio = 1 if isinstance(stream, io.BufferedReader) else DEFLATE_MAX_RATIO
        return _parse(stream, size * ratio, shape)


def _parse(
    stream: io.BufferedIOBase, capacity: int, expected: tuple[int, ...] | None
) -> NDArray[np.uint8]:
    """Read the header and values of a stream that holds at most `capacity` bytes."""
    shape = _read_header(stream)
    count = math.prod(shape)
    truncated = f"truncated: its header promises {count:,} values, more than the file holds"
    if count > MAX_BYTES:
        raise ValueError(f"its header promises shape {shape}, over the {MAX_BYTES >> 30} GiB limit")
    if count > capacity - stream.tell():
        raise ValueError(truncated)
    if expected is not None and shape != expected:
        raise ValueError(f"has shape {shape}, expected {expected}")

    values = np.empty(count, np.uint8)
    for start in range(0, count, _CHUNK):
        chunk = values.data[start : start + _CHUNK]
        if stream.readinto(chunk) < len(chunk):
            raise ValueError(truncated)
    if stream.read(1):  # reaching the end also makes gzip verify its checksum
        raise ValueError(f"holds more than the {count:,} values its header promises")
    return values.reshape(shape)


def _read_header(stream: io.BufferedIOBase) -> tuple[int, ...]:
    start = stream.read(4)
    if len(start) < 4 or not start.startswith(MAGIC) or start[3] == 0:
        raise ValueError(f"not an IDX file of unsigned bytes (it starts with {start!r})")
    rank = start[3]
    sizes = stream.read(4 * rank)
    if len(sizes) < 4 * rank:
        raise ValueError("truncated inside its header")
    return struct.unpack(f">{rank}I", sizes)
