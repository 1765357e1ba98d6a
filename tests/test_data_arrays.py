"""IDX folders and .npz files by path, damaged ones, and sizes past the limits."""

import gzip
import io
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from pylenet import datasets
from pylenet.datasets.idx import read_idx
from pylenet.datasets.sources import NAMES

X = np.random.default_rng(0).integers(0, 256, (5, 4, 4), np.uint8)
Y = np.arange(5)


def header(*shape):
    return struct.pack(f">3sB{len(shape)}I", b"\0\0\x08", len(shape), *shape)


def test_idx_folder(tmp_path):
    (tmp_path / "train-images.idx3-ubyte").write_bytes(header(*X.shape) + X.tobytes())
    (tmp_path / NAMES[1]).write_bytes(gzip.compress(header(5) + bytes(range(5))))
    (x, y), test = datasets.load(tmp_path)
    assert np.array_equal(x, X) and np.array_equal(y, Y) and test is None
    (tmp_path / NAMES[2]).write_bytes(header(*X.shape) + X.tobytes())
    with pytest.raises(FileNotFoundError, match=NAMES[3]):
        datasets.load(tmp_path)
    (tmp_path / NAMES[3]).write_bytes(header(4) + bytes(4))
    with pytest.raises(ValueError, match=r"expected \(5,\)"):
        datasets.load(tmp_path)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y),
        (X[..., None], Y[:, None]),
        (X.reshape(5, 16) * 1.0, np.eye(5)),
        (X.astype(int), Y * 1.0),
    ],
)
def test_npz(tmp_path, x, y):
    np.savez_compressed(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    for images, labels in datasets.load(tmp_path / "a.npz"):
        np.testing.assert_array_equal(images, X, strict=True)
        np.testing.assert_array_equal(labels, Y, strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": Y[:4]}, "5 images"),
        ({"x": X, "y": Y / 2}, "whole numbers"),
        ({"x": X, "classes": Y}, "has no y"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": X.astype(int) * 2}, "outside 0 to 255"),
        ({"arr_0": X}, "x_train"),
    ],
)
def test_bad_npz(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=f"a.npz: .*{cause}"):
        datasets.load(tmp_path / "a.npz")


@pytest.mark.parametrize("kind", ["idx", "idx.gz", "npz"])
def test_fuzzed_files_give_only_clean_errors(tmp_path, kind):
    path, rng, refused = tmp_path / f"a.{kind}", np.random.default_rng(0), 0
    good = header(*X.shape) + X.tobytes()
    if kind == "npz":
        np.savez(path, x=X, y=Y)
        good = path.read_bytes()
    good = gzip.compress(good, mtime=0) if kind == "idx.gz" else good
    for _ in range(500):
        data = bytearray(good)
        at = rng.integers(16 if rng.random() < 0.5 else len(data))
        data[at : at + rng.choice([0, 1, 1, 4, len(data)])] = rng.bytes(rng.choice([0, 1, 1, 4]))
        path.write_bytes(data)
        try:
            x = datasets.load(path)[0][0] if kind == "npz" else read_idx(path)
        except ValueError as error:
            assert type(error) is ValueError and str(path) in str(error)
            refused += 1
        else:
            assert x.tobytes() == (data[4 + 4 * x.ndim :] if kind == "idx" else X.tobytes())
    assert refused > 250


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's address-space limit")
def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"1,0,0,0,0\n" * (1 << 20)) * 200)
    (tmp_path / NAMES[0]).write_bytes(gzip.compress(header(2000, 1000, 1000)) + bytes(1 << 21))
    (tmp_path / NAMES[1]).touch()
    npy = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        npy, {"descr": "|u1", "fortran_order": False, "shape": (10**7, 28, 28)}
    )
    with zipfile.ZipFile(tmp_path / "lie.npz", "w") as archive:
        archive.writestr("x.npy", npy.getvalue())
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        archive.writestr("x.npy", npy.getvalue())
        archive.getinfo("x.npy").file_size = 3 << 30
    code = """
import resource, sys, pylenet
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for path in sys.argv[1:]:
    try:
        pylenet.datasets.load(path)
    except ValueError as error:
        print(error)
"""
    paths = [tmp_path / name for name in ("lie.npz", "big.npz", "big.csv.gz", "")]
    lie, *big = subprocess.check_output(
        [sys.executable, "-c", code, *paths], text=True
    ).splitlines()
    assert "its header promises" in lie
    assert ["1 GiB limit" in message for message in big] == [True] * 3
