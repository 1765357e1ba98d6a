"""Losses. Each is averaged over the batch."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from ._settings import Setting, real, two

__all__ = ["MAP", "MSE", "CrossEntropy", "Loss"]

Criterion = enum.IntEnum("Criterion", ["CROSS_ENTROPY", "SQUARED_ERROR", "PENALTY"], start=0)


class Scoring(NamedTuple):
    """A loss as the kernels see it: `Loss` in csrc/common/plan.h."""

    criterion: Criterion
    smoothing: float = 0.0
    rubbish: float = -math.inf
    off: float = 0.0
    on: float = 0.0


class Loss(Setting):
    """Base of all losses."""

    def _scoring(self, rbf: bool) -> Scoring:
        """`rbf` says whether the network ends in an RBF layer."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Softmax cross-entropy. Smoothing spreads that share of each label over all the classes."""

    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        self._set(label_smoothing=real("label_smoothing", self.label_smoothing, 0, 1))

    def _scoring(self, rbf: bool) -> Scoring:
        return Scoring(Criterion.CROSS_ENTROPY, self.label_smoothing)


@dataclass(frozen=True)
class MSE(Loss):
    """Squared error, summed over the outputs, with no factor of a half.

    `targets` is (other classes, the right class), and (-1, 1) unless given. After an RBF layer the
    target is the right class's centre, so the loss is that class's penalty.
    """

    targets: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.targets is not None:
            off, on = (real("targets", target) for target in two("targets", self.targets))
            if off >= on:
                raise ValueError(f"targets must be (low, high), not {self.targets}")
            self._set(targets=(off, on))

    def _scoring(self, rbf: bool) -> Scoring:
        if rbf and self.targets:
            raise ValueError("an RBF layer's centres are the targets, so use MSE() without any")
        off, on = self.targets or (-1.0, 1.0)
        return Scoring(Criterion.PENALTY if rbf else Criterion.SQUARED_ERROR, off=off, on=on)


@dataclass(frozen=True)
class MAP(Loss):
    """The 1998 paper's maximum a posteriori loss: cross-entropy with one more class, for rubbish,
    whose penalty is always `j`."""

    j: float = 1.0

    def __post_init__(self) -> None:
        self._set(j=real("j", self.j, 0))

    def _scoring(self, rbf: bool) -> Scoring:
        return Scoring(Criterion.CROSS_ENTROPY, rubbish=-self.j)
