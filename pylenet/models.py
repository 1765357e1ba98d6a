"""Ready-made networks, each with its own initial weights and training recipe."""

from . import layers as nn
from ._settings import choice
from .losses import CrossEntropy
from .model import Sequential
from .optim import AdamW, Linear
from .training import Recipe

__all__ = ["lenet5"]

_ACTIVATIONS = {
    "relu": nn.ReLU(),
    "tanh": nn.Tanh(),
    "sigmoid": nn.Sigmoid(),
    "leaky_relu": nn.LeakyReLU(),
}


def lenet5(seed: int | None = None, activation: str = "relu", device: str = "cpu") -> Sequential:
    """The modern LeNet-5, with 61,706 parameters, for 28x28 images.

    With ReLU its recipe reaches 99% on MNIST in one epoch.
    """
    squash = _ACTIVATIONS[choice("activation", activation, _ACTIVATIONS)]
    layers = [
        *(nn.Conv2d(6, 5, padding=2), squash, nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 5), squash, nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Dense(120), squash, nn.Dense(84), squash, nn.Dense(10)),
    ]
    recipe = Recipe(
        optimizer=AdamW(lr=0.012, betas=(0.8, 0.95), weight_decay=0.05),
        schedule=Linear(warmup=0.05),
        loss=CrossEntropy(label_smoothing=0.15),
    )
    init = "lecun" if activation.endswith("relu") else "he"
    return Sequential(layers, (1, 28, 28), seed=seed, init=init, recipe=recipe, device=device)
