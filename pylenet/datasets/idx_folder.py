"""Reads a folder of IDX files that have MNIST's names and any content."""

from pathlib import Path

from .._types import Shape
from .files import idx_names
from .idx import read_idx
from .sources import NAMES
from .splits import Split, as_images, as_labels, check_alike
from .unpack import errors_at


def _find(folder: Path, name: str) -> Path | None:
    return next((folder / form for form in idx_names(name) if (folder / form).is_file()), None)


def has_idx(folder: Path) -> bool:
    return any(_find(folder, name) for name in NAMES)


def read_idx_folder(folder: Path, shape: Shape | None) -> list[Split]:
    paths = [_find(folder, name) for name in NAMES]
    paths = paths if any(paths[2:]) else paths[:2]
    if missing := [name for name, path in zip(NAMES, paths, strict=False) if not path]:
        raise FileNotFoundError(f"{folder}: missing {', '.join(missing)} (gzipped or not)")
    found = [path for path in paths if path]
    splits: list[Split] = []
    for images, labels in zip(found[::2], found[1::2], strict=True):
        x = read_idx(images)
        with errors_at(str(images)):
            x = as_images(x, shape)
        splits.append((x, as_labels(read_idx(labels, (len(x),)), len(x))))
    with errors_at(str(folder)):
        return check_alike(splits)
