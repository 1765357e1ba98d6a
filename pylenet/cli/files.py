"""The commands' inputs and outputs: models, labelled data, and paths that are safe to write."""

import os
import tempfile
from pathlib import Path

import pylenet
from pylenet import Sequential, datasets, models

from .._types import Array

Split = tuple[Array, Array]


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def open_model(path: str) -> Sequential:
    return pylenet.from_onnx(path) if is_onnx(path) else pylenet.load(path)


def open_model_or_preset(name: str) -> Sequential:
    if name in models.__all__ and not os.path.isfile(name):
        preset: Sequential = getattr(models, name)(seed=0)
        return preset
    if not os.path.lexists(name):
        raise OSError(f"{name} is neither a file nor a preset ({', '.join(models.__all__)})")
    return open_model(name)


def labelled(source: str) -> tuple[Split, Split | None]:
    """The training split, and the test split if there is one with labels."""
    (x, y), test = datasets.load(source)
    if y is None:
        raise ValueError(f"{source} has no labels, so only 'pylenet predict' can use it")
    return (x, y), None if test is None or test[1] is None else (test[0], test[1])


def check_output(path: Path, *inputs: str | None) -> None:
    """Refuses an output now, so that a typo costs neither a training run nor an input."""
    check_apart(path, *inputs)
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise OSError(f"cannot write {path}: it exists and is not a writable file")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def check_apart(path: Path, *inputs: str | None) -> None:
    """Only a model may go in a data folder: anything else could replace data, or pass for it."""
    real = Path(os.path.realpath(path))
    folders = () if real.suffix.lower() in (".safetensors", ".onnx") else real.parents
    for source in inputs:
        if source is None or not os.path.exists(source):
            continue
        if real.exists() and real.samefile(source):
            raise ValueError(f"cannot write {path}: it is an input; choose another name")
        if any(folder.exists() and folder.samefile(source) for folder in folders):
            raise ValueError(f"cannot write {path}: it is inside the data folder {source}")
