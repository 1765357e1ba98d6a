"""The table of downloadable data sets: where each is published and how to recognise its files."""

from typing import NamedTuple

from .files import File, IdxFile, UspsFile


class Source(NamedTuple):
    mirrors: tuple[str, ...]
    files: tuple[File, ...]  # read in turn: training images and labels, then the test ones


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
            IdxFile(
                TRAIN_IMAGES,
                (60000, 28, 28),
                0xF3639B56,
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            ),
            IdxFile(
                TRAIN_LABELS,
                (60000,),
                0xBA07E8EF,
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            ),
            IdxFile(
                TEST_IMAGES,
                (10000, 28, 28),
                0xE4CA5F57,
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            IdxFile(
                TEST_LABELS,
                (10000,),
                0xEE8604D9,
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ),
        ),
    ),
    "usps": Source(
        mirrors=("https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/",),
        files=(
            UspsFile("usps.bz2", "zip.train.gz", 7291, "md5:ec16c51db3855ca6c91edd34d0e9b197"),
            UspsFile("usps.t.bz2", "zip.test.gz", 2007, "md5:8ea070ee2aca1ac39742fdd1ef5ed118"),
        ),
    ),
}
