"""The commands' inputs and outputs: models, labelled data, and paths that are safe to write."""

import argparse
import dataclasses
import math
import os
import tempfile
from pathlib import Path

import pylenet
from pylenet import Sequential, datasets, models

from .._settings import real
from .._types import Array, Shape
from ..datasets.folders import LISTING, images_under
from ..datasets.idx_folder import has_idx
from ..datasets.images import SUFFIXES

Split = tuple[Array, Array]


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def open_model(path: str, normalize: list[float] | None = None) -> Sequential:
    """`normalize` is a mean and a deviation, which become part of the model's input preparation."""
    model = pylenet.from_onnx(path) if is_onnx(path) else pylenet.load(path)
    if normalize:
        mean = real("--normalize's MEAN", normalize[0])
        scale = model.input.scale / real("--normalize's STD", normalize[1], 1e-6)
        offset = model.input.offset - mean * scale
        model.input = dataclasses.replace(model.input, scale=scale, offset=offset)
    return model


def open_model_or_preset(name: str) -> Sequential:
    if name in models.__all__ and not os.path.isfile(name):
        preset: Sequential = getattr(models, name)(seed=0)
        return preset
    if not os.path.lexists(name):
        raise OSError(f"{name} is neither a file nor a preset ({', '.join(models.__all__)})")
    return open_model(name)


def _image_shape(model: Sequential) -> Shape:
    """What images are converted to. A model of flat rows is taken to want grey squares."""
    shape, side = model.input_shape, math.isqrt(model.input_shape[0])
    if len(shape) == 3:
        return shape
    return (1, side, side) if side * side == shape[0] else (1, 1, shape[0])


def is_image(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) and not os.path.isdir(path)


def images_in(folder: str) -> list[str]:
    """The image files at any depth, in order. A folder of IDX files has none."""
    return [] if has_idx(Path(folder)) else [*map(str, images_under(Path(folder), set()))]


def _load(source: str, args: argparse.Namespace, model: Sequential | None) -> datasets.Data:
    shape = args.shape
    if shape is None and model is not None:
        shape = _image_shape(model)
        if shape[0] != 1 and not (os.path.isdir(source) or Path(source).name.lower() == LISTING):
            shape = None  # only --shape can say whether a row's channels are first or last
    return datasets.load(source, label_column=args.label_column, shape=shape)


def images(source: str, args: argparse.Namespace, model: Sequential) -> Array:
    """One image file as a batch, or else a data set's test images, or else all that it has."""
    if is_image(source):
        pixels = datasets.read_image(source, _image_shape(model))[None]
        return pixels.reshape(1, *model.input_shape)
    train, test = _load(source, args, model)
    return (test or train)[0]


def labelled(args: argparse.Namespace, model: Sequential | None) -> tuple[Split, Split | None]:
    """The training split of DATA, and its test split if it has one with labels."""
    train, test = _load(args.data, args, model)
    if train[1] is None:
        raise ValueError(f"{args.data} has no labels, so only 'pylenet predict' can use it")
    return train, None if test is None or test[1] is None else test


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
    for source in (Path(os.path.expanduser(name)) for name in inputs if name):
        if not source.exists():
            continue
        if real.exists() and real.samefile(source):
            raise ValueError(f"cannot write {path}: it is an input; choose another name")
        source = source.parent if source.name.lower() == LISTING else source
        if any(folder.exists() and folder.samefile(source) for folder in folders):
            raise ValueError(f"cannot write {path}: it is inside the data folder {source}")
