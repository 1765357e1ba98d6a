"""A model as ONNX with a fixed batch size, and the sub-batches that the runtimes try."""

import numpy as np

from pylenet import Sequential, exchange


def splits(x: np.ndarray) -> list[np.ndarray]:
    """`x` as (parts, sub-batch, ...): whole, and in equal parts that may stay in the cache."""
    sizes = [len(x)] + [size for size in (100, 20, 4) if size < len(x) and len(x) % size == 0]
    return [x.reshape(-1, size, *x.shape[1:]) for size in sizes]


def serialise(model: Sequential, batch_size: int) -> bytes:
    """A graph from "input" to its one output."""
    proto = exchange.onnx_graph(model)
    graph = proto.graph
    for value in *graph.input, *graph.output:
        value.type.tensor_type.shape.dim[0].dim_value = batch_size
    return proto.SerializeToString()
