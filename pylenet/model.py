"""`Sequential`: a list of layers with its weights, its input preparation and its recipe."""

import contextlib
import dataclasses
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _files, _labels, _saving
from ._backend import CPU, Backend, Images, backend_named, backend_of, on_gpu, to_host
from ._curvature import curvature
from ._initial import SCHEMES, initial_weights
from ._native import core
from ._plan import Plan, input_shape_of
from ._settings import choice, instance, real, whole
from ._summary import summary
from ._types import Array, Shape
from ._weights import Weights, checked, checked_masks, layer_of, renamed
from .distortions import Distortion
from .inputs import Input
from .layers import Dense, Flatten, Layer
from .losses import Loss, Scoring
from .optim import Optimizer, Schedule
from .profiling import Profile, profile
from .rejection import RejectionCurve, margins
from .training import (
    Callback,
    EarlyStopping,
    Examples,
    History,
    Position,
    Recipe,
    Run,
)

_CALL_COST = 2**33  # multiply-adds in one native call when predicting, so that Ctrl-C is noticed
_CALL_OUTPUTS = 2**22


class Evaluation(NamedTuple):
    loss: float
    accuracy: float  # a fraction


class Sequential:
    """A network that computes exactly the layers it lists.

    Args:
        layers: from `pylenet.layers`. The last one's outputs are the logits.
        input_shape: (channels, height, width), (height, width) or (features,).
        seed: decides the initial weights, the shuffles and all other noise. None draws one.
        init: "torch", "he", "glorot", "lecun" or "lecun1998".
        input: how images are prepared for the first layer.
        recipe: how `fit` trains unless told otherwise.
        device: "cpu" or "cuda".
        classes: the label of each output. A first `fit` on string labels sets them too.
        output: "softmax" or "log_softmax" makes `logits` end with that, as an imported graph may.
            Training, `evaluate` and `predict_proba` do not apply it again.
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
        classes: Iterable[str] | Iterable[int] | None = None,
        output: str = "logits",
    ) -> None:
        seed = int.from_bytes(os.urandom(4)) if seed is None else seed
        self._describe(
            layers, input_shape, seed, input or Input(), recipe or Recipe(), classes, output
        )
        self._weights = Weights(self._plan, backend_named(device))
        self.load_state_dict(initial_weights(self._plan, choice("init", init, SCHEMES), self.seed))

    def _describe(
        self,
        layers: Iterable[Layer],
        shape: Shape,
        seed: int,
        input: Input,
        recipe: Recipe,
        classes: Any,
        output: str,
    ) -> None:
        if not isinstance(layers, Iterable):
            raise ValueError(f"layers must be a list of layers, not {layers!r}")
        self._input_shape = input_shape_of(shape)
        prepared = instance("input", input, Input, "pylenet.Input()")._prepared_shape(
            self._input_shape
        )
        self._plan = plan = Plan(tuple(layers), prepared)
        if plan.shapes[-1][0] != plan.outputs:
            raise ValueError(
                f"the last layer must give one value for each class, not maps of shape "
                f"{plan.shapes[-1]}; end with Flatten() and Dense(classes)"
            )
        self.seed, self.input = whole("seed", seed, 0, 2**64 - 1), input
        self.recipe = instance("recipe", recipe, Recipe, "pylenet.Recipe()")
        self._classes = None if classes is None else _labels.checked_classes(classes, plan.outputs)
        self._output = choice("output", output, ["logits", "softmax", "log_softmax"])
        self._fitting = threading.Lock()

    @property
    def classes(self) -> _labels.Classes | None:
        """The label of each output, or None if labels are the outputs' numbers."""
        return self._classes

    @property
    def output(self) -> str:
        return self._output

    @property
    def input(self) -> Input:
        return self._input

    @input.setter
    def input(self, input: Input) -> None:
        shape = instance("input", input, Input, "pylenet.Input()")._prepared_shape(
            self._input_shape
        )
        if shape != self._plan.shapes[0]:
            raise ValueError(
                f"the layers need shape {self._plan.shapes[0]}, but this gives {shape}"
            )
        self._input, self._warp = input, input._warp(self._input_shape)

    @property
    def _backend(self) -> Backend:
        return self._weights.backend

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._plan.layers

    @property
    def input_shape(self) -> Shape:
        """Of the images that the model takes."""
        return self._input_shape

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The prepared input's shape, then each layer's output shape."""
        return tuple(self._plan.shapes)

    @property
    def num_parameters(self) -> int:
        return sum(parameters for parameters, _ in self._plan.counts())

    @property
    def num_connections(self) -> int:
        return sum(connections for _, connections in self._plan.counts())

    @property
    def device(self) -> str:
        return self._backend.name

    def to(self, device: str) -> "Sequential":
        """Moves the weights and the optimiser's state to "cpu" or "cuda", and returns the model."""
        with self._alone():
            self._weights = self._weights.moved(backend_named(device))
        return self

    def __repr__(self) -> str:
        return f"Sequential({list(self.layers)}, input_shape={self.input_shape})"

    def summary(self) -> str:
        """Prints a table of the layers, and returns it."""
        table = summary(self._plan, self._input_shape)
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
        shuffle: bool | str | None = None,
        distortion: Distortion | None = None,
        validation_data: tuple[Any, Any] | None = None,
        validation_split: float | None = None,
        patience: int | None = None,
        callback: Callback | None = None,
        verbose: bool = True,
    ) -> History:
        """Trains on, from the weights and optimiser state that the model has.

        Each argument given replaces its part of `self.recipe`, and all but `epochs` stay there.
        `validation_split` holds out that share of each class, chosen by the seed. With `patience`,
        it stops after so many epochs with no better validation loss, and keeps the best weights.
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
            "distortion": distortion,
        }
        recipe = dataclasses.replace(
            self.recipe, **{k: v for k, v in given.items() if v is not None}
        )
        epochs = None if epochs is None else whole("epochs", epochs, 1)
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of (epoch, metrics), not {callback!r}")
        classes = self._classes or _labels.classes_for(y, self._plan.outputs)
        data, held_out = self._examples(x, y, classes), None
        if validation_split is not None:
            if validation_data is not None:
                raise ValueError("give validation_data or validation_split, not both")
            data, held_out = self._split(data, real("validation_split", validation_split, 0, 1))
        elif validation_data is not None:
            if not isinstance(validation_data, tuple | list) or len(validation_data) != 2:
                raise ValueError("validation_data must be a pair (images, labels)")
            held_out = self._examples(
                *validation_data, classes, self.input._fitted(data[0], self._backend)
            )
        if patience is not None and not held_out:
            raise ValueError("patience needs validation_data or validation_split")
        stopping = None if patience is None else EarlyStopping(self, whole("patience", patience, 0))

        with self._alone():
            run, self._classes = Run(self, *data, recipe), classes
            with stopping or contextlib.nullcontext():
                return run.train(epochs, held_out, stopping, callback, verbose)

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
        logits = self._outputs(x)
        if self._output == "logits":
            return logits
        return _softmax(logits) if self._output == "softmax" else _log_softmax(logits)

    def _outputs(self, x: Any) -> Array:
        weights, input = self._weights, self._input
        small = weights.backend is CPU and core.predict_small(
            self._plan.native,
            weights.params,
            x,
            self._input_shape,
            input.scale,
            input.offset,
            self._warp,
        )
        if not small:
            logits = self._logits(self._images(x))
            return logits if on_gpu(x) else to_host(logits)
        input._check(x, small[1], small[2])
        return small[0]

    def predict(self, x: Any, reject_below: float | None = None) -> Array:
        """Each image's label, (N,). It is -1, or "" among strings, where the two best outputs are
        closer than `reject_below`."""
        logits = self._outputs(x)
        classes: Array = logits.argmax(1)
        if reject_below is not None:
            if not isinstance(reject_below, float) or not math.isinf(reject_below):
                reject_below = real("reject_below", reject_below)
            doubtful = margins(to_host(logits)).astype(np.float64) < reject_below
            classes[self._backend.to_device(doubtful) if on_gpu(x) else doubtful] = -1
        return _labels.labelled(to_host(classes), self._classes) if self._classes else classes

    def predict_proba(self, x: Any) -> Array:
        """The softmax of the logits, (N, classes)."""
        return _softmax(self._outputs(x))

    def activations(self, x: Any) -> list[Array]:
        """The prepared images and then each layer's output, in the shapes of `self.shapes`."""
        images, backend, outputs = self._images(x), self._backend, []
        for count, shape in enumerate(self.shapes):
            plan = Plan(self.layers[:count] or [Flatten()], self.shapes[0])
            out = backend.empty((len(images.pixels), *shape))
            backend.forward(plan, self._weights.params, images, None, out)
            outputs.append(to_host(out))
        return outputs

    def evaluate(self, x: Any, y: Any) -> Evaluation:
        """The mean loss, without label smoothing, and the accuracy."""
        return self._evaluate(*self._examples(x, y))

    def rejection(self, x: Any, y: Any) -> RejectionCurve:
        """Error against the share rejected, on these images. Its thresholds are for `predict`."""
        images, labels = self._examples(x, y)
        logits = to_host(self._logits(images))
        return RejectionCurve.of(margins(logits), logits.argmax(1) == to_host(labels))

    def curvature(self, x: Any) -> dict[str, Array]:
        """Each weight's diagonal Gauss-Newton second derivative, averaged over these images."""
        flat = curvature(self._weights, self._images(x), self.recipe.loss, self.seed)
        return self._weights.derivatives(flat)

    def loss_and_gradients(self, x: Any, y: Any) -> tuple[float, dict[str, Array]]:
        """A batch's training loss and its gradients, by `state_dict` key. Nothing is updated.

        Dropout is on, with the masks that the model's first step would use.
        """
        images, labels = self._examples(x, y)
        loss, _, dout = self._backend.score(
            self._scoring(self.recipe.loss), self._logits(images, self.seed), labels
        )
        gradient = self._backend.backward(
            self._plan, self._weights.params, images, self.seed, dout, None
        )
        return loss / len(labels), self._weights.derivatives(gradient)

    def profile(self, x: Any, y: Any = None, batch_size: int | None = None) -> Profile:
        """Times each layer as it predicts these images or, given labels, as a copy trains on them.

        Without `batch_size`, a prediction takes all the images and training follows the recipe.
        """
        return profile(
            self, x, y, None if batch_size is None else whole("batch_size", batch_size, 1)
        )

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, with PyTorch's keys and shapes."""
        return self._weights.unpacked(self._weights.params)

    def load_state_dict(self, weights: Mapping[str, Any]) -> None:
        """Replaces all the weights. Training then starts afresh, with no optimiser state.

        A PyTorch module's `state_dict` will do, whatever its layers are called.
        """
        self._weights.assign(checked(self._plan, renamed(self._plan, weights)))
        self._weights.new_state(())
        self._position = Position()

    @property
    def masks(self) -> dict[str, Array]:
        """Copies of the masks that `prune` set."""
        return {key: mask.copy() for key, mask in self._weights.masks.items()}

    def prune(self, masks: Mapping[str, Any]) -> None:
        """Zeroes the weights whose mask is false, and keeps them zero from now on, through
        `load_state_dict` too. The masks, by `state_dict` key, replace any earlier ones."""
        self._weights.hold(checked_masks(self._plan, masks), self.frozen)
        self._weights.assign(self.state_dict())

    @property
    def frozen(self) -> tuple[int, ...]:
        return self._weights.frozen

    def freeze(self, layers: Iterable[int]) -> None:
        """Keeps the weights of the layers at these positions as they are, and frees the others."""
        if not isinstance(layers, Iterable):
            raise ValueError(f"layers must be a list of positions, such as [0, 3], not {layers!r}")
        count = len(self.layers)
        frozen = {whole("a layer's position", i, -count, count - 1) % count for i in layers}
        self._weights.hold(self._weights.masks, frozen)

    def with_classes(self, classes: int | Iterable[str] | Iterable[int]) -> "Sequential":
        """A copy to fine-tune on other classes: all the weights but a new last dense layer's."""
        names = list(
            classes if isinstance(classes, Iterable) else range(whole("classes", classes, 1))
        )
        last = max(
            (i for i, layer in enumerate(self.layers) if isinstance(layer, Dense)), default=-1
        )
        if last < 0 or self.shapes[last + 1] != self.shapes[-1] or self._plan.centres is not None:
            raise ValueError("only a network whose outputs are a Dense layer's can change classes")
        layers = [*self.layers[:last], Dense(len(names)), *self.layers[last + 1 :]]
        same: dict[str, Any] = {
            n: getattr(self, n) for n in ("seed", "input", "recipe", "device", "output")
        }
        model = Sequential(layers, self.input_shape, classes=names, **same)  # type: ignore[arg-type]
        kept = {key: w for key, w in self.state_dict().items() if layer_of(key) < last}
        model.load_state_dict(model.state_dict() | kept)
        model.prune({key: mask for key, mask in self.masks.items() if key in kept})
        model.freeze(i for i in self.frozen if i != last)
        return model

    def save(self, path: _files.PathLike) -> None:
        """Writes all that `pylenet.load` needs to predict, or to train on exactly."""
        _files.write(path, *_saving.contents(self))

    def to_onnx(self, path: _files.PathLike) -> None:
        """Writes an ONNX graph that computes `logits` from a batch of floats, channels first."""
        from .exchange import onnx_graph

        _files.write_atomically(path, onnx_graph(self).SerializeToString())

    def to_torch(self) -> Any:
        """A `torch.nn.Sequential`, in evaluation mode, that computes `logits` from floats."""
        from .exchange import torch_module

        return torch_module(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _saving.restore, (type(self), *_saving.contents(self), self.device)

    def _scoring(self, loss: Loss) -> Scoring:
        return loss._scoring(rbf=self._plan.centres is not None)

    def _images(self, x: Any) -> Images:
        return self.input._prepare(x, self.input_shape, self._backend)

    def _examples(
        self, x: Any, y: Any, classes: Any = None, input: Input | None = None
    ) -> Examples:
        outputs = self._plan.outputs
        places = _labels.positions(y, classes or self._classes, outputs)
        if places is y:
            backend_of(x=x, y=y)
        images = (input or self.input)._prepare(x, self.input_shape, self._backend)
        return images, _arrays.labels(places, len(images.pixels), outputs, self._backend)

    def _split(self, data: Examples, share: float) -> list[Examples]:
        images, labels = data
        parts = map(
            self._backend.to_device, _labels.stratified_split(to_host(labels), share, self.seed)
        )
        return [(images._replace(pixels=images.pixels[part]), labels[part]) for part in parts]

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
            self._backend.forward(self._plan, self._weights.params, part, seed, out[piece])
        return out

    def _evaluate(self, images: Images, labels: Array, loss: Loss | None = None) -> Evaluation:
        scoring = self._scoring(loss or self.recipe.loss)._replace(smoothing=0.0)
        totals = [
            self._backend.score(scoring, self._logits(part), labels[piece])[:2]
            for piece, part in self._pieces(images)
        ]
        return Evaluation(*(sum(column) / len(labels) for column in zip(*totals, strict=True)))


def load(path: _files.PathLike) -> Sequential:
    """Opens a file written by `Sequential.save`."""
    with _files.naming_errors(path):
        description, tensors = _files.read(path)
        if "reader" in description:
            raise ValueError("it is a reader of strings; use pylenet.Reader.load")
        return _saving.restore(Sequential, description, tensors, "cpu")


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))  # type: ignore[no-any-return]


def _softmax(logits: Array) -> Array:
    return np.exp(_log_softmax(logits))
