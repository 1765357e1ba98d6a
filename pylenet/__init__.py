"""pylenet: LeNet-class networks on hand-written kernels."""

import importlib
from typing import TYPE_CHECKING

from . import datasets, layers, losses, models, ops, optim, plot, reference
from ._backend import DeviceError
from ._version import __version__
from .distortions import Distortion
from .exchange import from_onnx
from .inputs import Input
from .model import Evaluation, Sequential, load
from .runtime import get_num_threads, info, set_isa, set_num_threads
from .sweeps import sweep
from .training import DivergenceError, Recipe

__all__ = [
    "DeviceError",
    "Distortion",
    "DivergenceError",
    "Evaluation",
    "Input",
    "Recipe",
    "Sequential",
    "__version__",
    "datasets",
    "from_onnx",
    "get_num_threads",
    "info",
    "layers",
    "load",
    "losses",
    "models",
    "ops",
    "optim",
    "plot",
    "reference",
    "set_isa",
    "set_num_threads",
    "sweep",
]

if TYPE_CHECKING:
    from . import reading as reading
    from . import sklearn as sklearn
    from .reading import Reader as Reader
    from .reading import read_digit as read_digit
else:

    def __getattr__(name: str) -> object:
        """What needs an extra is imported on first use."""
        if name in ("reading", "sklearn"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in ("Reader", "read_digit"):
            return getattr(__getattr__("reading"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
