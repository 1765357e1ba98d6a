"""Reads a Keras-style .npz. Sizes are checked before anything is unpacked; pickles are refused."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._types import Array, Shape
from .splits import Split, as_images, as_labels, check_alike, check_size
from .unpack import DEFLATE_MAX_RATIO, errors_at

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_KEYS = (  # the training images and labels, then the test ones
    ("x_train", "y_train", "x_test", "y_test"),
    ("train_images", "train_labels", "test_images", "test_labels"),
    ("x", "y", "x_test", "y_test"),
    ("images", "labels", "test_images", "test_labels"),
)


def read_npz(path: Path, shape: Shape | None) -> list[Split]:
    import zipfile  # slow to import

    with path.open("rb") as file, errors_at(str(path)):
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_splits(archive, path.stat().st_size, shape)
        except (ValueError, MemoryError):
            raise
        except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
            raise ValueError(f"truncated, corrupt or not an .npz file ({error})") from None


def _read_splits(archive: "ZipFile", size: int, shape: Shape | None) -> list[Split]:
    members = {info.filename.lower().removesuffix(".npy"): info for info in archive.infolist()}
    keys = next((keys for keys in _KEYS if keys[0] in members), None)
    if keys is None:
        raise ValueError(
            f"expected the arrays x_train and y_train, or x and y, but it has {[*members][:10]}"
        )
    if keys[3] in members and keys[2] not in members:
        raise ValueError(f"has {keys[3]} but no {keys[2]}")
    check_size(sum(members[key].file_size for key in keys if key in members))
    splits: list[Split] = []
    for images, labels in (keys[:2], keys[2:]):
        if images not in members:
            continue
        if labels not in members and (others := [key for key in members if key not in keys]):
            raise ValueError(f"has no {labels}; if the labels are in {others[0]!r}, rename that")
        with errors_at(images):
            x, y = as_images(_read_array(archive, members[images], size), shape), None
        if labels in members:
            with errors_at(labels):
                y = as_labels(_read_array(archive, members[labels], size), len(x))
        splits.append((x, y))
    return check_alike(splits)


def _read_array(archive: "ZipFile", member: "ZipInfo", archive_size: int) -> Array:
    # Methods 0 and 8 are the two that NumPy writes. The others unpack without a bound.
    ratio = {0: 1, 8: DEFLATE_MAX_RATIO}.get(member.compress_type)
    if ratio is None:
        raise ValueError("is packed in a way that NumPy does not write; save it with np.savez")
    npy = np.lib.format
    with archive.open(member) as stream:
        first = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise ValueError("holds pickled objects, which are never loaded; save numbers or str")
        promised = stream.tell() + math.prod(shape) * dtype.itemsize
        if promised != member.file_size or promised > archive_size * ratio or not dtype.itemsize:
            raise ValueError(f"its header promises shape {shape}, which is not what the file holds")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
