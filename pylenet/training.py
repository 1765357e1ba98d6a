"""The loop behind `fit`: epochs, schedules, progress, interruption and divergence."""

import contextlib
import dataclasses
import math
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ._backend import Epoch, Images, to_host
from ._curvature import curvature
from ._native import core
from ._settings import Setting, choice, instance, whole
from ._types import Array
from .distortions import Distortion
from .losses import CrossEntropy, Loss
from .optim import Adam, Constant, LevenbergMarquardt, Optimizer, Schedule

if TYPE_CHECKING:
    from .model import Sequential

History = dict[str, list[float]]
Examples = tuple[Images, Array]  # with their labels
Callback = Callable[[int, dict[str, float]], object]

_SLICE_SECONDS = 0.05  # between returns to Python, which is where Ctrl-C is noticed
_BLOWN_UP = 1000  # times the loss at the start


class DivergenceError(FloatingPointError, ValueError):
    """Training blew up. The model is back as it was before that epoch."""


@dataclass(frozen=True)
class Recipe(Setting):
    """How a model trains when `fit` is not told otherwise."""

    epochs: int = 1
    batch_size: int = 64
    optimizer: Optimizer = dataclasses.field(default_factory=Adam)
    schedule: Schedule = dataclasses.field(default_factory=Constant)
    loss: Loss = dataclasses.field(default_factory=CrossEntropy)
    shuffle: bool | str = True  # "once" keeps one random order for every epoch
    distortion: Distortion = dataclasses.field(default_factory=Distortion)

    def __post_init__(self) -> None:
        self._set(
            epochs=whole("epochs", self.epochs, 1),
            batch_size=whole("batch_size", self.batch_size, 1),
            shuffle=choice("shuffle, if not a bool,", self.shuffle, ["once"])
            if isinstance(self.shuffle, str)
            else bool(self.shuffle),
        )
        instance("optimizer", self.optimizer, Optimizer, "optim.Adam()")
        instance("schedule", self.schedule, Schedule, "optim.Cosine()")
        instance("loss", self.loss, Loss, "losses.CrossEntropy()")
        instance("distortion", self.distortion, Distortion, "pylenet.Distortion(shift=2)")


@dataclass(frozen=True)
class Position(Setting):
    """How far a model's training has come. With the weights and the optimiser's state, this is all
    that it takes to carry on exactly."""

    steps: int = 0  # ever; with the seed, it names each shuffle and dropout mask
    optimizer_steps: int = 0  # since the optimiser's state was new
    run_steps: int = 0  # in the latest run, which is what a schedule spans
    run_epochs: int = 0  # that the latest run was meant to last
    run_data: int = 0  # a checksum of that run's labels and a few of its images

    def __post_init__(self) -> None:
        self._set(**{name: whole(name, value, 0, 2**62) for name, value in vars(self).items()})

    def after(self, steps: int) -> "Position":
        return dataclasses.replace(
            self,
            steps=self.steps + steps,
            optimizer_steps=self.optimizer_steps + steps,
            run_steps=self.run_steps + steps,
        )


class EarlyStopping:
    """Remembers the model at its lowest validation loss."""

    def __init__(self, model: "Sequential", patience: int) -> None:
        self.model, self.patience, self.loss, self.waited = model, patience, math.inf, 0
        self.best = model._weights, model._position

    def should_stop(self, loss: float) -> bool:
        model, self.waited = self.model, self.waited + 1
        if loss < self.loss:
            self.loss, self.waited = loss, 0
            self.best = model._weights.moved(model._backend), model._position
        return self.waited >= max(self.patience, 1)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Restores the best and ends the run, unless it was interrupted and may be resumed."""
        if self.loss == math.inf or (error and not isinstance(error, DivergenceError)):
            return
        self.model._weights, position = self.best
        self.model._position = dataclasses.replace(position, run_epochs=0)
        if error:
            raise DivergenceError(str(error).replace("before that", "after its best")) from None


class Run:
    """One call of `fit`: a new run, or the rest of one that was cut short."""

    def __init__(self, model: "Sequential", images: Images, labels: Array, recipe: Recipe) -> None:
        self.model, self.images, self.labels, self.recipe = model, images, labels, recipe
        self.batch = min(recipe.batch_size, len(labels))
        self.steps_per_epoch = -(-len(labels) // self.batch)
        self.rule = recipe.optimizer._rule()
        self.warp = model.input._warp(model.input_shape, recipe.distortion)
        self.gradient = model._backend.zeros(model._plan.size)
        self.spare = self.gradient[:0]  # the weights and state from before this epoch
        few = slice(None, None, -(-len(labels) // min(self.batch, 16)))
        self.probe = images._replace(pixels=images.pixels[few].copy()), labels[few].copy()
        self.data = zlib.crc32(to_host(labels).data, zlib.crc32(to_host(self.probe[0].pixels).data))
        self.worst_loss = _BLOWN_UP * max(1.0, self._probe_loss())

    def _probe_loss(self) -> float:
        """The loss on a few images. Nothing else sees what an epoch's last update did."""
        return self.model._evaluate(*self.probe, self.recipe.loss).loss

    def train(
        self,
        epochs: int | None,
        held_out: Examples | None,
        stopping: EarlyStopping | None,
        callback: Callback | None,
        verbose: bool,
    ) -> History:
        model, position = self.model, self.model._position
        first = position.run_steps // self.steps_per_epoch
        left = position.run_epochs - first
        same_work = self.recipe == model.recipe and self.data == position.run_data
        total = position.run_epochs
        if not (same_work and left > 0 and epochs in (None, left)):
            first, total = 0, epochs or self.recipe.epochs
            position = dataclasses.replace(position, run_steps=0)
        self.start = dataclasses.replace(position, run_epochs=total, run_data=self.data)

        history: History = {}
        for epoch in range(first, total):
            title = f"epoch {epoch + 1}/{total}"
            began = time.perf_counter()
            with (
                progress_bar(title, len(self.labels), verbose) as show,
                self._undone_if_diverged(),
            ):
                metrics = self._epoch(title, show)
            seconds = time.perf_counter() - began
            scores = model._evaluate(*held_out)._asdict() if held_out else {}
            metrics |= {f"val_{name}": value for name, value in scores.items()} | {
                "seconds": seconds
            }
            for name, value in metrics.items():
                history.setdefault(name, []).append(value)
            if verbose:
                figures = (f"{name} {value:.4f}" for name, value in metrics.items())
                print(title, *figures, sep="  ", file=sys.stderr)
            answer = callback(epoch + 1, metrics) if callback else None
            tired = stopping and stopping.should_stop(metrics["val_loss"])
            if tired or answer is True or answer is np.True_:
                break
            # The callback may have loaded other weights, which does not restart the schedule.
            self.start = dataclasses.replace(
                model._position,
                run_steps=(epoch + 1) * self.steps_per_epoch,
                run_epochs=total,
                run_data=self.data,
            )
        return history

    @contextlib.contextmanager
    def _undone_if_diverged(self) -> Iterator[None]:
        model, weights = self.model, self.model._weights
        size, names = weights.params.size, weights.state_names
        if len(self.spare) != size + weights.state.size:
            self.spare = model._backend.zeros(size + weights.state.size)
        self.spare[:size], self.spare[size:] = weights.params, weights.state
        before = model.recipe, model.input, model._position
        try:
            yield
        except DivergenceError:
            model.recipe, model.input, model._position = before
            weights.new_state(names)
            weights.params[...], weights.state[...] = self.spare[:size], self.spare[size:]
            raise

    def _epoch(self, title: str, show: Callable[[int], object]) -> dict[str, float]:
        model, backend, count = self.model, self.model._backend, len(self.labels)
        start, weights = self.start, model._weights
        if weights.state_names != self.rule.state or not start.optimizer_steps:
            weights.new_state(self.rule.state)
            start = dataclasses.replace(start, optimizer_steps=0)
        model.input = model.input._fitted(self.images, backend)
        model.recipe = self.recipe

        skipped = start.run_steps % self.steps_per_epoch  # done before an interruption
        epoch = self._describe(start, skipped)
        progress = np.array([skipped * self.batch, 0.0, 0.0])
        try:
            while progress[0] < count and math.isfinite(progress[1]):
                backend.train(model._plan, epoch, _SLICE_SECONDS, progress)
                show(int(progress[0]))
        finally:
            done = self.steps_per_epoch if progress[0] == count else int(progress[0]) // self.batch
            model._position = start.after(done - skipped)
            ends = [backend.extent(a)[0] for a in (weights.params, weights.state) if a.size]
            loss = float(progress[1] / max(progress[0] - skipped * self.batch, 1))
            if math.isnan(sum(ends)) or not loss + self._probe_loss() < self.worst_loss:
                raise DivergenceError(
                    f"training diverged in {title}: the loss or the weights blew up. The model is "
                    "back as it was before that epoch; try a lower learning rate than "
                    f"{self.recipe.optimizer.lr:g}"
                )
        return {"loss": loss, "accuracy": float(progress[2] / (count - skipped * self.batch))}

    def _describe(self, start: Position, skipped: int) -> Epoch:
        model, weights, recipe = self.model, self.model._weights, self.recipe
        first_step = max(start.steps - skipped, 0)
        order = np.arange(len(self.labels), dtype=np.int32)
        if recipe.shuffle:
            core.shuffle(order, model.seed, 0 if recipe.shuffle == "once" else first_step)
        if isinstance(optimizer := recipe.optimizer, LevenbergMarquardt) and not skipped:
            first = self.images.pixels[model._backend.to_device(order[: optimizer.samples])]
            h = curvature(weights, self.images._replace(pixels=first), recipe.loss, model.seed)
            weights.state[...] = model._backend.to_device(1 / (np.float32(optimizer.mu) + h))
        steps = np.arange(self.steps_per_epoch) + (start.run_steps - skipped)
        factors = recipe.schedule.factors(steps, self.steps_per_epoch, start.run_epochs)
        rates = np.zeros((self.steps_per_epoch, 3), np.float32)
        rate = recipe.optimizer.lr * factors[skipped:]
        rates[skipped:] = self.rule.rates(rate, start.optimizer_steps)
        return Epoch(
            images=self.images._replace(warp=self.warp),
            labels=self.labels,
            order=model._backend.to_device(order),
            batch=self.batch,
            loss=model._scoring(recipe.loss),
            rule=self.rule,
            rates=model._backend.to_device(rates),
            seed=model.seed,
            first_step=first_step,
            params=weights.params,
            state=weights.state,
            gradient=self.gradient,
            mask=weights.mask,
            masked=weights.masked,
        )


@contextlib.contextmanager
def progress_bar(title: str, total: int, verbose: bool) -> Iterator[Callable[[int], object]]:
    """Yields a function that takes the images done so far. Only a terminal gets a bar."""
    if not (verbose and sys.stderr.isatty()):
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=" images", unit_scale=True, leave=False) as bar:
        yield lambda done: bar.update(done - bar.n)
