"""A model as ONNX with a fixed batch size, and the sub-batches that the runtimes try."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pylenet import Sequential, layers


def splits(x: np.ndarray) -> list[np.ndarray]:
    """`x` as (parts, sub-batch, ...): whole, and in equal parts that may stay in the cache."""
    sizes = [len(x)] + [size for size in (100, 20, 4) if size < len(x) and len(x) % size == 0]
    return [x.reshape(-1, size, *x.shape[1:]) for size in sizes]


def serialise(model: Sequential, batch_size: int) -> bytes:
    """A graph from input "0" to its one output; value "i" is what layer i reads."""
    weights = model.state_dict()
    nodes = []
    for index, layer in enumerate(model.layers):
        parameters = [key for key in (f"{index}.weight", f"{index}.bias") if key in weights]
        name, attributes = _operator(layer)
        nodes.append(
            helper.make_node(name, [str(index), *parameters], [str(index + 1)], **attributes)
        )
    first, last = (
        helper.make_tensor_value_info(str(i), TensorProto.FLOAT, (batch_size, *model.shapes[i]))
        for i in (0, len(nodes))
    )
    constants = [numpy_helper.from_array(w, key) for key, w in weights.items()]
    graph = helper.make_graph(nodes, "network", [first], [last], constants)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _operator(layer: Any) -> tuple[str, dict[str, Any]]:
    match layer:
        case layers.Conv2d():
            return "Conv", {"strides": layer.stride, "pads": layer.padding * 2}
        case layers.Dense():
            return "Gemm", {"transB": 1}
        case layers.AvgPool2d() | layers.MaxPool2d():
            name = "MaxPool" if isinstance(layer, layers.MaxPool2d) else "AveragePool"
            return name, {"kernel_shape": [layer.size] * 2, "strides": [layer.size] * 2}
        case layers.LeakyReLU():
            return "LeakyRelu", {"alpha": layer.slope}
        case layers.Tanh() | layers.Sigmoid() | layers.ReLU() | layers.Flatten():
            return type(layer).__name__.capitalize(), {}
    raise NotImplementedError(f"no ONNX form of {layer}")
