"""Data sets: the IDX reader, the sample, local files, and downloads from a loopback server."""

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
from pylenet.datasets.idx import read_idx
from pylenet.datasets.make_sample import make_sample
from pylenet.datasets.sources import NAMES, SOURCES, File, Source

DATA = os.environ.get("PYLENET_DATA")
MNIST = SOURCES["mnist"]
full_data = pytest.mark.skipif(not DATA, reason="set PYLENET_DATA to a folder that holds mnist/")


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
    File(name, values.shape, zlib.crc32(values), hashlib.sha256(PUBLISHED[name]).hexdigest())
    for name, values in zip(NAMES, ARRAYS, strict=True)
)


def is_stand_in(data):
    return all(map(np.array_equal, flat(data), ARRAYS))


class Mirror(BaseHTTPRequestHandler):
    """Serves the stand-in under /good/. Any other first path segment names a way to fail."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, mode, *_, name = self.path.split("/")
        body = PUBLISHED[name]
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
    """Makes "mnist" the stand-in, with private folders, so no test can reach a real host."""
    url = f"http://127.0.0.1:{server.server_port}"
    server.requests = []

    def mirrors(*modes, files=FILES):
        monkeypatch.setitem(SOURCES, "mnist", Source(tuple(f"{url}/{m}/" for m in modes), files))

    mirrors("good")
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


def assert_layout(data, sizes):
    for (x, y), size in zip(data, sizes, strict=True):
        assert (x.shape, x.dtype) == ((size, 28, 28), np.uint8)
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
    "past the limit": (header(2**32 - 1, 2**32 - 1, 28), "2 GiB limit"),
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
    with pytest.raises(ValueError, match="sample, mnist"):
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
