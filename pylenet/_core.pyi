"""The CPU back end (csrc/bindings/cpu.cpp). It trusts its callers to have checked every size."""

from collections.abc import Iterable
from typing import Any

from ._backend import Epoch, Images, Warp
from ._jobs import Job
from ._plan import Stage
from ._types import Array, Shape
from .losses import Scoring

source_hash: str
version: str
compiler: str
max_threads: int

class Stages:
    def __init__(self, stages: Iterable[Stage], /) -> None: ...

def forward(
    stages: Stages,
    params: Array,
    images: Images,
    seed: int | None,
    out: Array,
    profile: Array | None,
    /,
) -> None: ...
def predict_small(
    stages: Stages,
    params: Array,
    x: object,
    shape: Shape,
    scale: float,
    offset: float,
    warp: Warp | None,
    /,
) -> tuple[Array, float, float] | None: ...
def backward(
    stages: Stages,
    params: Array,
    images: Images,
    seed: int,
    dout: Array,
    gradient: Array,
    din: Array | None,
    squares: Array | None,
    /,
) -> None: ...
def score(
    loss: Scoring, logits: Array, labels: Array, weight: float, dlogits: Array, /
) -> tuple[float, float]: ...
def train(
    stages: Stages, epoch: Epoch, seconds: float, progress: Array, profile: Array | None, /
) -> None: ...
def run_known(operation: object, options: tuple[Any, ...], /, *arguments: Any) -> Any: ...
def run_new(job: Job, remember: bool, /, *call: Any) -> Any: ...
def extent(pixels: Array, /) -> tuple[float, float]: ...
def shuffle(order: Array, seed: int, step: int, /) -> None: ...
def compose(a: Array, a_ends: Array, b: Array, b_ends: Array, /) -> tuple[Array, Array, Array]: ...
def forward_penalty(arcs: Array, ends: Array, /) -> tuple[float, Array]: ...
def best_paths(
    arcs: Array, ends: Array, n: int, merge: bool, /
) -> list[tuple[float, tuple[int, ...], Array]]: ...
def thread_count() -> int: ...
def set_thread_count(count: int, /) -> None: ...
def work_alone(alone: bool, /) -> bool: ...
def fma_peak(seconds: float, /) -> float: ...
def isa() -> str: ...
def available_isas() -> list[str]: ...
def set_isa(name: str, /) -> None: ...
