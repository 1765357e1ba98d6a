"""The losses and the optimisers."""

from typing import Any

import numpy as np

from .. import losses, optim
from .basics import f64
from .kernels import rbf

# The losses.


def _log_softmax(logits: Any) -> Any:
    shifted = f64(logits) - f64(logits).max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _targets(logits: Any, labels: Any, smoothing: float) -> Any:
    classes = np.arange(np.shape(logits)[1], like=f64(logits))
    return (classes == f64(labels).reshape(-1, 1)) * (1 - smoothing) + smoothing / len(classes)


def softmax_cross_entropy(logits: Any, labels: Any, label_smoothing: float = 0.0) -> float:
    return float(-(_targets(logits, labels, label_smoothing) * _log_softmax(logits)).sum(1).mean())


def softmax_cross_entropy_backward(logits: Any, labels: Any, label_smoothing: float = 0.0) -> Any:
    return (np.exp(_log_softmax(logits)) - _targets(logits, labels, label_smoothing)) / len(logits)


def _with_rubbish(logits: Any, j: float) -> Any:
    return np.pad(f64(logits), [(0, 0), (0, 1)], constant_values=-j)


def loss_and_gradient(
    loss: losses.Loss, out: Any, labels: Any, rbf: bool = False
) -> tuple[float, Any]:
    """`rbf` says that `out` comes from an RBF layer."""
    right = _targets(out, labels, 0)
    match loss:
        case losses.MSE() if rbf:
            return float(-(right * out).sum(1).mean()), -right / len(out)
        case losses.MSE(targets=targets):
            off, on = targets or (-1, 1)
            error = out - (off + right * (on - off))
            return float((error**2).sum(1).mean()), 2 * error / len(out)
        case losses.MAP(j=j):
            scored = _with_rubbish(out, j), labels, 0.0
        case losses.CrossEntropy(label_smoothing=smoothing):
            scored = out, labels, smoothing
    gradient = softmax_cross_entropy_backward(*scored)
    return softmax_cross_entropy(*scored), gradient[:, : right.shape[1]]


def loss_curvature(loss: losses.Loss, a: Any, centres: Any = None) -> Any:
    """Each image's loss's second derivative in each of `a`, whatever its label.

    `a` is the network's outputs or, given an RBF layer's centres, that layer's inputs.
    """
    a = f64(a)
    if isinstance(loss, losses.MSE):
        return np.full_like(a, 2)
    logits = a if centres is None else rbf(a, centres)
    j = loss.j if isinstance(loss, losses.MAP) else np.inf
    p = np.exp(_log_softmax(_with_rubbish(logits, j)))[:, :-1]
    if centres is None:
        return p * (1 - p)
    slopes = 2 * (a[:, None] - centres)  # of each penalty; the rubbish class's is zero
    mean, square = ((p[..., None] * slopes**power).sum(1) for power in (1, 2))
    return 2 * (1 - p.sum(1, keepdims=True)) + square - mean**2


# The optimisers.


def update(
    optimizer: optim.Optimizer, w: Any, dw: Any, state: dict[str, Any] | None = None, step: int = 0
) -> tuple[Any, dict[str, Any]]:
    """One step, counted from zero. Returns the new weights, and the state for the next step."""
    w, g, state, lr = f64(w), f64(dw), state or {}, optimizer.lr
    if isinstance(optimizer, optim.AdamW):
        w = w * (1 - lr * optimizer.weight_decay)
    else:
        g = g + optimizer.weight_decay * w
    if isinstance(optimizer, optim.LevenbergMarquardt):
        return w - lr * state["step_size"] * g, state  # 1 / (mu + curvature)
    if isinstance(optimizer, optim.Adam):
        (beta1, beta2), t = optimizer.betas, step + 1
        mean = beta1 * state.get("mean", 0) + (1 - beta1) * g
        square = beta2 * state.get("square", 0) + (1 - beta2) * g**2
        move = mean / (1 - beta1**t) / (np.sqrt(square / (1 - beta2**t)) + optimizer.eps)
        return w - lr * move, {"mean": mean, "square": square}
    assert isinstance(optimizer, optim.SGD)
    velocity = optimizer.momentum * state.get("velocity", 0) + g
    move = g + optimizer.momentum * velocity if optimizer.nesterov else velocity
    return w - lr * move, {"velocity": velocity} if optimizer.momentum else {}
