"""Models to and from ONNX and PyTorch. Neither library is imported until it is needed."""

from typing import Any

from .. import _extras, _files
from ..model import Sequential


def from_onnx(path: _files.PathLike) -> Sequential:
    """Opens an ONNX graph that is a chain of pylenet's layers. Its `logits` is the graph's output.

    Anything else raises ValueError, with the name and type of the node at fault.
    """
    _files.check_path(path)
    _extras.require("onnx", "onnx")
    from .onnx_import import read

    try:
        return read(path)
    except ValueError as error:
        raise ValueError(f"cannot import {path}: {error}") from None


def onnx_graph(model: Sequential) -> Any:
    """The model as an `onnx.ModelProto`."""
    _extras.require("onnx", "onnx")
    from .onnx_export import translate

    return translate(model)


def torch_module(model: Sequential) -> Any:
    """The model as a `torch.nn.Sequential`."""
    _extras.require("torch", "torch")
    from .torch_export import translate

    return translate(model)
