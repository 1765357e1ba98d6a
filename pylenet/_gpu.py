"""The CUDA back end's Python side. CuPy owns the memory and the stream; this file is imported only
when a GPU is asked for."""

import contextlib
import functools
import importlib
import math
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ._backend import Backend, DeviceError, DeviceMemoryError, Epoch, Images
from ._native import core
from ._plan import Plan
from ._types import Array, Shape
from .losses import Scoring
from .optim import Rule


class _Call(NamedTuple):
    """`Call` in csrc/cuda/engine.h."""

    queue: tuple[int, int]
    program: Any
    stages: Array
    workspace: Array


class _Borrowed(threading.local):
    """Other libraries' arrays. Their owners know nothing of CuPy's stream, and would reuse the
    memory while a kernel still reads it. So a call that was given one waits for its kernels."""

    def __init__(self) -> None:
        self.fresh = False  # since the last wait; a queued copy may be reading one
        self.in_use: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add(self, array: Any) -> None:
        self.fresh = True
        self.in_use[id(array)] = array

    def give_back(self, stream: Any) -> None:
        if self.fresh or self.in_use:
            stream.synchronize()
        self.fresh = False


class CudaBackend(Backend):
    """One GPU. Work is queued on CuPy's current stream."""

    name = "cuda"

    def __init__(self, cupy: Any, native: Any, device: int) -> None:
        self.cupy, self.native, self.device = cupy, native, device
        self.programs: weakref.WeakKeyDictionary[Plan, tuple[Any, Array]]
        self.programs = weakref.WeakKeyDictionary()
        self.borrowed = _Borrowed()

    def empty(self, shape: Shape, dtype: Any = np.float32) -> Any:
        with self._allocating():
            return self.cupy.empty(shape, dtype)

    def zeros(self, size: int) -> Any:
        with self._allocating():
            return self.cupy.zeros(size, np.float32)

    def to_device(self, array: Array) -> Any:
        with self._allocating():
            return self.cupy.asarray(array, blocking=True)

    def converted(self, array: Array, dtype: Any) -> Array:
        with self._allocating():
            return super().converted(array, dtype)

    def adopt(self, value: Any) -> Any:
        """A device array as a CuPy array, without a copy and in stream order."""
        if not isinstance(value, self.cupy.ndarray):
            value = self.cupy.from_dlpack(value)
            self.borrowed.add(value)
        if value.device.id != self.device:
            raise ValueError(f"an array is on GPU {value.device.id}, not on GPU {self.device}")
        return value

    def extent(self, array: Array) -> tuple[float, float]:
        ends = self.empty((2,))
        ends[0], ends[1] = array.min(), array.max()
        low, high = map(float, ends.get())
        return (low, high) if math.isfinite(high - low) else (math.nan, math.nan)

    def forward(
        self, plan: Plan, params: Array, images: Images, seed: int | None, out: Array
    ) -> None:
        with self._call(plan, len(images.pixels), learning=False) as call:
            self.native.forward(call, params, images, seed, out)

    def backward(
        self,
        plan: Plan,
        params: Array,
        images: Images,
        seed: int,
        dout: Array,
        din: Array | None,
        squares: Array | None = None,
    ) -> Any:
        gradient = self.empty((plan.size,))
        with self._call(plan, len(images.pixels), learning=True) as call:
            self.native.backward(call, params, images, seed, dout, gradient, din, squares)
        return gradient

    def score(self, loss: Scoring, logits: Array, labels: Array) -> tuple[float, float, Array]:
        dlogits, scores = self.empty(logits.shape), self.empty((len(logits), 2))
        with self._queue() as queue:
            self.native.score(queue, loss, logits, labels, 1 / len(logits), dlogits, scores)
        total, correct = scores.get().sum(0, np.float64)
        return float(total), float(correct), dlogits

    def train(self, plan: Plan, epoch: Epoch, seconds: float, progress: Array) -> None:
        with self._call(plan, epoch.batch, learning=True) as call:
            self.native.train(call, epoch, seconds, progress)

    def update(
        self, rule: Rule, rates: Array, gradient: Array, params: Array, state: Array
    ) -> None:
        with self._queue() as queue:
            self.native.update(queue, rule, rates, gradient, params, state)

    @contextlib.contextmanager
    def _allocating(self) -> Iterator[None]:
        if (current := self.cupy.cuda.runtime.getDevice()) != self.device:
            raise DeviceError(
                f"the model is on GPU {self.device}, but CuPy's current device is {current}; "
                f"work inside `with cupy.cuda.Device({self.device}):`"
            )
        try:
            yield
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceMemoryError(f"the GPU is out of memory: {error}") from None

    @contextlib.contextmanager
    def _queue(self) -> Iterator[tuple[int, int]]:
        stream = self.cupy.cuda.get_current_stream()
        try:
            yield self.device, stream.ptr
        finally:
            self.borrowed.give_back(stream)

    @contextlib.contextmanager
    def _call(self, plan: Plan, images: int, learning: bool) -> Iterator[_Call]:
        if plan not in self.programs:
            program = self.native.Program(plan.stages)
            self.programs[plan] = program, self.to_device(np.frombuffer(program.stages(), np.uint8))
        program, stages = self.programs[plan]
        floats = self.native.workspace_floats(self.device, program, images, learning)
        with self._queue() as queue:
            yield _Call(queue, program, stages, self.empty((floats,)))


@functools.cache
def _libraries() -> tuple[Any, Any]:
    try:
        native = importlib.import_module("pylenet._cuda")
    except ModuleNotFoundError:
        native = None
    if not native or native.source_hash != core.source_hash:
        raise DeviceError(
            "this pylenet was built without CUDA; put nvcc 12 or 13 on the path and run "
            "`pip install . -Ccmake.define.PYLENET_CUDA=ON`"
        )
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f'the GPU needs CuPy ({error}); run `pip install ".[cuda12]"` or ".[cuda13]"'
        ) from None
    native.require_device()
    return cupy, native


@functools.cache
def _backend(device: int) -> CudaBackend:
    return CudaBackend(*_libraries(), device)


def current_backend() -> CudaBackend:
    """The back end of CuPy's current device."""
    return _backend(_libraries()[0].cuda.runtime.getDevice())
