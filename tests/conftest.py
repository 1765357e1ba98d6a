"""Fixtures: each target that kernels run on, and the data sets."""

import contextlib
import os
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import pylenet

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

GPUS = ["cuda-emulated", "cuda-emulated-reversed", "cuda-gpu"]


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} x {reason}")


@pytest.fixture(autouse=True)
def _restore_runtime():
    before = pylenet.info()
    yield
    pylenet.set_isa(before["isa"])
    pylenet.set_num_threads(before["threads"])


@pytest.fixture(params=pylenet.info()["available_isas"])
def isa(request):
    pylenet.set_isa(request.param)
    return request.param


class DeviceOps:
    """`pylenet.ops` on the GPU, taking and returning NumPy arrays."""

    def __getattr__(self, name):
        cupy = sys.modules["cupy"]

        def move(value, kind, f):
            if isinstance(value, dict):
                return {key: move(item, kind, f) for key, item in value.items()}
            if isinstance(value, tuple):
                return tuple(move(item, kind, f) for item in value)
            assert not isinstance(value, np.ndarray) or kind is np.ndarray
            return f(value) if isinstance(value, kind) else value

        def call(*arguments, **options):
            out = getattr(pylenet.ops, name)(*move(arguments, np.ndarray, cupy.asarray), **options)
            return move(out, cupy.ndarray, cupy.ndarray.get)

        return call


def _enter_gpu(name):
    if name != "cuda-gpu":
        emulator = pytest.importorskip("emulator", reason='the emulator needs ".[test]"')
        return emulator.emulated(reverse=name.endswith("reversed"))
    try:
        pylenet.models.lenet5(device="cuda")
    except pylenet.DeviceError as error:
        pytest.skip(f"no GPU: {error}")
    return contextlib.nullcontext()


@pytest.fixture(params=GPUS)
def gpu(request):
    """Makes device="cuda" the emulator, in each order of its fibers, and then a real GPU."""
    with _enter_gpu(request.param):
        yield sys.modules["cupy"]


@pytest.fixture(params=pylenet.info()["available_isas"] + GPUS)
def target(request):
    """Where a parity test runs: its `device`, and `ops` that take and return NumPy arrays."""
    if request.param in GPUS:
        with _enter_gpu(request.param):
            yield SimpleNamespace(device="cuda", ops=DeviceOps())
    else:
        pylenet.set_isa(request.param)
        yield SimpleNamespace(device="cpu", ops=pylenet.ops)


@pytest.fixture(scope="session")
def sample():
    return pylenet.datasets.load("sample")


@pytest.fixture(scope="session")
def digits(sample):
    """A few hundred real digits, not a whole number of batches."""
    (x, y), _ = sample
    return x[:300], y[:300]


@pytest.fixture(scope="session")
def mnist():
    if not os.environ.get("PYLENET_DATA"):
        pytest.skip("PYLENET_DATA is not set")
    return pylenet.datasets.load("mnist")
