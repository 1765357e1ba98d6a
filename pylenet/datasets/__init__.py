"""Data sets by name: the bundled sample, and full sets from disk or the network."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .idx import read_idx
from .sources import NAMES, SOURCES
from .store import fetch

__all__ = ["load"]

Split = tuple[NDArray[np.uint8], NDArray[np.int64]]

SAMPLE_FOLDER = Path(__file__).with_name("sample")


def load(name: str) -> tuple[Split, Split]:
    """Return `(x, y), (x_test, y_test)`: uint8 images (N, 28, 28) and int64 labels (N,).

    "sample" is a part of MNIST bundled with the package. "mnist" is the full set, and "usps" the
    postal digits, which are (N, 16, 16). Those two are read from `$PYLENET_DATA/<name>/` or the
    user's cache, and downloaded if they are in neither.

    Raises ValueError for an unknown name or a bad file, OSError for one that cannot be had.
    """
    known = ["sample", *SOURCES]
    if name not in known:
        raise ValueError(f"unknown data set {name!r}; the known ones are {', '.join(known)}")
    if name == "sample":
        x, y, x_test, y_test = (read_idx(SAMPLE_FOLDER / file) for file in NAMES)
    else:
        x, y, x_test, y_test = fetch(name, SOURCES[name])
    return (x, y.astype(np.int64)), (x_test, y_test.astype(np.int64))
