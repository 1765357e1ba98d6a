"""Fixtures: each target that kernels run on, and the data sets."""

import os

import pytest

import pylenet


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


class Target:
    """Where a parity test runs. `ops` takes and returns NumPy arrays."""

    def __init__(self, device, ops):
        self.device, self.ops = device, ops


@pytest.fixture(params=pylenet.info()["available_isas"])
def target(request):
    pylenet.set_isa(request.param)
    return Target("cpu", pylenet.ops)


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
