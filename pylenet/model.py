"""`Sequential`: a list of layers with its weights, its input preparation and its recipe."""

import contextlib
import dataclasses
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _files
from ._backend import CPU, Images, backend_named, backend_of, on_gpu, to_host
from ._initial import SCHEMES, initial_weights
from ._native import core
from ._plan import Plan
from ._settings import choice, instance, whole
from ._types import Array, Shape
from .inputs import Input
from .layers import Layer
from .losses import Loss
from .optim import Optimizer, Schedule
from .training import Callback, History, Position, Recipe, Run

_CALL_COST = 2**33  # multiply-adds in one native call when predicting, so that Ctrl-C is noticed
_CALL_OUTPUTS = 2**22


class Evaluation(NamedTuple):
    loss: float
    accuracy: float  # a fraction


class _Summary(str):
    """Shows as the table itself at a prompt."""

    __repr__ = str.__str__


class Sequential:
    """A network that computes exactly the layers it lists.

    Args:
        layers: from `pylenet.layers`. The last one's outputs are the logits.
        input_shape: (channels, height, width), (height, width) or (features,).
        seed: decides the initial weights, the shuffles and the dropout masks. None draws one.
        init: "torch", "he", "glorot" or "lecun".
        input: how images are scaled before the first layer.
        recipe: how `fit` trains unless told otherwise.
        device: "cpu" or "cuda".
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        input_shape: Shape = (1, 28, 28),
        *,
        seed: int | None = None,
        init: str = "torch",
        input: Input | None = None,
        recipe: Recipe | None = None,
        device: str = "cpu",
    ) -> None:
        self._plan = _classifier_plan(layers, input_shape)
        seed = int.from_bytes(os.urandom(4)) if seed is None else seed
        self._start(seed, input or Input(), recipe or Recipe(), device)
        self.load_state_dict(initial_weights(self._plan, choice("init", init, SCHEMES), self.seed))

    def _start(self, seed: int, input: Input, recipe: Recipe, device: str) -> None:
        self.seed = whole("seed", seed, 0, 2**64 - 1)
        self.input = instance("input", input, Input, "pylenet.Input()")
        self.recipe = instance("recipe", recipe, Recipe, "pylenet.Recipe()")
        self._backend = backend_named(device)
        self._params: Array = self._backend.zeros(self._plan.size)
        self._state: Array = self._params[:0]
        self._fitting = threading.Lock()

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._plan.layers

    @property
    def input_shape(self) -> Shape:
        return self._plan.shapes[0]

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The input's shape, then each layer's output shape."""
        return tuple(self._plan.shapes)

    @property
    def num_parameters(self) -> int:
        return sum(math.prod(shape) for shape in self._plan.parameter_shapes.values())

    @property
    def device(self) -> str:
        return self._backend.name

    def to(self, device: str) -> "Sequential":
        """Moves the weights and the optimiser's state to "cpu" or "cuda", and returns the model."""
        backend = backend_named(device)
        params, state = backend.zeros(self._params.size), backend.zeros(self._state.size)
        params[...] = backend.to_device(to_host(self._params))
        state[...] = backend.to_device(to_host(self._state))
        with self._alone():
            self._backend, self._params, self._state = backend, params, state
        return self

    def __repr__(self) -> str:
        return f"Sequential({list(self.layers)}, input_shape={self.input_shape})"

    def summary(self) -> str:
        """Prints a table of the layers, and returns it."""
        rows = [("", "Layer", "Output", "Parameters"), ("", "Input", _size(self.input_shape), "")]
        for i, layer in enumerate(self.layers):
            count = sum(map(math.prod, layer.parameter_shapes(self.shapes[i]).values()))
            name = type(layer).__name__
            rows.append((str(i), name, _size(self.shapes[i + 1]), f"{count:,}" if count else ""))
        rows.append(("", "Total", "", f"{self.num_parameters:,}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("><<>", widths, strict=True))
        table = _Summary("\n".join(line.format(*row).rstrip() for row in rows))
        print(table)
        return table

    def fit(
        self,
        x: Any,
        y: Any,
        epochs: int | None = None,
        batch_size: int | None = None,
        *,
        optimizer: Optimizer | None = None,
        schedule: Schedule | None = None,
        loss: Loss | None = None,
        shuffle: bool | None = None,
        validation_data: tuple[Any, Any] | None = None,
        callback: Callback | None = None,
        verbose: bool = True,
    ) -> History:
        """Trains on, from the weights and optimiser state that the model has.

        Each argument given replaces its part of `self.recipe`, and all but `epochs` stay there.
        `callback(epoch, metrics)` runs after each epoch and returns True to stop training.
        A run that was cut short is finished by the next `fit` with the same data and recipe, if
        `epochs` is None or the number that were left.

        Returns a list for each of loss, accuracy, seconds and, with validation data, val_loss and
        val_accuracy.
        """
        given: dict[str, Any] = {
            "batch_size": batch_size,
            "optimizer": optimizer,
            "schedule": schedule,
            "loss": loss,
            "shuffle": shuffle,
        }
        recipe = dataclasses.replace(
            self.recipe, **{k: v for k, v in given.items() if v is not None}
        )
        epochs = None if epochs is None else whole("epochs", epochs, 1)
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of (epoch, metrics), not {callback!r}")
        images, labels = self._examples(x, y)
        held_out = None
        if validation_data is not None:
            if not isinstance(validation_data, tuple | list) or len(validation_data) != 2:
                raise ValueError("validation_data must be a pair (images, labels)")
            held_out = self._examples(*validation_data, self.input._fitted(images, self._backend))

        def validate() -> dict[str, float]:
            scores = self._evaluate(*held_out)._asdict() if held_out else {}
            return {f"val_{name}": value for name, value in scores.items()}

        with self._alone():
            return Run(self, images, labels, recipe).train(epochs, validate, callback, verbose)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._fitting.acquire(blocking=False):
            raise RuntimeError("this model is already being trained")
        try:
            yield
        finally:
            self._fitting.release()

    def logits(self, x: Any) -> Array:
        """The last layer's outputs, (N, classes)."""
        plan, input = self._plan, self.input
        small = self._backend is CPU and core.predict_small(
            plan.native, self._params, x, plan.shapes[0], input.scale, input.offset
        )
        if not small:
            logits = self._logits(self._images(x))
            return logits if on_gpu(x) else to_host(logits)
        input._check(x, small[1], small[2])
        return small[0]

    def predict(self, x: Any) -> Array:
        """The class of each image, (N,)."""
        classes: Array = self.logits(x).argmax(1)
        return classes

    def predict_proba(self, x: Any) -> Array:
        """The softmax of the logits, (N, classes)."""
        logits = self.logits(x)
        odds: Array = np.exp(logits - logits.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        return odds

    def evaluate(self, x: Any, y: Any) -> Evaluation:
        """The mean loss, without label smoothing, and the accuracy."""
        return self._evaluate(*self._examples(x, y))

    def loss_and_gradients(self, x: Any, y: Any) -> tuple[float, dict[str, Array]]:
        """A batch's training loss and its gradients, by `state_dict` key. Nothing is updated.

        Dropout is on, with the masks that the model's first step would use.
        """
        images, labels = self._examples(x, y)
        loss, _, dout = self._backend.score(
            self.recipe.loss, self._logits(images, self.seed), labels
        )
        gradient = self._backend.backward(self._plan, self._params, images, self.seed, dout, None)
        return loss / len(labels), self._unpacked(gradient)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, with PyTorch's keys and shapes."""
        return self._unpacked(self._params)

    def load_state_dict(self, weights: Mapping[str, Any]) -> None:
        """Replaces all the weights. Training then starts afresh, with no optimiser state."""
        self._params[...] = self._packed(_checked_weights(self._plan, weights))
        self._new_state(())
        self._position = Position()

    def save(self, path: _files.PathLike) -> None:
        """Writes all that `pylenet.load` needs to predict, or to train on exactly."""
        _files.write(path, *self._contents())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (*self._contents(), self.device)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        description = {
            "layers": self.layers,
            "input_shape": self.input_shape,
            "seed": self.seed,
            "input": self.input,
            "recipe": self.recipe,
            "position": self._position,
            "optimizer_state": self._state_names,
        }
        tensors = self.state_dict()
        for name, row in self._state_rows().items():
            tensors |= {f"optimizer.{name}.{k}": v for k, v in self._unpacked(row).items()}
        return description, tensors

    def _fill(self, description: dict[str, Any], tensors: dict[str, Array], device: str) -> None:
        self._plan = _classifier_plan(description["layers"], description["input_shape"])
        names = tuple(description["optimizer_state"])
        if len(set(names)) != len(names) or len(names) > 2:
            raise ValueError("its optimiser state is damaged")
        prefixes = ["", *(f"optimizer.{name}." for name in names)]
        tensors = _checked_weights(self._plan, tensors, prefixes)  # before anything is allocated
        self._start(description["seed"], description["input"], description["recipe"], device)
        self._position = instance("position", description["position"], Position, "Position()")
        self._new_state(names)
        for prefix, row in zip(prefixes, [self._params, *self._state_rows().values()], strict=True):
            row[...] = self._packed(tensors, prefix)

    def _images(self, x: Any) -> Images:
        return self.input._prepare(x, self._plan.shapes[0], self._backend)

    def _examples(self, x: Any, y: Any, input: Input | None = None) -> tuple[Images, Array]:
        backend_of(x=x, y=y)
        images = (input or self.input)._prepare(x, self.input_shape, self._backend)
        return images, _arrays.labels(y, len(images.pixels), self._plan.outputs, self._backend)

    def _pieces(self, images: Images) -> Iterator[tuple[slice, Images]]:
        """Cuts a batch so that no native call outlasts Ctrl-C or needs much memory."""
        step = max(min(_CALL_COST // self._plan.cost, _CALL_OUTPUTS // self._plan.outputs), 2)
        step -= step % 32 if step > 32 else 0
        for start in range(0, len(images.pixels), step):
            piece = slice(start, start + step)
            yield piece, images._replace(pixels=images.pixels[piece])

    def _logits(self, images: Images, seed: int | None = None) -> Array:
        out = self._backend.empty((len(images.pixels), self._plan.outputs))
        for piece, part in self._pieces(images) if seed is None else [(slice(None), images)]:
            self._backend.forward(self._plan, self._params, part, seed, out[piece])
        return out

    def _evaluate(self, images: Images, labels: Array, loss: Loss | None = None) -> Evaluation:
        loss = (loss or self.recipe.loss).for_evaluation()
        totals = [
            self._backend.score(loss, self._logits(part), labels[piece])[:2]
            for piece, part in self._pieces(images)
        ]
        return Evaluation(*(sum(column) / len(labels) for column in zip(*totals, strict=True)))

    def _new_state(self, names: tuple[str, ...]) -> None:
        """Gives the optimiser these arrays, all zero."""
        self._state, self._state_names = self._backend.zeros(len(names) * self._plan.size), names

    def _state_rows(self) -> dict[str, Array]:
        rows = self._state.reshape(len(self._state_names), self._plan.size)
        return dict(zip(self._state_names, rows, strict=True))

    def _packed(self, weights: dict[str, Array], prefix: str = "") -> Array:
        flat = np.zeros(self._plan.size, np.float32)
        for key, view in self._plan.views(flat).items():
            view[...] = weights[prefix + key]
        return self._backend.to_device(flat)

    def _unpacked(self, flat: Array) -> dict[str, Array]:
        return {k: v.copy() for k, v in self._plan.views(to_host(flat)).items()}


def load(path: _files.PathLike) -> Sequential:
    """Opens a file written by `Sequential.save`."""
    _files.check_path(path)
    try:
        return _restore(*_files.read(path), "cpu")
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot load {path}: its contents are damaged ({error!r})") from None


def _restore(description: dict[str, Any], tensors: dict[str, Array], device: str) -> Sequential:
    model = Sequential.__new__(Sequential)
    model._fill(description, tensors, device)
    return model


def _classifier_plan(layers: Iterable[Layer], input_shape: Shape) -> Plan:
    if not isinstance(input_shape, tuple | list) or not 1 <= len(input_shape) <= 3:
        raise ValueError(f"input_shape must be (channels, height, width), not {input_shape!r}")
    if not isinstance(layers, Iterable):
        raise ValueError(f"layers must be a list of layers, not {layers!r}")
    plan = Plan(tuple(layers), (1, *input_shape) if len(input_shape) == 2 else tuple(input_shape))
    if plan.shapes[-1][0] != plan.outputs:
        raise ValueError(
            f"the last layer must give one value for each class, not maps of shape "
            f"{plan.shapes[-1]}; end with Flatten() and Dense(classes)"
        )
    return plan


def _checked_weights(
    plan: Plan, weights: Mapping[str, Any], prefixes: Iterable[str] = ("",)
) -> dict[str, Array]:
    shapes = {p + key: shape for p in prefixes for key, shape in plan.parameter_shapes.items()}
    if not isinstance(weights, Mapping):
        raise ValueError(f"the weights must be a dict of arrays, not a {type(weights).__name__}")
    if weights.keys() != shapes.keys():
        missing = [key for key in shapes if key not in weights]
        extra = [key for key in weights if key not in shapes]
        raise ValueError(
            f"the weights do not fit the layers: missing {missing}, unexpected {extra}"
        )
    arrays = {
        key: _arrays.contiguous(to_host(_arrays.numeric(key, weights[key]))) for key in shapes
    }
    for key, array in arrays.items():
        if array.shape != shapes[key]:
            raise ValueError(f"{key} has shape {array.shape}, but its layer needs {shapes[key]}")
        if not np.isfinite(array).all():
            raise ValueError(f"{key} has values that are NaN or infinite")
    return arrays


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape))
