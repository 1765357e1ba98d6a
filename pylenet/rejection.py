"""Rejection: leaving the least certain images unread, so that the rest have fewer errors."""

from dataclasses import dataclass

import numpy as np

from ._settings import real
from ._types import Array


@dataclass(frozen=True)
class RejectionCurve:
    """What happens when answers whose confidence is below a threshold are rejected.

    There is an entry for each threshold that makes a difference, from rejecting none to all.
    `error` is the share wrong among those accepted.
    """

    thresholds: Array
    rejected: Array
    error: Array

    @classmethod
    def of(cls, confidence: Array, right: Array) -> "RejectionCurve":
        order = np.argsort(confidence)
        ranked, count = confidence[order].astype(np.float64), len(order)
        starts = np.flatnonzero(np.diff(ranked, prepend=-np.inf))
        wrong = np.cumsum(~right[order][::-1])[::-1][starts]
        # Halfway between neighbours, so that rounding cannot move an image across.
        between = (ranked[starts[1:]] + ranked[starts[1:] - 1]) / 2
        return cls(
            np.concatenate([[-np.inf], between, [np.inf]]),
            np.append(starts / count, 1.0),
            np.append(wrong / (count - starts), 0.0),
        )

    def threshold(self, error: float) -> float:
        """The lowest threshold that brings the error down to this fraction."""
        return float(self.thresholds[self._first_within(error)])

    def rejected_for(self, error: float) -> float:
        """The share of the images which that threshold rejects."""
        return float(self.rejected[self._first_within(error)])

    def _first_within(self, error: float) -> int:
        return int((self.error <= real("error", error, 0, 1)).argmax())


def margins(logits: Array) -> Array:
    """The gap between each image's two best classes, which is the papers' measure of confidence."""
    if logits.shape[1] < 2:
        raise ValueError("rejection needs at least two classes")
    best = np.partition(logits, -2, axis=1)
    return np.asarray(best[:, -1] - best[:, -2])
