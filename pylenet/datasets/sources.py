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

_SHAPES = ((60000, 28, 28), (60000,), (10000, 28, 28), (10000,))
_MNIST_CRCS = (0xF3639B56, 0xBA07E8EF, 0xE4CA5F57, 0xEE8604D9)
_FASHION_CRCS = (0xAE65DCCD, 0x2ED6E46A, 0x12728439, 0x242BC73F)


def _like_mnist(
    mirrors: tuple[str, ...], crcs: tuple[int | None, ...], checksums: tuple[str, ...]
) -> Source:
    files = tuple(
        IdxFile(name, shape, crc, checksum, () if crc else _MNIST_CRCS + _FASHION_CRCS)
        for name, shape, crc, checksum in zip(NAMES, _SHAPES, crcs, checksums, strict=True)
    )
    return Source(mirrors, files)


SOURCES = {
    "mnist": _like_mnist(
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        crcs=_MNIST_CRCS,
        checksums=(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": _like_mnist(
        mirrors=(
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        crcs=_FASHION_CRCS,
        checksums=(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
    "kmnist": _like_mnist(
        mirrors=("http://codh.rois.ac.jp/kmnist/dataset/kmnist/",),
        crcs=(None,) * 4,
        checksums=(
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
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
