"""Rebuilds the bundled sample from full MNIST: `python -m pylenet.datasets.make_sample`."""

import gzip
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import SAMPLE_FOLDER, load
from .idx import MAGIC
from .sources import NAMES

PER_DIGIT = (800, 100)  # training, test


def make_sample(folder: Path) -> None:
    """Write a class-balanced, shuffled cut of each MNIST split to `folder`."""
    random = np.random.RandomState(0)  # unlike Generator's, its stream is fixed for good
    arrays = []
    for (x, y), count in zip(load("mnist"), PER_DIGIT, strict=True):
        by_digit = [random.permutation(np.flatnonzero(y == digit))[:count] for digit in range(10)]
        chosen = random.permutation(np.concatenate(by_digit))
        arrays += [x[chosen], y[chosen].astype(np.uint8)]
    for name, values in zip(NAMES, arrays, strict=True):
        (folder / name).write_bytes(gzip.compress(_to_idx(values), mtime=0))


def _to_idx(values: NDArray[np.uint8]) -> bytes:
    return MAGIC + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape) + values.tobytes()


if __name__ == "__main__":
    make_sample(SAMPLE_FOLDER)
