"""Finds a folder's images and their labels: in a labels.csv, or in the names of its subfolders."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .._types import Shape
from .images import SUFFIXES, read_images
from .listing import read_listing
from .splits import Split

LISTING = "labels.csv"

_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")  # the first that is there


def read_folders(folder: Path, label_column: str | int | None, shape: Shape | None) -> list[Split]:
    parts = [_labelled(part, label_column) for part in _split_folders(folder)]
    x = read_images([path for part in parts for path in part], shape)  # together, so they match
    splits: list[Split] = []
    for images, part in zip(np.split(x, [len(parts[0])]), parts, strict=False):
        labels = list(part.values())
        splits.append((images, None if labels[0] is None else np.array(labels)))
    return splits


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the images, sorted, without what is hidden or stray."""
    with os.scandir(folder) as scan:
        found = sorted(
            (entry.name, entry.is_dir())
            for entry in scan
            if not entry.name.startswith((".", "__MACOSX", "__pycache__", "@eaDir"))
        )
    return (
        [folder / name for name, is_dir in found if is_dir],
        [folder / name for name, is_dir in found if not is_dir and name.lower().endswith(SUFFIXES)],
    )


def _listing(folder: Path) -> Path | None:
    found = (folder / name for name in sorted(os.listdir(folder)) if name.lower() == LISTING)
    return next((path for path in found if path.is_file()), None)


def _split_folders(folder: Path) -> list[Path]:
    subfolders = {path.name.lower(): path for path in _entries(folder)[0]}
    train, test = ([subfolders[n] for n in names if n in subfolders] for names in (_TRAIN, _TEST))
    # Beside car/ and bus/, train/ is a class.
    if train and (test or len(subfolders) == 1) and not _listing(folder):
        return train[:1] + test[:1]
    return [folder]


def images_under(folder: Path, seen: set[Path]) -> list[Path]:
    if (real := folder.resolve()) in seen:
        raise ValueError(f"{folder}: a link leads to this folder a second time")
    seen.add(real)
    subfolders, images = _entries(folder)
    return images + [image for inner in subfolders for image in images_under(inner, seen)]


def _labelled(folder: Path, label_column: str | int | None) -> Mapping[Path, str | None]:
    if listing := _listing(folder):
        return read_listing(listing, label_column)
    subfolders, loose = _entries(folder)
    seen = {folder.resolve()}
    labels = {image: inner.name for inner in subfolders for image in images_under(inner, seen)}
    if loose and labels:
        raise ValueError(
            f"{loose[0]}: has no class; move it into a class's subfolder, or out of {folder}"
        )
    classes = set(labels.values())
    if len(classes) == 1 and all(image.parent.parent != folder for image in labels):
        raise ValueError(f"{folder}: the images are further down; give {folder / classes.pop()}")
    if not (loose or labels):
        raise ValueError(
            f"{folder}: found no IDX files, no {LISTING} and no images; for a CSV or an .npz, "
            "give the file itself"
        )
    return labels or dict.fromkeys(loose)
