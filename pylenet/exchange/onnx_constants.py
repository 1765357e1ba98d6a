"""An ONNX graph's constants: read from the file, or folded from others, within a budget."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .._plan import MAX_PARAMETERS
from .._types import Array, Shape

Options = dict[str, Any]  # a node's attributes

_TYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT32", "INT64", "UINT8", "BOOL")
}
_UNARY: dict[str, Any] = {"Sqrt": np.sqrt, "Neg": np.negative, "Reciprocal": np.reciprocal}
_BINARY: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
FOLDED = {
    *("Constant", "ConstantOfShape", "Identity", "Cast", "CastLike", "Shape", "Transpose"),
    *("Expand", "Concat", "Gather", "Slice", *RESHAPES, *_UNARY, *_BINARY),
}


class Constants:
    """Makes arrays in proportion to those that the file really holds, whatever sizes it claims."""

    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.realpath(folder))
        self._stored = self._made = 0

    def spend(self, values: int) -> None:
        """To be called before so many values are computed."""
        self._made += max(values, 0)
        if self._made > 2**22 + 16 * self._stored:
            raise ValueError(f"it needs {values:,} more values, far beyond what the file holds")

    def read(self, tensor: TensorProto) -> Array:
        dtype, count = _dtype(tensor.data_type), math.prod(tensor.dims[:32])
        self._stored += count
        if len(tensor.dims) > 32 or min(tensor.dims, default=0) < 0:
            raise ValueError(f"tensor {tensor.name!r} has an impossible shape")
        if self._stored > MAX_PARAMETERS:
            raise ValueError(
                f"tensor {tensor.name!r} passes the limit of {MAX_PARAMETERS:,} values"
            )
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, dtype, count).reshape(tensor.dims)
            return numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"tensor {tensor.name!r} cannot be read: {error}") from None

    def _external(self, tensor: TensorProto, dtype: np.dtype[Any], count: int) -> Array:
        """Read here, as onnx checks neither the folder nor the size in all its releases."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = str(entries.get("location", "")), int(entries.get("offset", 0))
        path = Path(os.path.realpath(self._folder / location))
        if not path.is_relative_to(self._folder):
            raise ValueError(f"its data, {location!r}, lies outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its data, {location!r}, must be a file beside the model")
        size = count * dtype.itemsize
        if (
            int(entries.get("length", size)) != size
            or not 0 <= offset <= path.stat().st_size - size
        ):
            raise ValueError(f"{location!r} does not hold its {size:,} bytes")
        return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset)

    def fold(self, op: str, inputs: list[Any], options: Options) -> Array:
        """The output of a node in FOLDED whose inputs are all constant."""
        if op == "Constant":
            ((kind, value),) = options.items()
            if kind not in {"value", "value_int", "value_ints", "value_float", "value_floats"}:
                raise ValueError(f"{kind} is not supported")
            return self.read(value) if kind == "value" else np.asarray(value)
        first, rest = inputs[0], inputs[1:]
        self.spend(sum(array.size for array in inputs if array is not None))
        if op in RESHAPES:
            return np.reshape(first, reshaped(op, first.shape, rest, options))
        if op in _UNARY:
            return np.asarray(_UNARY[op](first))
        if op in _BINARY:
            self.spend(np.broadcast(*inputs).size)
            return np.asarray(_BINARY[op](*inputs)).astype(first.dtype)
        match op:
            case "Cast" | "CastLike":
                return np.asarray(first, rest[0].dtype if rest else _dtype(options["to"]))
            case "Shape":
                return sizes(first.shape, options)
            case "Transpose":
                return np.transpose(first, options.get("perm"))
            case "Concat":
                return np.concatenate(inputs, options["axis"])
            case "Gather":
                axis = options.get("axis", 0)
                self.spend(first.size // first.shape[axis] * rest[0].size)
                return np.asarray(np.take(first, rest[0], axis))
            case "Slice":
                return _slice(first, rest or [options.get(n) for n in ("starts", "ends", "axes")])
            case "ConstantOfShape":
                value = self.read(options["value"]) if options else np.zeros((), np.float32)
                return self._expand(value.reshape(()), first)
            case "Expand":
                return self._expand(first, rest[0])
        return np.asarray(first)

    def _expand(self, value: Array, shape: Array) -> Array:
        full = np.broadcast_shapes(value.shape, tuple(shape.tolist()))
        self.spend(math.prod(full))
        return np.broadcast_to(value, full)


def _dtype(code: int) -> np.dtype[Any]:
    if code not in _TYPES:
        raise ValueError(f"numbers of type {TensorProto.DataType.Name(code)} are not supported")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def _slice(array: Array, bounds: list[Any]) -> Array:
    filled: list[Any] = [*bounds, None, None]
    starts, ends, axes, steps = filled[:4]
    index = [slice(None)] * array.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(starts[i], ends[i], None if steps is None else steps[i])
    return array[tuple(index)]


def sizes(shape: Shape, options: Options) -> Array:
    """What a Shape node gives."""
    return np.array(shape[options.get("start") : options.get("end")], np.int64)


def reshaped(op: str, shape: Shape, operands: list[Any], options: Options) -> Shape:
    """The shape after a node in RESHAPES."""
    given: Any = options.get("axes")
    if operands and operands[0] is not None:
        given = operands[0].tolist()
    stand_in = np.broadcast_to(np.False_, shape)  # takes no memory
    if op == "Flatten":
        axis = options.get("axis", 1)
        return math.prod(shape[:axis]), math.prod(shape[axis:])
    if op == "Squeeze":
        return stand_in.squeeze(None if given is None else tuple(given)).shape
    if op == "Unsqueeze":
        return np.expand_dims(stand_in, given).shape
    keep = not options.get("allowzero")
    wanted = tuple(shape[i] if n == 0 and keep else n for i, n in enumerate(given))
    return tuple(stand_in.reshape(wanted).shape)
