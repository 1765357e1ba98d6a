"""The engine's working memory must not grow with the batch."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import re, numpy as np, pylenet
from pylenet.layers import *

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

pylenet.set_num_threads(2)
model = pylenet.Sequential([{layers}, Dense(10)], {shape})
x, y = np.full((32, *model.input_shape), 200, np.uint8), np.arange(32) % 10
peaks = []
for count in 8, 32:
    model.fit(x[:count], y[:count], verbose=False, optimizer=pylenet.optim.SGD(1e-9))
    model.predict(x[:count])
    peaks.append(peak())
print(peaks[1] - peaks[0])
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ("Conv2d(16, 3), Tanh(), AvgPool2d(8), Flatten(), Dense(32), ReLU()", (1, 300, 300)),
        ("Dense(2)", (2_000_000,)),
    ],
)
def test_huge_images_before_a_large_dense_layer(layers, shape):
    script = SCRIPT.format(layers=layers, shape=shape)
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 80  # MB
