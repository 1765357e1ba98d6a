"""Losses. Each is averaged over the batch."""

from dataclasses import dataclass

from ._settings import Setting, real

__all__ = ["CrossEntropy", "Loss"]


class Loss(Setting):
    """Base of all losses."""

    def for_evaluation(self) -> "Loss":
        """This loss without what serves only to regularise training."""
        return self


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Softmax cross-entropy. Smoothing spreads that share of each label over all the classes."""

    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        self._set(label_smoothing=real("label_smoothing", self.label_smoothing, 0, 1))

    def for_evaluation(self) -> Loss:
        return CrossEntropy()
