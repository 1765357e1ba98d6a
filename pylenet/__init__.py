"""pylenet: LeNet-class networks on hand-written kernels."""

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
