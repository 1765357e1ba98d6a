"""Finds the libraries to time, one module each.

A module has a `VERSION` and any of these generators, which yield a `Contender` per setting to try:

    kernel(kernel, options)         the unit of work is a call; the result, its outputs
    inference(model, x, options)    a call; the logits
    training(job, options)          a step; the weights, in `state_dict` order

It may also have `fitter(model, x, y, options)`, which gives a function that trains for one epoch
with the model's recipe, and one that predicts.
"""

import os
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from timing import Contender, Options

Libraries = dict[str, ModuleType]

MODULES = {
    "pylenet": "ours",
    "NumPy": "numpy_reference",
    "PyTorch": "peer_torch",
    "JAX": "peer_jax",
    "ONNX Runtime": "peer_onnxruntime",
    "OpenVINO": "peer_openvino",
}


def load(options: Options) -> tuple[Libraries, dict[str, str]]:
    """The libraries that are installed, pylenet first, and why each other one is skipped."""
    # Both runtimes report usage over the network unless stopped before their import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # OpenVINO then falls back to its own stub
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["PJRT_NPROC"] = str(options.threads)  # the size of JAX's thread pool

    libraries, skipped = {}, {}
    for name, module in MODULES.items():
        try:
            libraries[name] = import_module(f"{__name__}.{module}")
        except ModuleNotFoundError as error:
            skipped[name] = f"{error.name} is not installed"
    return libraries, skipped


def entries(libraries: Libraries, task: str, *arguments: Any) -> dict[str, Iterator[Contender]]:
    """The settings of every library that can do `task`."""
    return {
        name: getattr(library, task)(*arguments)
        for name, library in libraries.items()
        if hasattr(library, task)
    }


def only(libraries: Libraries, *peers: str) -> Libraries:
    """pylenet, and those of these peers that are installed."""
    return {name: each for name, each in libraries.items() if name in ("pylenet", *peers)}
