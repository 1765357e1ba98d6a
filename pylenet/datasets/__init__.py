"""Data sets: the bundled sample, full sets by name, and the user's own files by path."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._types import Array, Shape
from .folders import LISTING, read_folders
from .idx import read_idx
from .idx_folder import has_idx, read_idx_folder
from .images import read_image
from .npz import read_npz
from .sources import NAMES, SOURCES
from .splits import Split, checked_shape
from .store import fetch
from .table import read_table

__all__ = ["load", "names", "read_image"]

# `(x, y), (x_test, y_test)`. Any, since a caller who knows the source need not check for None.
Data: TypeAlias = tuple[tuple[Array, Any], Any]

SAMPLE_FOLDER = Path(__file__).with_name("sample")


def names() -> list[str]:
    """The data sets that `load` knows by name."""
    return ["sample", *SOURCES]


def load(
    source: str | os.PathLike[str],
    *,
    label_column: str | int | None = None,
    shape: Shape | None = None,
) -> Data:
    """Return `(x, y), test`, where `test` is another such pair, or None if there is no split.

    `source` is one of `names()`, or the path of a folder of IDX files, an .npz, a CSV with an image
    a row, a folder with a subfolder per class, or a folder of images with a labels.csv.

    `x` is (N, H, W) or (N, 3, H, W): uint8, or float32 if the file holds fractions. `y` is int64,
    strings, or None if the source has no labels.

    `label_column` says where a CSV's labels are: a column's name, its position from 0, "first" or
    "last". `shape`, (H, W) or (C, H, W), is what image files are converted to, or how flat rows of
    pixels are folded; for rows it may also be (H, W, 3).

    Raises ValueError for an unknown name or a bad file, OSError for one that cannot be had.
    """
    shape = None if shape is None else checked_shape(shape)
    try:
        if isinstance(source, str) and source in names():
            splits = _read_named(source)
        else:
            splits = _read_path(_existing(source), label_column, shape)
    except MemoryError:
        raise ValueError(f"{source}: too large for the memory that is free") from None
    return splits[0], splits[1] if len(splits) > 1 else None


def _read_named(name: str) -> list[Split]:
    if name == "sample":
        x, y, x_test, y_test = (read_idx(SAMPLE_FOLDER / file) for file in NAMES)
    else:
        x, y, x_test, y_test = fetch(name, SOURCES[name])
    return [(x, y.astype(np.int64)), (x_test, y_test.astype(np.int64))]


def _existing(source: object) -> Path:
    if isinstance(source, str | os.PathLike) and source:
        path = Path(os.path.expanduser(source))
        if path.exists() or source != path.stem:  # a bare word is more likely a mistyped name
            path.stat()  # for Python's own errors
            return path
    raise ValueError(
        f"unknown data set {source!r}; give a path that exists, or one of {', '.join(names())}"
    )


def _read_path(path: Path, label_column: str | int | None, shape: Shape | None) -> list[Split]:
    if path.is_dir():
        if has_idx(path):
            return read_idx_folder(path, shape)
        return read_folders(path, label_column, shape)
    if not path.is_file():
        raise OSError(f"{path}: not a regular file or a folder")
    if path.name.lower() == LISTING:
        return read_folders(path.parent, label_column, shape)
    if path.suffix.lower() == ".npz":
        return read_npz(path, shape)
    if path.name.removesuffix(".gz").endswith("-ubyte"):
        raise ValueError(f"{path}: for IDX files, give the folder that holds them")
    return [read_table(path, label_column, shape)]
