"""The kinds of published file: the names a copy may have, and how it is read and checked."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .idx import read_idx
from .usps import read_usps


def idx_names(published: str) -> list[str]:
    """The published name comes first. Unpackers write "-idx" as ".idx"."""
    names = (published, published.removesuffix(".gz"))
    return [name.replace("-idx", idx) for name in names for idx in ("-idx", ".idx")]


class IdxFile(NamedTuple):
    """Either the images or the labels of a split."""

    name: str  # on the mirrors
    shape: tuple[int, ...]
    crc32: int | None  # of the values alone, so it survives unpacking and recompressing
    checksum: str  # SHA-256 of the published file, to verify a download
    foreign: tuple[int, ...] = ()  # where `crc32` is unknown, those of the look-alikes

    def names(self) -> list[str]:
        return idx_names(self.name)

    def read(self, path: Path, dataset: str) -> list[NDArray[np.uint8]]:
        values = read_idx(path, self.shape)
        crc32 = zlib.crc32(values.data)
        if crc32 in self.foreign or self.crc32 not in (None, crc32):
            raise ValueError(
                f"{path}: its content is not {dataset}'s; it is corrupt, or from another data set "
                "with the same file names (MNIST, Fashion-MNIST and KMNIST share theirs)"
            )
        return [values]


class UspsFile(NamedTuple):
    """The images and labels of a split. Copies differ in rounding, so content has no checksum."""

    name: str  # on the mirrors, in LIBSVM form
    text_name: str
    images: int
    checksum: str  # "md5:..." of the published file, to verify a download

    def names(self) -> list[str]:
        """The published name comes first, so a download supersedes a bad copy in the cache."""
        return [self.name, Path(self.name).stem, self.text_name, Path(self.text_name).stem]

    def read(self, path: Path, dataset: str) -> list[NDArray[np.uint8]]:
        return read_usps(path, self.images, libsvm=self.name.startswith(path.name))


File = IdxFile | UspsFile
