"""PyTorch's form of each function in `pylenet.ops`.

A backward kernel is called without autograd, and is given what its forward pass would save.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pylenet import Distortion, optim

aten = torch.ops.aten
AMPLITUDE, SLOPE = 1.7159, 2 / 3


def draws_its_own_noise(name: str, options: dict[str, Any]) -> bool:
    return "dropout" in name or "distortion" in options


def kernel_call(name: str, a: Any, *rest: Any, **options: Any) -> Callable[[], Any]:
    stride, padding = options.get("stride", 1), options.get("padding", 0)
    size = options.get("size", 2)
    match name, rest:
        case "conv2d", (w, b):
            return partial(torch.conv2d, a, w, b, stride, padding)
        case "conv2d_backward", (w, dout):
            geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1, [True] * 3
            return partial(aten.convolution_backward.default, dout, a, w, [len(w)], *geometry)
        case "dense", (w, b):
            return partial(functional.linear, a, w, b)
        case "dense_backward", (w, dout):
            return lambda: (dout @ w, dout.T @ a, dout.sum(0))
        case "subsample", (w, b):
            w, b = w[:, None, None], b[:, None, None]
            return lambda: torch.addcmul(b, functional.avg_pool2d(a, 2, divisor_override=1), w)
        case "subsample_backward", (w, dout):
            w, sums = w[:, None, None], functional.avg_pool2d(a, 2, divisor_override=1)
            return lambda: (
                aten.avg_pool2d_backward.default(dout * w, a, 2, 2, 0, False, True, 1),
                (sums * dout).sum((0, 2, 3)),
                dout.sum((0, 2, 3)),
            )
        case "rbf", (centres,):
            return lambda: torch.cdist(a, centres).square_().neg_()
        case "rbf_backward", (centres, dout):
            return lambda: torch.addmm(a * dout.sum(1, True), dout, centres, beta=-2, alpha=2)
        case (("avg_pool2d" | "max_pool2d"), ()):
            return partial(getattr(functional, name), a, size)
        case "avg_pool2d_backward", (dout,):
            backward = aten.avg_pool2d_backward.default
            return partial(backward, dout, a, size, size, 0, False, True, None)
        case "max_pool2d_backward", (dout,):
            _, winners = functional.max_pool2d(a, size, return_indices=True)
            backward = aten.max_pool2d_with_indices_backward.default
            return partial(backward, dout, a, size, size, 0, 1, False, winners)
        case (("tanh" | "sigmoid" | "relu"), ()):
            return partial(getattr(torch, name), a)
        case (("tanh_backward" | "sigmoid_backward"), (dout,)):
            saved = getattr(a, name.removesuffix("_backward"))()
            return partial(getattr(aten, name).default, dout, saved)
        case "scaled_tanh", ():
            return lambda: (a * SLOPE).tanh_().mul_(AMPLITUDE)
        case "scaled_tanh_backward", (dout,):
            saved = (a * SLOPE).tanh()
            return lambda: aten.tanh_backward.default(dout, saved).mul_(AMPLITUDE * SLOPE)
        case "relu_backward", (dout,):
            return partial(aten.threshold_backward.default, dout, a, 0)
        case "leaky_relu", ():
            return partial(functional.leaky_relu, a)
        case "leaky_relu_backward", (dout,):
            return partial(aten.leaky_relu_backward.default, dout, a, 0.01, False)
        case "dropout", ():
            return partial(torch.dropout, a, options["p"], True)
        case "dropout_backward", (dout,):
            return partial(torch.mul, dout, torch.dropout(torch.ones_like(a), options["p"], True))
        case "warp", () if "distortion" in options:
            return partial(_distort, a, options["distortion"])
        case "warp", ():
            resize = partial(functional.interpolate, a, options["resize"], mode="bilinear")
            return lambda: functional.pad(resize(), [options["pad"]] * 4)
        case "softmax_cross_entropy", (labels,):
            return partial(functional.cross_entropy, a, labels)
        case "softmax_cross_entropy_backward", (labels,):
            targets = functional.one_hot(labels, a.shape[1]).float()
            return lambda: a.softmax(1).sub_(targets).div_(len(a))
        case "loss_and_gradient", (out, labels):
            return partial(_squared_error, out, functional.one_hot(labels, out.shape[1]) * 2.0 - 1)
        case "update", (w, dw, state, step):
            return partial(_update, a, w, dw, state, torch.tensor(step + 1.0))
    raise NotImplementedError(f"no PyTorch form of {name}")


def _distort(a: Tensor, most: Distortion) -> Tensor:
    motions = torch.eye(2, 3) + (torch.rand(len(a), 2, 3) * 2 - 1) * most.scale
    grid = functional.affine_grid(motions, a.shape, align_corners=False)
    return functional.grid_sample(a, grid, align_corners=False)


def _squared_error(out: Tensor, targets: Tensor) -> tuple[float, Tensor]:
    error = out - targets
    return float(error.ravel() @ error.ravel()) / len(out), error.mul_(2 / len(out))


def _update(
    optimizer: optim.Optimizer, w: Tensor, dw: Tensor, state: dict[str, Tensor], steps: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """The fused optimisers. They work in place, and `ops.update` leaves its arguments alone."""
    w, state = w.clone(), {name: array.clone() for name, array in state.items()}
    arrays = [w], [dw], *([array] for array in state.values())
    shared = {"lr": optimizer.lr, "weight_decay": optimizer.weight_decay, "maximize": False}
    if isinstance(optimizer, optim.AdamW):
        rule = dict(zip(("beta1", "beta2"), optimizer.betas, strict=True), eps=optimizer.eps)
        torch._fused_adamw_(*arrays, [], [steps], amsgrad=False, **rule, **shared)
    else:
        rule = {"momentum": optimizer.momentum, "dampening": 0.0, "nesterov": False}
        torch._fused_sgd_(*arrays, is_first_step=False, **rule, **shared)
    return w, state
