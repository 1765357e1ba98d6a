"""Writes the keras-*.onnx fixtures, with random weights. Needs tensorflow-cpu 2.15 and tf2onnx."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf2onnx
from tensorflow.keras import layers


def export(path, shape, stack, opset=15):
    model = tf.keras.Sequential([layers.Input(shape), *stack])
    rng = np.random.default_rng(0)
    for w in model.weights:
        positive = "variance" in w.name or "gamma" in w.name
        w.assign(rng.uniform(0.5, 1.5, w.shape) if positive else rng.normal(0, 0.3, w.shape))
    signature = [tf.TensorSpec((None, *shape), name="images")]
    tf2onnx.convert.from_keras(model, signature, opset=opset, output_path=str(path))


if __name__ == "__main__":
    grey = [
        layers.Rescaling(2, -1),
        layers.Conv2D(3, 3, padding="same", activation="tanh"),
        layers.AveragePooling2D(),
        layers.Conv2D(4, 3, activation="relu"),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(5, activation="softmax"),
    ]
    colour = [
        layers.Conv2D(4, 3, 2, padding="same", activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Conv2D(2, 2, padding="same", use_bias=False),
        layers.LeakyReLU(),
        layers.Flatten(),
        layers.Dense(6),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dense(3),
    ]
    export(Path(__file__).with_name("keras-grey.onnx"), (10, 12, 1), grey)
    export(Path(__file__).with_name("keras-colour.onnx"), (12, 16, 3), colour)
