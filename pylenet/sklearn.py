"""`LeNetClassifier`: LeNet-5 as a scikit-learn estimator."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from . import layers, optim
from ._extras import require
from ._settings import whole
from ._types import Array, Shape
from .inputs import Input
from .losses import CrossEntropy
from .model import Sequential, _softmax
from .models import lenet5

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LeNetClassifier"]

_CHANNELS = (1, 3, 4)
_LEAST_GUESSED_SIDE = 8  # 4, 9 or 16 columns are more likely a table than a picture
_LEAST_SIDE = 4  # for two poolings
_GROUP = 16  # the most images that the kernels take side by side


class LeNetClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """LeNet-5 for images on any scale, or its dense layers alone for rows that are no image.

    Args:
        image_shape: what a row is: (H, W), (C, H, W), (H, W, C), or (features,) for no image.
            None takes it from an array of images, and reads rows of 8x8, 9x9... values as squares.
        activation: "relu", "tanh", "sigmoid" or "leaky_relu".
        epochs: None gives about 1,500 steps, but at least 3 epochs and at most 200.
        batch_size: images in a step.
        learning_rate: the peak of AdamW's schedule.
        random_state: decides the initial weights and the shuffles.

    Attributes:
        model_: the trained `Sequential`, with the scaling inside. Output i is `classes_[i]`.
        history_: what its `fit` returned.
        image_shape_: what a row was taken to be.
    """

    def __init__(
        self,
        image_shape: Shape | None = None,
        *,
        activation: str = "relu",
        epochs: int | None = None,
        batch_size: int = 64,
        learning_rate: float = 0.006,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.image_shape = image_shape
        self.activation = activation
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Trains a new network, whatever was learned before."""
        self.__dict__.pop("model_", None)  # a failed fit must not leave old weights in use
        X, each = _as_rows(X)
        rows, y = validate_data(self, X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("training needs two classes or more, but y has 1 class")
        self.image_shape_ = _row_shape(self.image_shape, each)
        self._unit = 255 if rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() <= 255 else 1
        x = self._batch(rows, each)

        shape = _input_shape(self.image_shape_)
        model = self._network(shape)
        steps = math.ceil(len(x) / whole("batch_size", self.batch_size, 1))
        options: dict[str, Any] = {
            "epochs": min(max(1500 // steps, 3), 200) if self.epochs is None else self.epochs,
            "batch_size": self.batch_size,
            "optimizer": optim.AdamW(self.learning_rate, betas=(0.9, 0.99), weight_decay=0.05),
            "loss": CrossEntropy(),  # label smoothing would make predict_proba too timid
            "verbose": False,
        }
        if len(shape) == 3:
            model.input = _scaling(x)
            self.history_ = model.fit(x, labels, **options)
        else:
            scaler = StandardScaler()
            standard = scaler.fit_transform(_values(x).reshape(len(x), -1))
            self.history_ = model.fit(standard, labels, **options)
            _absorb(model, scaler.mean_, scaler.scale_)
        self.model_ = model
        return self

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(1)
        labels: Array = self.classes_[best]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        check_is_fitted(self)
        X, each = _as_rows(X)
        rows = validate_data(self, X, reset=False)
        x = self._batch(rows, each)
        try:
            images = self.model_._images(x)
        except ValueError:  # its advice is about the model's own units, not the caller's
            raise ValueError(
                f"X is on the wrong scale: it runs from {rows.min()} to {rows.max()}; "
                "prepare it as the training data was"
            ) from None
        # Images left over from whole groups are rounded differently, and scikit-learn expects the
        # same answer for a sample wherever it stands.
        padded = np.pad(images.pixels, [(0, -len(x) % _GROUP)] + [(0, 0)] * (x.ndim - 1))
        return _softmax(self.model_._logits(images._replace(pixels=padded))[: len(x)])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _batch(self, rows: Array, each: Shape) -> Array:
        """What the model takes. It reads integers as value / 255, but here 3 and 3.0 must agree."""
        if len(each) > 1 and _squeezed(each) != _squeezed(self.image_shape_):
            raise ValueError(f"the images have shape {each}, but {self.image_shape_} is expected")
        if rows.dtype != np.uint8 or self._unit == 1:
            rows = rows.astype(np.float32, copy=False)
            rows = rows if self._unit == 1 else rows / self._unit
        return rows.reshape(-1, *self.image_shape_)

    def _network(self, shape: Shape) -> Sequential:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        count = len(self.classes_)
        if len(shape) == 3:
            return lenet5(seed, self.activation, input_shape=shape, classes=count)
        whole_net = lenet5(seed, self.activation, classes=count)
        head = whole_net.layers[whole_net.layers.index(layers.Flatten()) + 1 :]
        return Sequential(
            head, shape, seed=seed, init="lecun", input=Input(range=None), recipe=whole_net.recipe
        )


def _as_rows(X: Any) -> tuple[Any, Shape]:
    """A table for scikit-learn to check, and the shape that each sample had."""
    X = X if hasattr(X, "shape") else np.asarray(X)
    each = tuple(X.shape[1:])
    return (X.reshape(len(X), math.prod(each)) if len(each) > 1 else X), each


def _squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n > 1)


def _row_shape(given: Any, each: Shape) -> Shape:
    size = math.prod(each)
    if given is None:
        side = math.isqrt(size)
        square = len(each) == 1 and side**2 == size and side >= _LEAST_GUESSED_SIDE
        given = (side, side) if square else each
    if not isinstance(given, tuple | list) or not 1 <= len(given) <= 3:
        raise ValueError(f"an image's shape is (H, W), (C, H, W) or (H, W, C), not {given!r}")
    shape = tuple(whole("each size in image_shape", n, 1) for n in given)
    if math.prod(shape) != size:
        raise ValueError(f"image_shape={shape} does not fit samples of {size} values")
    return shape


def _input_shape(shape: Shape) -> Shape:
    """(C, H, W), or (features,) for what LeNet-5's convolutions cannot take."""
    if len(shape) == 2:
        shape = (1, *shape)
    elif len(shape) == 3 and shape[0] not in _CHANNELS and shape[2] in _CHANNELS:
        shape = (shape[2], *shape[:2])
    return shape if len(shape) == 3 and min(shape[1:]) >= _LEAST_SIDE else (math.prod(shape),)


def _values(x: Array) -> Array:
    """As a model reads them."""
    return x / (255 if x.dtype == np.uint8 else np.float64(1))


def _scaling(x: Array) -> Input:
    """Centres the pixels and gives them the spread that the recipe suits."""
    some = _values(x[:: len(x) // 4000 + 1]).reshape(-1, x[0].size)
    scale = 0.5 / (some.std() or 1.0)
    input = Input(scale, -some.mean() * scale, range=None)
    # Pixels standardised one by one have wild extremes, which say nothing about later images.
    low, high = _values(np.array([x.min(), x.max()]))
    if low < high and np.median(abs(some).max(1)) > max(-low, high) / 2:
        return dataclasses.replace(input, range=(low, high), known=True)
    return input


def _absorb(model: Sequential, mean: Array, spread: Array) -> None:
    """Folds each feature's standardisation into the first layer, which then takes raw values."""
    weights = model.state_dict()
    weights["0.weight"] = weights["0.weight"] / spread
    weights["0.bias"] = weights["0.bias"] - weights["0.weight"] @ mean
    model.load_state_dict(weights)
