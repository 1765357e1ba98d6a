"""Walks an ONNX graph from its input to its output, and hands each node to a `Chain`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, NodeProto, TensorProto, checker, helper

from .. import layers as nn
from .._files import PathLike
from .._settings import pair, whole
from .._types import Array, Pair, Shape
from ..model import Sequential
from .chain import Chain
from .onnx_constants import FOLDED, RESHAPES, Constants, Options, reshaped, sizes
from .onnx_export import CLASSES_KEY

MAX_NODES = 20_000
OLDEST_OPSET = 7  # broadcasting had other rules before it

_ACTIVATIONS = {"Relu": nn.ReLU(), "Tanh": nn.Tanh(), "Sigmoid": nn.Sigmoid()}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
# What NumPy and onnx raise when a node's operands make no sense.
_NONSENSE = TypeError, LookupError, ArithmeticError, AttributeError, checker.ValidationError


def read(path: PathLike) -> Sequential:
    """Raises OSError, or ValueError with a cause that the caller puts after the file's name."""
    if Path(path).stat().st_size >= 2**31:
        raise ValueError("it passes the limit of 2 GB for an ONNX file")
    if not Path(path).is_file():
        raise OSError(f"cannot import {path}: it is not a regular file")
    try:
        proto = onnx.load_model_from_string(Path(path).read_bytes())
    except DecodeError:
        raise ValueError("it is truncated, or not an ONNX file") from None
    opset = next((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), None)
    if opset is None or not proto.graph.node:
        raise ValueError("it is truncated, or not an ONNX file")
    labels = next((p.value for p in proto.metadata_props if p.key == CLASSES_KEY), "null")
    try:
        classes = json.loads(labels)
    except (ValueError, RecursionError):
        raise ValueError(f"its metadata {CLASSES_KEY} is not JSON") from None
    with np.errstate(all="ignore"):  # weights that are not finite are refused at the end
        constants = Constants(Path(path).parent)
        walk = _Walk(proto.graph, whole("its opset", opset, OLDEST_OPSET), constants)
        return walk.run().finish(classes)


def _needed(graph: GraphProto) -> list[NodeProto]:
    """The nodes that the output depends on."""
    if len(graph.node) > MAX_NODES:
        raise ValueError(f"it passes the limit of {MAX_NODES:,} nodes")
    wanted, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


class _Walk:
    def __init__(self, graph: GraphProto, opset: int, constants: Constants) -> None:
        self.graph, self.opset, self.constants = graph, opset, constants
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in self.stored]
        for kind, values in ("input", inputs), ("output", graph.output):
            if len(values) != 1:
                raise ValueError(f"it must have one {kind}, not {[v.name for v in values][:9]}")
        self.head, tensor = inputs[0].name, inputs[0].type.tensor_type  # the chain's newest tensor
        shape = [dim.dim_value for dim in tensor.shape.dim]
        if not 2 <= len(shape) <= 4 or min(shape[1:]) < 1:
            raise ValueError(f"its input {self.head!r} must be a batch of images of a fixed size")
        if tensor.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.UINT8):
            raise ValueError(f"its input {self.head!r} must be float32, float64 or uint8")
        scale = 255 if tensor.elem_type == TensorProto.UINT8 else 1  # undoes pylenet's division
        self.chain = Chain(tuple(shape[1:]), scale, constants.spend)
        self.batch = max(shape[0], 1)  # a symbolic batch is followed as one image
        self.shapes: dict[str, Shape] = {self.head: (self.batch, *self.chain.dims)}  # of the chain
        self.values: dict[str, Array] = {}
        self.measured: set[str] = set()  # the values that may depend on the batch size

    def run(self) -> Chain:
        for node in _needed(self.graph):
            name = node.name or node.output[0]
            source = self.chain.source = f"node {name!r} of type {node.op_type!r}"
            try:
                self._visit(node)
            except ValueError as error:
                raise ValueError(f"{source}: {error}") from None
            except _NONSENSE as error:
                cause = str(error).partition("\n")[0]
                raise ValueError(f"{source}: it is malformed ({cause})") from None
        if self.head != self.graph.output[0].name:
            raise ValueError(f"its output is not the end of the chain, {self.head!r}")
        return self.chain

    def _value(self, name: str) -> Array | None:
        if name and name not in self.values:
            if name not in self.stored:
                raise ValueError(f"its input {name!r} is not the first output of an earlier node")
            self.values[name] = self.constants.read(self.stored[name])
        return self.values.get(name)

    def _visit(self, node: NodeProto) -> None:
        op, result = node.op_type, node.output[0]
        if node.domain not in ("", "ai.onnx") or op not in FOLDED | _SUPPORTED:
            raise ValueError("this type of node is not supported")
        if not result or any(result in known for known in (self.shapes, self.values, self.stored)):
            raise ValueError(f"its output needs a new name, not {result!r}")
        if op not in ("Constant", "ConstantOfShape"):  # the checker would look for external data
            context = checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self.opset}
            node.domain = ""
            checker.check_node(node, context)
        options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        images = [name for name in node.input if name in self.shapes]
        operands = [self._value(name) for name in node.input if name not in self.shapes]
        measured = not self.measured.isdisjoint(node.input)

        if not images:
            if op not in FOLDED:
                raise ValueError("it is not supported on constants")
            self.values[result] = self.constants.fold(op, operands, options)
            self.measured.update([result] * measured)
        elif op == "Shape":
            self.values[result] = sizes(self.shapes[images[0]], options)
            self.measured.add(result)
        elif images != [self.head]:
            raise ValueError("the graph branches here, and only a chain of layers is supported")
        else:
            first = node.input[0] == self.head
            if (measured and op != "Reshape") or not (first or op in _ARITHMETIC):
                raise ValueError("it must take the images first, and then only constants")
            self._apply(op, operands, options | {"images_first": first})
            self.head, self.shapes[result] = result, (self.batch, *self.chain.dims)

    def _apply(self, op: str, operands: list[Any], options: Options) -> None:
        chain = self.chain
        if op in RESHAPES:
            shape = reshaped(op, self.shapes[self.head], operands, options)
            if len(shape) < 2 or shape[0] != self.batch:
                raise ValueError(f"its output, of shape {shape}, does not keep the images apart")
            chain.reshape(shape[1:])
        elif op == "Identity" or (op == "Cast" and options["to"] == TensorProto.FLOAT):
            pass
        elif op == "Log" and chain.output == "softmax":
            chain.output = "log_softmax"
        elif chain.output != "logits":
            raise ValueError("a softmax is supported only at the end, and this follows one")
        elif op in ("Softmax", "LogSoftmax"):
            axis = options.get("axis", 1 if self.opset < 13 else -1)
            axis += (len(chain.dims) + 1) * (axis < 0)
            if axis < 1 or chain.dims[axis - 1] != math.prod(chain.dims):
                raise ValueError("it must be taken over the classes")
            chain.output = "softmax" if op == "Softmax" else "log_softmax"
        elif op in _ACTIVATIONS:
            chain.add(_ACTIVATIONS[op])
        elif op in _HANDLERS:
            _HANDLERS[op](chain, op, [*operands, None, None, None], options)
        else:
            raise ValueError("it is not supported in this place")


def _floats(array: Array) -> Array:
    if array.dtype.kind != "f" or not array.size:
        raise ValueError(f"it needs floats, not {array.dtype} of shape {array.shape}")
    return array.astype(np.float64)


def _by_map(chain: Chain, array: Array) -> Array:
    """A vector with a value for each map, shaped to broadcast along the first axis."""
    return _floats(array).reshape(chain.dims[0], *[1] * (len(chain.dims) - 1))


def _require(options: Options, **supported: Any) -> None:
    for name, value in supported.items():
        if options.get(name, value) != value:
            raise ValueError(f"{name}={options[name]} is not supported")


def _window(chain: Chain, kernel: Shape, options: Options) -> tuple[Pair, Array]:
    """The stride, and the padding as (before, after) x (rows, columns)."""
    _require(options, dilations=[1, 1], group=1, kernel_shape=list(kernel))
    size, stride = np.array(chain.maps()[1:]), pair("strides", options.get("strides", 1), 1)
    mode = options.get("auto_pad") or b"NOTSET"
    if mode in (b"SAME_UPPER", b"SAME_LOWER"):
        total = np.maximum((-(-size // stride) - 1) * stride + kernel - size, 0)
        halves = np.array([total // 2, total - total // 2])
        return stride, halves if mode == b"SAME_UPPER" else halves[::-1]
    if mode not in (b"NOTSET", b"VALID"):
        raise ValueError(f"auto_pad={mode!r} is not supported")
    pads = options.get("pads", [0] * 4) if mode == b"NOTSET" else [0] * 4
    return stride, np.reshape([whole("pads", n, 0, 2**16) for n in pads], (2, 2))


def _conv(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    weight, bias = _floats(operands[0]), operands[1]
    if weight.ndim != 4:
        raise ValueError("only two-dimensional convolution is supported")
    chain.conv(weight, *_window(chain, weight.shape[2:], options))
    if bias is not None:
        chain.affine(np.ones(()), _by_map(chain, bias))


def _pool(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    size = chain.maps()[1:]
    kernel = pair("kernel_shape", options.get("kernel_shape", size), 1)
    stride, pads = _window(chain, kernel, options)
    if kernel[0] != kernel[1] or kernel not in (stride, size) or pads.any():
        raise ValueError("pooling needs a square window, a stride of its size and no padding")
    if np.remainder(size, kernel).any():
        _require(options, ceil_mode=0)
    chain.add((nn.MaxPool2d if "Max" in op else nn.AvgPool2d)(kernel[0]))


def _dense(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    _require(options, transA=0)
    weight, bias = _floats(operands[0]) * options.get("alpha", 1), operands[1]
    chain.dense(weight if options.get("transB") else weight.T)
    if bias is not None:
        chain.affine(np.ones(()), _floats(bias) * options.get("beta", 1))


def _arithmetic(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    value, one, first = _floats(operands[0]), np.ones(()), options["images_first"]
    if op == "Div" and not first:
        raise ValueError("dividing by the images is not supported")
    if op in ("Mul", "Div"):
        chain.affine(value if op == "Mul" else np.asarray(1 / value), np.zeros(()))
    elif op == "Sub" and first:
        chain.affine(one, np.asarray(-value))
    else:
        chain.affine(one if op == "Add" else np.asarray(-one), value)


def _batch_norm(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    _require(options, training_mode=0, spatial=1)
    gain, bias, mean, variance = (_by_map(chain, array) for array in operands[:4])
    scale = gain / np.sqrt(variance + options.get("epsilon", 1e-5))
    chain.affine(scale, bias - mean * scale)


def _pad(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    given, fill, axes = operands[:3]
    pads = np.zeros((2, len(chain.dims) + 1), np.int64)
    amounts = np.reshape(options.get("pads", given), (2, -1))
    pads[:, np.arange(pads.shape[1]) if axes is None else axes] = amounts
    if pads[:, 0].any():
        raise ValueError("padding the batch is not supported")
    if pads.any():
        _require(options, mode=b"constant")
        chain.pad(pads[:, 1:], options.get("value", 0.0) if fill is None else fill.item())


def _transpose(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    axes = options.get("perm", [])
    if sorted(axes) != list(range(len(chain.dims) + 1)) or axes[0]:
        raise ValueError("it must leave the batch as the first axis")
    chain.transpose([axis - 1 for axis in axes[1:]])


def _dropout(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    ratio, training = operands[:2]
    if training:
        raise ValueError("it drops values even in prediction; export the model in evaluation mode")
    chain.add(nn.Dropout(options.get("ratio", 0.5) if ratio is None else ratio.item()))


def _leaky_relu(chain: Chain, op: str, operands: list[Any], options: Options) -> None:
    chain.add(nn.LeakyReLU(options.get("alpha", 0.01)))


_HANDLERS = {
    "Conv": _conv,
    "BatchNormalization": _batch_norm,
    "Pad": _pad,
    "Transpose": _transpose,
    "Dropout": _dropout,
    "LeakyRelu": _leaky_relu,
    **dict.fromkeys(["Gemm", "MatMul"], _dense),
    **dict.fromkeys(["MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"], _pool),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
}
_SUPPORTED = {*_HANDLERS, *_ACTIVATIONS, "Softmax", "LogSoftmax", "Log"}
