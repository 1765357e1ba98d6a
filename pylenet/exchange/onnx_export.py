"""Writes a model as an ONNX graph: its input preparation, its layers and its output."""

import json
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .. import layers as nn
from .._types import Array, Shape
from .._version import __version__
from ..inputs import Input
from ..model import Sequential

OPSET, IR_VERSION = 17, 8
CLASSES_KEY = "pylenet.classes"


class _Graph:
    """A chain of nodes, each of which reads the one before it."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.scope = "input"  # what the names of new nodes and constants start with

    def add(self, op: str, operands: dict[str, Any] | None = None, **attributes: Any) -> None:
        """`operands` are the node's constant inputs, in order."""
        inputs = [self.nodes[-1].output[0] if self.nodes else "input"]
        for name, value in (operands or {}).items():
            inputs.append(f"{self.scope}.{name}")
            array = np.asarray(value)
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
            self.constants.append(numpy_helper.from_array(array, inputs[-1]))
        name = f"{self.scope}.{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))


def translate(model: Sequential) -> ModelProto:
    graph, weights = _Graph(), model.state_dict()
    _prepare(graph, model.input, model.input_shape)
    for i, layer in enumerate(model.layers):
        graph.scope = str(i)
        own = {
            name: weights[key] for name in ("weight", "bias") if (key := f"{i}.{name}") in weights
        }
        _layer(graph, layer, own)
    graph.scope = "output"
    if len(model.shapes[-1]) > 1:
        graph.add("Flatten")
    if model.output != "logits":
        graph.add("Softmax" if model.output == "softmax" else "LogSoftmax", axis=1)
    graph.nodes[-1].output[0] = "output"

    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ("batch", *shape))
        for name, shape in [("input", model.input_shape), ("output", model.shapes[-1][:1])]
    )
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "network", [first], [last], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pylenet",
        producer_version=__version__,
    )
    if model.classes:
        helper.set_model_props(proto, {CLASSES_KEY: json.dumps(model.classes)})
    return proto


def _prepare(graph: _Graph, input: Input, shape: Shape) -> None:
    if crop := input.crop:
        graph.add("Slice", {"starts": [crop] * 2, "ends": [-crop] * 2, "axes": [2, 3]})
    if input.resize:
        # Sizes, as scales can round down to one pixel too few. They include the batch's.
        known = np.array([shape[0], *input.resize], np.int64)
        graph.constants.append(numpy_helper.from_array(known, "input.resized"))
        graph.add("Resize", mode="linear", coordinate_transformation_mode="half_pixel")
        graph.nodes[-1].input.extend(["", "", "input.sizes"])
        graph.nodes[:0] = [
            helper.make_node("Shape", ["input"], ["input.batch"], end=1),
            helper.make_node("Concat", ["input.batch", "input.resized"], ["input.sizes"], axis=0),
        ]
    if input.pad:
        graph.add("Pad", {"pads": [0, 0, input.pad, input.pad] * 2})
    if input.scale != 1:
        graph.add("Mul", {"scale": input.scale})
    if input.offset:
        graph.add("Add", {"offset": input.offset})


def _layer(graph: _Graph, layer: nn.Layer, weights: dict[str, Array]) -> None:
    match layer:
        case nn.Conv2d(padding=padding):  # kernels that a table leaves out are zeros already
            if layer.padding_value and any(padding):
                graph.add("Pad", {"pads": [0, 0, *padding] * 2, "fill": layer.padding_value})
                padding = 0, 0
            unit_biases = weights.pop("bias") if layer.unit_biases else None
            graph.add(
                "Conv",
                weights,
                kernel_shape=layer.kernel_size,
                strides=layer.stride,
                pads=padding * 2,
            )
            if unit_biases is not None:
                graph.add("Add", {"bias": unit_biases})
        case nn.Dense():
            graph.add("Gemm", weights, transB=1)
        case nn.AvgPool2d(size=size):
            _pool(graph, "AveragePool", size)
        case nn.MaxPool2d(size=size):
            _pool(graph, "MaxPool", size)
        case nn.Subsample():
            _pool(graph, "AveragePool", 2)
            graph.add("Mul", {"weight": 4 * weights["weight"][:, None, None]})
            graph.add("Add", {"bias": weights["bias"][:, None, None]})
        case nn.RBF():
            graph.add("Unsqueeze", {"axes": [1]})
            graph.add("Sub", {"centres": layer.centres})
            graph.add("ReduceSumSquare", axes=[2], keepdims=0)
            graph.add("Neg")
        case nn.ScaledTanh():
            graph.add("Mul", {"slope": layer.slope})
            graph.add("Tanh")
            graph.add("Mul", {"amplitude": layer.amplitude})
        case nn.LeakyReLU():
            graph.add("LeakyRelu", alpha=layer.slope)
        case nn.Dropout():
            graph.add("Dropout", {"ratio": layer.p})
        case _:  # Flatten, ReLU, Sigmoid and Tanh
            graph.add(type(layer).__name__.capitalize())


def _pool(graph: _Graph, op: str, size: int) -> None:
    graph.add(op, kernel_shape=[size] * 2, strides=[size] * 2, pads=[0] * 4)
