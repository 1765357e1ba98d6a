"""The table of downloadable data sets: where each is published and how to recognise its files."""

from typing import NamedTuple


class File(NamedTuple):
    name: str  # on the mirrors
    shape: tuple[int, ...]
    crc32: int  # of the values alone, so it survives unpacking and recompressing
    sha256: str  # of the published file, to verify a download


class Source(NamedTuple):
    mirrors: tuple[str, ...]
    files: tuple[File, ...]  # training images and labels, then test images and labels


# MNIST's look-alikes use the same four names, so only the content tells the sets apart.
NAMES = TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)

SOURCES = {
    "mnist": Source(
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        files=(
            File(
                TRAIN_IMAGES,
                (60000, 28, 28),
                0xF3639B56,
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            ),
            File(
                TRAIN_LABELS,
                (60000,),
                0xBA07E8EF,
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            ),
            File(
                TEST_IMAGES,
                (10000, 28, 28),
                0xE4CA5F57,
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            File(
                TEST_LABELS,
                (10000,),
                0xEE8604D9,
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ),
        ),
    ),
}
