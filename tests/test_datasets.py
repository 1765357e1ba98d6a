"""Data sets: the readers, the sample, local files, and downloads from a loopback server."""

import bz2
import gzip
import hashlib
import os
import socket
import struct
import subprocess
import sys
import threading
import tracemalloc
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest

from pylenet import datasets
from pylenet.datasets import store
from pylenet.datasets.files import IdxFile, UspsFile
from pylenet.datasets.idx import read_idx
from pylenet.datasets.make_sample import make_sample
from pylenet.datasets.sources import NAMES, SOURCES, Source

DATA = os.environ.get("PYLENET_DATA")
DEBIAN = "/usr/share/datasets/fashion-mnist"
MNIST, USPS = SOURCES["mnist"], SOURCES["usps"]
full_data = pytest.mark.skipif(not DATA, reason="set PYLENET_DATA to a folder that holds the sets")


def header(*shape):
    return struct.pack(f">3sB{len(shape)}I", b"\0\0\x08", len(shape), *shape)


def idx(values):
    return header(*values.shape) + values.tobytes()


def flat(data):
    return [*data[0], *data[1]]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)


# A stand-in for MNIST, small enough to serve in every test.
ARRAYS = [
    np.random.default_rng(0).integers(0, 10, shape, np.uint8)
    for shape in [(6, 28, 28), (6,), (3, 28, 28), (3,)]
]
PUBLISHED = {name: gzip.compress(idx(values)) for name, values in zip(NAMES, ARRAYS, strict=True)}
FILES = tuple(
    IdxFile(name, values.shape, zlib.crc32(values), hashlib.sha256(PUBLISHED[name]).hexdigest())
    for name, values in zip(NAMES, ARRAYS, strict=True)
)


# A stand-in for USPS. Each image has every grey once, and 128 is written as the value 0.
GREYS = np.array([np.roll(np.arange(256), 50 * i) for i in range(5)], np.uint8).reshape(5, 16, 16)
USPS_ARRAYS = [GREYS[:3], np.array([0, 9, 4]), GREYS[3:], np.array([9, 0])]


def usps_text(x, y, libsvm):
    text = ""
    for values, digit in zip(np.where(x == 128, 0, x / 127.5 - 1), y, strict=True):
        if libsvm:
            fields = [digit + 1, *(f"{i}:{v:f}" for i, v in enumerate(values.flat, 1) if v)]
        else:
            fields = [f"{v:.4f}" for v in [digit, *values.flat]]
        text += " ".join(map(str, fields)) + " \n"
    return text.encode()


LIBSVM = {"usps": usps_text(*USPS_ARRAYS[:2], True), "usps.t": usps_text(*USPS_ARRAYS[2:], True)}
TEXT = {
    "zip.train": usps_text(*USPS_ARRAYS[:2], False),
    "zip.test": usps_text(*USPS_ARRAYS[2:], False),
}
USPS_PUBLISHED = {f"{name}.bz2": bz2.compress(data) for name, data in LIBSVM.items()}
USPS_FILES = tuple(
    UspsFile(file.name, file.text_name, count, f"md5:{hashlib.md5(data).hexdigest()}")
    for file, count, data in zip(USPS.files, (3, 2), USPS_PUBLISHED.values(), strict=True)
)


def is_stand_in(data, arrays=ARRAYS):
    return all(map(np.array_equal, flat(data), arrays))


class Mirror(BaseHTTPRequestHandler):
    """Serves the stand-in under /good/. Any other first path segment names a way to fail."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, mode, *_, name = self.path.split("/")
        body = (PUBLISHED | USPS_PUBLISHED)[name]
        if mode == "down":
            self.send_error(503)
        elif mode == "silent":
            self.rfile.read(1)  # until the client hangs up
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"good": body, "cut": body[:10], "wrong": body[::-1]}[mode])

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def site(server, tmp_path, monkeypatch):
    """Makes each set its stand-in, with private folders, so no test can reach a real host."""
    url = f"http://127.0.0.1:{server.server_port}"
    server.requests = []

    def mirrors(*modes, name="mnist", files=FILES):
        monkeypatch.setitem(SOURCES, name, Source(tuple(f"{url}/{m}/" for m in modes), files))

    mirrors("good")
    mirrors("good", name="usps", files=USPS_FILES)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setenv("PYLENET_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PYLENET_MIRROR", raising=False)
    return SimpleNamespace(
        url=url,
        mirrors=mirrors,
        requests=server.requests,
        own=tmp_path / "own" / "mnist",
        cache=tmp_path / "cache" / "mnist",
    )


@pytest.fixture
def real_mnist(site, monkeypatch):
    site.mirrors("down", files=MNIST.files)
    monkeypatch.setenv("PYLENET_DATA", DATA)


def assert_layout(data, sizes, side=28):
    for (x, y), size in zip(data, sizes, strict=True):
        assert (x.shape, x.dtype) == ((size, side, side), np.uint8)
        assert (y.shape, y.dtype) == ((size,), np.int64)
        assert x.flags.c_contiguous and x.flags.writeable and y.flags.writeable


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])],
    ids=["plain", "gzip", "two gzip members"],
)
@pytest.mark.parametrize("shape", [(0, 28, 28), (5,), (700, 28, 28)])
def test_idx_round_trip(tmp_path, pack, shape):
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    (tmp_path / "file").write_bytes(pack(idx(values)))
    np.testing.assert_array_equal(read_idx(tmp_path / "file"), values, strict=True)


PACKED = gzip.compress(header(4) + b"abcd")
BAD_FILES = {
    "empty": (b"", "not an IDX file"),
    "web page": (b"<html>Not found</html>", "not an IDX file"),
    "floats": (b"\0\0\x0d\x01\0\0\0\x01abcd", "unsigned bytes"),
    "no axes": (header() + b"a", "not an IDX file"),
    "too many axes": (header(*[1] * 200) + b"a", "dimension"),
    "cut header": (header(1, 2, 3)[:9], "truncated inside its header"),
    "cut values": (header(5) + b"abcd", "more than the file holds"),
    "cut values, packed": (gzip.compress(header(5) + b"abcd"), "more than the file holds"),
    "extra values": (header(3) + b"abcd", "more than the 3 values"),
    "large promise": (header(1 << 30), "more than the file holds"),
    "large promise, packed": (gzip.compress(header(1 << 30)), "more than the file holds"),
    "past the limit": (header(2**32 - 1, 2**32 - 1, 28), "1 GiB limit"),
    "cut gzip": (PACKED[:-10], "corrupt gzip"),
    "bad deflate block": (PACKED[:10] + b"\xff" + PACKED[11:], "corrupt gzip"),
    "bad gzip checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "corrupt gzip"),
}


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("data", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_idx_is_refused_without_allocating(tmp_path, data, cause):
    path = tmp_path / "file"
    path.write_bytes(data)

    def read():
        with pytest.raises(ValueError, match=cause) as caught:
            read_idx(path)
        assert caught.type is ValueError and str(path) in str(caught.value)

    assert peak_bytes(read) < 2e6


def test_idx_unpacks_without_a_second_copy(tmp_path):
    size = 20_000_000
    (tmp_path / "file").write_bytes(gzip.compress(header(size) + bytes(size), 1))
    assert peak_bytes(lambda: read_idx(tmp_path / "file")) < 1.1 * size


def test_sample_is_balanced_shuffled_and_local(site):
    data = datasets.load("sample")
    assert_layout(data, (8000, 1000))
    for _, y in data:
        assert np.bincount(y).tolist() == [len(y) // 10] * 10
        assert len(set(y[:100])) == 10
    assert not site.requests


def test_sample_is_small_and_credited():
    files = contents(datasets.SAMPLE_FOLDER)
    assert sum(map(len, files.values())) < 1_500_000
    assert b"CC BY-SA 3.0" in files["CREDIT.txt"]


def test_sample_does_not_import_the_downloader():
    code = "import sys, pylenet.datasets as d; d.load('sample'); print('pooch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("name", ["MNIST", "", None, ["mnist"]])
def test_unknown_name_lists_the_known_ones(name):
    with pytest.raises(ValueError, match="sample, mnist, fashion-mnist, kmnist, usps"):
        datasets.load(name)


@pytest.mark.parametrize("folder", ["own", "cache"])
@pytest.mark.parametrize("spelling", ["-idx", ".idx"])
@pytest.mark.parametrize("suffix", [".gz", ""])
@pytest.mark.parametrize("unpack", [bytes, gzip.decompress], ids=["packed", "unpacked"])
def test_local_files_in_every_form(site, folder, spelling, suffix, unpack):
    files = {
        name.replace("-idx", spelling).replace(".gz", suffix): unpack(data)
        for name, data in PUBLISHED.items()
    }
    write(getattr(site, folder), files)
    assert is_stand_in(datasets.load("mnist"))
    assert not site.requests


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(idx(255 - ARRAYS[0])), "Fashion-MNIST"),
        (idx(ARRAYS[2]), r"expected \(6, 28, 28\)"),
        (PUBLISHED[NAMES[0]][:100], "truncated"),
    ],
    ids=["look-alike", "other shape", "truncated"],
)
def test_bad_own_file_is_reported_and_kept(site, data, cause):
    files = PUBLISHED | {NAMES[0]: data}
    write(site.own, files)
    write(site.cache, PUBLISHED)
    with pytest.raises(ValueError, match=cause) as caught:
        datasets.load("mnist")
    assert str(site.own / NAMES[0]) in str(caught.value)
    assert contents(site.own) == files
    assert not site.requests


def test_sample_does_not_pass_for_mnist(site):
    site.mirrors("down", files=MNIST.files)
    write(site.own, contents(datasets.SAMPLE_FOLDER))
    with pytest.raises(ValueError, match=r"expected \(60000, 28, 28\)"):
        datasets.load("mnist")


def test_downloads_once(site, monkeypatch):
    monkeypatch.delenv("PYLENET_DATA")
    for _ in range(2):
        assert is_stand_in(datasets.load("mnist"))
        assert len(site.requests) == 4
    assert contents(site.cache) == PUBLISHED


def test_downloads_only_what_is_missing_or_corrupt(site):
    own = {NAMES[0]: PUBLISHED[NAMES[0]]}
    write(site.own, own)
    write(site.cache, {NAMES[1]: PUBLISHED[NAMES[1]], NAMES[2]: idx(255 - ARRAYS[2])})
    assert is_stand_in(datasets.load("mnist"))
    assert site.requests == [f"/good/{name}" for name in NAMES[2:]]
    assert contents(site.own) == own
    assert contents(site.cache) == {name: PUBLISHED[name] for name in NAMES[1:]}


@pytest.mark.parametrize("fault", ["down", "cut", "wrong", "silent"])
def test_failing_mirror_is_tried_once(site, monkeypatch, fault):
    monkeypatch.setattr(store, "TIMEOUT", 1.0)
    site.mirrors(fault, "good")
    assert is_stand_in(datasets.load("mnist"))
    assert site.requests == [f"/{fault}/{NAMES[0]}", *(f"/good/{name}" for name in NAMES)]


@pytest.mark.parametrize("fault", ["down", "cut", "wrong"])
def test_failed_download_leaves_nothing(site, fault):
    site.mirrors(fault)
    with pytest.raises(OSError, match=f"Downloading failed: {site.url}/{fault}/"):
        datasets.load("mnist")
    assert contents(site.cache) == {}


def test_interrupted_download_leaves_nothing(site, monkeypatch):
    def interrupt(self, url, output_file, pooch):
        with open(output_file, "wb") as file:
            file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        datasets.load("mnist")
    assert contents(site.cache) == {}


def test_mirror_override_replaces_the_list(site, monkeypatch):
    site.mirrors("wrong")
    monkeypatch.setenv("PYLENET_MIRROR", f"{site.url}/down/ {site.url}/good")
    assert is_stand_in(datasets.load("mnist"))
    assert site.requests == [f"/down/mnist/{NAMES[0]}", *(f"/good/mnist/{name}" for name in NAMES)]


def test_offline_error_names_the_files_and_folders(site, monkeypatch):
    monkeypatch.setattr(store, "TIMEOUT", 1.0)
    write(site.own, {NAMES[0]: PUBLISHED[NAMES[0]]})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        monkeypatch.setenv("PYLENET_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(OSError) as caught:
            datasets.load("mnist")
    message = str(caught.value)
    assert caught.type is OSError and NAMES[0] not in message
    assert all(str(part) in message for part in [*NAMES[1:], site.own, site.cache])


def test_unusable_cache_is_an_os_error(site):
    site.cache.parent.write_text("a file where the folder should be")
    with pytest.raises(OSError, match="cannot load mnist") as caught:
        datasets.load("mnist")
    assert str(site.cache) in str(caught.value)


@full_data
def test_full_mnist(real_mnist):
    data = datasets.load("mnist")
    assert_layout(data, (60000, 10000))
    assert [y[:5].tolist() for _, y in data] == [[5, 0, 4, 1, 9], [7, 2, 1, 0, 4]]


@full_data
def test_sample_comes_from_the_matching_split(real_mnist):
    for part, whole in zip(datasets.load("sample"), datasets.load("mnist"), strict=True):
        labels = {image.tobytes(): label for image, label in zip(*whole, strict=True)}
        assert [labels.get(image.tobytes()) for image in part[0]] == part[1].tolist()


@full_data
def test_sample_can_be_rebuilt(real_mnist, tmp_path):
    make_sample(tmp_path)
    for name in NAMES:
        assert np.array_equal(read_idx(tmp_path / name), read_idx(datasets.SAMPLE_FOLDER / name))


@pytest.mark.parametrize("folder", ["own", "cache"])
@pytest.mark.parametrize(
    ("files", "suffix", "pack"),
    [
        (LIBSVM, ".bz2", bz2.compress),
        (LIBSVM, ".bz2", bytes),
        (LIBSVM, "", bytes.rstrip),
        (TEXT, ".gz", gzip.compress),
        (TEXT, ".gz", bytes),
        (TEXT, "", lambda data: data.replace(b"\n", b"\r\n\r\n")),
    ],
)
def test_usps_in_every_form(site, tmp_path, folder, files, suffix, pack):
    write(tmp_path / folder / "usps", {name + suffix: pack(data) for name, data in files.items()})
    data = datasets.load("usps")
    assert_layout(data, (3, 2), 16)
    assert is_stand_in(data, USPS_ARRAYS)
    assert not site.requests


def test_usps_absent_indices_are_zero(tmp_path):
    write(tmp_path / "own" / "usps", LIBSVM | {"usps.t": b"1\n10 2:1.000001\n"})
    x, y = datasets.load("usps")[1]
    assert y.tolist() == [0, 9]
    assert x[1, 0, 1] == 255 and np.count_nonzero(x != 128) == 1


BAD_USPS = [
    ("usps", b"", "line 1: truncated: ends after 0 of 3"),
    ("usps", b"1\n" * 4, "line 4: holds more than the 3"),
    ("usps", LIBSVM["usps"][:-14], "line 3: truncated"),
    ("usps", b"1\n0 1:1\n", "line 2: label 0 .* 1 to 10"),
    ("usps", b"1.5 1:1\n", "line 1: label 1.5"),
    ("usps", b"1 0:1\n", "line 1: index 0 is outside"),
    ("usps", b"1 257:1\n", "line 1: index 257 is outside"),
    ("usps", b"1 2:1 2:1\n", "line 1: index 2 is repeated"),
    ("usps", b"1 1:1:2 1\n", "line 1: expected index:value"),
    ("usps", b"1 1:x\n", "line 1: expected index:value.*'x'"),
    ("usps", b"1 1:nan\n", "line 1: value nan"),
    ("usps.bz2", USPS_PUBLISHED["usps.bz2"][:50], "line 1: truncated or corrupt bz2"),
    ("usps.bz2", b"BZh9" + bytes(50), "line 1: truncated or corrupt bz2"),
    ("usps.bz2", bz2.compress(b"1" * 5_000_000), "line 1: longer than"),
    ("usps.bz2", gzip.compress(b"1\n"), "line 1: not ASCII"),
    ("zip.train", b"<html>", "line 1: could not convert.*html"),
    ("zip.train", b"1 0 0\n", "line 1: has 2 values"),
    ("zip.train", b"10" + b" 0" * 256, "line 1: label 10 .* 0 to 9"),
    ("zip.train", b"1" + b" 255" * 256, "line 1: value 255"),
    ("zip.train", b"\n" * 100, "line 7: too many blank"),
    ("zip.train.gz", gzip.compress(TEXT["zip.train"])[:-8] + bytes(8), "line .*corrupt gzip"),
]


@pytest.mark.parametrize(("name", "data", "cause"), BAD_USPS, ids=[bad[2] for bad in BAD_USPS])
def test_bad_usps_names_the_file_line_and_cause(site, tmp_path, name, data, cause):
    write(tmp_path / "own" / "usps", {name: data})
    with pytest.raises(ValueError, match=cause) as caught:
        datasets.load("usps")
    assert str(caught.value).startswith(f"{tmp_path / 'own' / 'usps' / name}: line")
    assert not site.requests


def test_usps_download_is_verified_and_supersedes_a_bad_copy(site, tmp_path, monkeypatch):
    write(tmp_path / "cache" / "usps", {"zip.train": b"bad"})
    monkeypatch.setenv("PYLENET_MIRROR", f"{site.url}/wrong {site.url}/good")
    for _ in range(2):
        assert is_stand_in(datasets.load("usps"), USPS_ARRAYS)
    assert site.requests == ["/wrong/usps/usps.bz2", "/good/usps/usps.bz2", "/good/usps/usps.t.bz2"]


@full_data
def test_full_usps(site, monkeypatch):
    site.mirrors("down", name="usps", files=USPS.files)
    monkeypatch.setenv("PYLENET_DATA", DATA)
    data = datasets.load("usps")
    assert_layout(data, (7291, 2007), 16)
    assert np.bincount(data[1][1]).tolist() == [359, 264, 198, 166, 200, 160, 170, 147, 166, 177]
    assert data[0][0][0, 0, 6:10].tolist() == [0, 47, 237, 106]


def test_kmnist_has_no_crc_but_refuses_its_look_alikes(site, tmp_path):
    known = {file.crc32 for file in SOURCES["fashion-mnist"].files}
    known |= {file.crc32 for file in MNIST.files}
    assert all(set(file.foreign) == known for file in SOURCES["kmnist"].files)
    write(tmp_path / "own" / "kmnist", PUBLISHED)
    files = [file._replace(crc32=None, foreign=tuple(known)) for file in FILES]
    site.mirrors("down", name="kmnist", files=files)
    assert is_stand_in(datasets.load("kmnist"))
    files[1] = files[1]._replace(foreign=(FILES[1].crc32,))
    with pytest.raises(ValueError, match="not kmnist's"):
        datasets.load("kmnist")


@pytest.mark.skipif(not os.path.isdir(DEBIAN), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_by_name_and_by_path(site, monkeypatch):
    site.mirrors("down", name="fashion-mnist", files=SOURCES["fashion-mnist"].files)
    monkeypatch.setenv("PYLENET_DATA", os.path.dirname(DEBIAN))
    data = datasets.load("fashion-mnist")
    assert_layout(data, (60000, 10000))
    assert is_stand_in(data, flat(datasets.load(DEBIAN)))
