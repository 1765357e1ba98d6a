"""Optimisers, with PyTorch's update rules, and schedules for their learning rate.

These are frozen settings. The state (momentum, Adam's averages) belongs to the model, so one
optimiser can serve many models. Weight decay applies to biases too.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ._settings import Setting, real, two, whole
from ._types import Array

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Constant",
    "Cosine",
    "LevenbergMarquardt",
    "Linear",
    "Optimizer",
    "PerEpoch",
    "Schedule",
    "StepDecay",
]


class Kind(enum.IntEnum):
    """`Rule` in csrc/common/plan.h."""

    SGD = 0
    MOMENTUM = 1
    NESTEROV = 2
    ADAM = 3
    ADAMW = 4
    LEVENBERG_MARQUARDT = 5


class Rule(NamedTuple):
    """An optimiser as the kernels see it."""

    kind: Kind
    state: tuple[str, ...]  # the arrays it keeps, each as large as the parameters
    weight_decay: float
    beta1: float
    beta2: float = 0.0
    epsilon: float = 0.0

    def rates(self, rate: Array, first_step: int) -> Array:
        """A row of `Rates` (csrc/common/plan.h) for each step, counted from zero."""
        table = np.empty((len(rate), 3), np.float32)
        table[:, 0] = rate
        with np.errstate(under="ignore"):
            table[:, 1], table[:, 2] = self.corrections(np.arange(len(rate)) + (first_step + 1.0))
        return table

    def corrections(self, t: Any) -> tuple[Any, Any]:
        """Adam's, for its averages' bias at step t, counted from one."""
        if self.kind not in (Kind.ADAM, Kind.ADAMW):
            return 1.0, 1.0
        return 1 / (1 - self.beta1**t), 1 / (1 - self.beta2**t) ** 0.5


class Optimizer(Setting):
    """Base of all optimisers."""

    lr: float
    weight_decay: float

    def __post_init__(self) -> None:
        self._set(
            lr=real("lr", self.lr, 0), weight_decay=real("weight_decay", self.weight_decay, 0)
        )

    def _rule(self) -> Rule:
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """v = momentum * v + g, then w -= lr * v."""

    lr: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(momentum=real("momentum", self.momentum, 0, 1), nesterov=bool(self.nesterov))

    def _rule(self) -> Rule:
        if not self.momentum:
            return Rule(Kind.SGD, (), self.weight_decay, 0.0)
        kind = Kind.NESTEROV if self.nesterov else Kind.MOMENTUM
        return Rule(kind, ("velocity",), self.weight_decay, self.momentum)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    lr: float = 0.001
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        betas = tuple(real("betas", beta, 0, 1) for beta in two("betas", self.betas))
        self._set(betas=betas, eps=real("eps", self.eps, 1e-30))

    def _rule(self) -> Rule:
        return Rule(Kind.ADAM, ("mean", "square"), self.weight_decay, *self.betas, self.eps)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam whose decay shrinks the weights directly, by lr * weight_decay a step."""

    weight_decay: float = 0.01

    def _rule(self) -> Rule:
        return Rule(Kind.ADAMW, *super()._rule()[1:])


@dataclass(frozen=True)
class LevenbergMarquardt(Optimizer):
    """The 1998 paper's stochastic diagonal method: w -= lr / (mu + h) * g.

    h is the weight's second derivative. It is estimated before each epoch, on that epoch's first
    `samples` images, and held during it.
    """

    lr: float = 5e-4
    mu: float = 1.0
    samples: int = 500
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(mu=real("mu", self.mu, 1e-30), samples=whole("samples", self.samples, 1))

    def _rule(self) -> Rule:
        return Rule(Kind.LEVENBERG_MARQUARDT, ("step_size",), self.weight_decay, 0.0)


class Schedule(Setting):
    """Base of all schedules. A schedule spans one run of `fit`."""

    def factors(self, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
        """What the optimiser's `lr` is multiplied by at each of `steps`, counted from zero."""
        raise NotImplementedError


@dataclass(frozen=True)
class Constant(Schedule):
    """The optimiser's rate throughout."""

    def factors(self, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
        return np.ones(len(steps))


@dataclass(frozen=True)
class Linear(Schedule):
    """Rises from zero over the share `warmup` of the run, then falls in a line to zero."""

    warmup: float = 0.0

    def __post_init__(self) -> None:
        self._set(warmup=real("warmup", self.warmup, 0, 1))

    def factors(self, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
        total = steps_per_epoch * epochs
        rising = int(self.warmup * total)
        falling = self._fall((steps - rising) / (total - rising))
        return np.where(steps < rising, (steps + 1) / (rising + 1), falling)

    def _fall(self, share: Array) -> Array:
        return 1 - share


@dataclass(frozen=True)
class Cosine(Linear):
    """Rises from zero over the share `warmup` of the run, then falls along half a cosine."""

    def _fall(self, share: Array) -> Array:
        return np.square(np.cos(np.pi / 2 * share))


@dataclass(frozen=True)
class StepDecay(Schedule):
    """Multiplies the rate by `factor` after every `every` epochs."""

    every: int = 1
    factor: float = 0.1

    def __post_init__(self) -> None:
        self._set(every=whole("every", self.every, 1), factor=real("factor", self.factor, 0))

    def factors(self, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
        return np.asarray(self.factor ** (steps // steps_per_epoch // self.every))


@dataclass(frozen=True)
class PerEpoch(Schedule):
    """A factor for each epoch in turn. The last one holds from then on."""

    each: Sequence[float]

    def __post_init__(self) -> None:
        if not isinstance(self.each, Sequence) or not self.each:
            raise ValueError(f"PerEpoch needs a list of factors, not {self.each!r}")
        self._set(each=tuple(real("a factor", factor, 0) for factor in self.each))

    def factors(self, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
        return np.take(self.each, steps // steps_per_epoch, mode="clip")
