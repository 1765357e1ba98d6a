"""`Sequential.profile`: the time that the CPU engine spends on each layer."""

import copy
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._backend import CPU, Backend, Epoch
from ._native import core
from ._plan import Plan
from ._summary import aligned
from ._types import Array
from .layers import Flatten

if TYPE_CHECKING:
    from .model import Sequential

_SECONDS = 0.2  # of measuring, after one pass to warm up


class Row(NamedTuple):
    """Layers that run as one kernel. Times are seconds a batch, summed over the threads."""

    name: str
    layers: tuple[int, ...]  # their positions
    flops: int  # a batch, as a direct convolution would need
    forward: float
    backward: float
    update: float  # with a dense layer's weight gradient, which is formed there

    @property
    def seconds(self) -> float:
        return self.forward + self.backward + self.update


@dataclass(frozen=True)
class Profile:
    """Prints as a table. `seconds` is the time that passes for one batch."""

    rows: tuple[Row, ...]
    batch_size: int
    seconds: float

    def __repr__(self) -> str:
        sums = (sum(column) for column in [*zip(*self.rows, strict=True)][2:])
        total = Row("Total", (), *sums)
        table = [["", "Layers", "Forward", "Backward", "Update", "Share", "GFLOP/s"]]
        for row in *self.rows, total:
            times = (f"{t * 1e6:,.1f}" if t else "" for t in row[3:])
            rate = f"{row.flops / row.seconds / 1e9:,.0f}" if row.flops and row.seconds else ""
            first = str(row.layers[0]) if row.layers else ""
            table.append([first, row.name, *times, f"{row.seconds / total.seconds:.0%}", rate])
        return (
            f"{aligned(table, '><>>>>>')}\nMicroseconds of a core. "
            f"A batch of {self.batch_size:,} takes {self.seconds * 1e6:,.1f} microseconds."
        )


class _Recording(Backend):
    """The CPU back end, adding up `Profile` in csrc/cpu/profile.h."""

    def __init__(self, plan: Plan) -> None:
        self.sums = np.zeros((core.max_threads, len(plan.stages) + 2, 3))
        self.seconds, self.images = 0.0, 0

    def train(self, plan: Plan, epoch: Epoch, seconds: float, progress: Array) -> None:
        start, done = time.perf_counter(), progress[0]
        core.train(plan.native, epoch, seconds, progress, self.sums)
        self.seconds += time.perf_counter() - start
        self.images += int(progress[0] - done)

    def repeat(self, job: Callable[[], object]) -> None:
        job()
        self.sums[...], self.seconds, self.images = 0, 0.0, 0
        end = time.perf_counter() + _SECONDS
        while not self.images or time.perf_counter() < end:
            job()


def profile(model: "Sequential", x: Any, y: Any, batch_size: int | None) -> Profile:
    if model._backend is not CPU:
        raise ValueError('the GPU runs all the layers as one kernel; profile model.to("cpu")')
    plan, images = model._plan, model._images(x)
    recording, count = _Recording(plan), len(images.pixels)
    batch = min(batch_size or (count if y is None else model.recipe.batch_size), count)

    def predict() -> None:
        out = recording.empty((batch, plan.outputs))
        for first in range(0, count - batch + 1, batch):
            part = images._replace(pixels=images.pixels[first : first + batch])
            start = time.perf_counter()
            core.forward(plan.native, model._weights.params, part, None, out, recording.sums)
            recording.seconds += time.perf_counter() - start
            recording.images += batch

    def train() -> None:
        spare = copy.deepcopy(model)
        spare._weights.backend = recording
        spare.fit(x, y, 1, batch, verbose=False)

    recording.repeat(predict if y is None else train)
    batches = recording.images / batch
    *stages, input, loss = (recording.sums.sum(0) / batches).tolist()
    rows = [Row("Input", (), 0, *input)]
    starts = [stage.layer for stage in plan.stages] + [len(plan.layers)]
    learning = False  # whether an earlier layer wants this one's input gradient
    for stage, times, span in zip(plan.stages, stages, itertools.pairwise(starts), strict=True):
        layers = [i for i in range(*span) if not isinstance(plan.layers[i], Flatten)]
        name = " + ".join(type(plan.layers[i]).__name__ for i in layers) or "Flatten"
        passes = 1 if y is None else 1 + stage.learns + learning
        rows.append(Row(name, (*layers,), 2 * passes * batch * stage.products, *times))
        learning |= stage.learns
    if y is not None:
        rows.append(Row("Loss", (), 0, *loss))
    return Profile((*rows,), batch, recording.seconds / batches)
