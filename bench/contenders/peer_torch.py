"""PyTorch, trying each thread count and memory layout, and torch.compile on request."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice, product
from typing import Any

import numpy as np
import torch
from timing import Contender, Options
from torch import nn
from torch.nn import functional
from workloads import Kernel, Training, as_floats

from pylenet import Sequential

VERSION = torch.__version__
LAYOUTS = {"channels-last": torch.channels_last, "NCHW": torch.contiguous_format}
aten = torch.ops.aten

torch.set_flush_denormal(True)  # before PyTorch starts its workers, which inherit the flag


def kernel(kernel: Kernel, options: Options) -> Iterator[Contender]:
    layouts = list(LAYOUTS) if kernel.arrays[0].ndim == 4 else ["NCHW"]
    for threads, layout in product(options.thread_choices, layouts):
        tensors = [_tensor(array, layout) for array in kernel.arrays]
        call = kernel_call(kernel.function, *tensors, **kernel.keywords)
        fields = {"result": None} if "dropout" in kernel.function else {}  # its own random mask
        prepare = partial(torch.set_num_threads, threads)
        yield Contender.calling(f"threads={threads}, {layout}", call, prepare=prepare, **fields)


def inference(model: Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    for setting, prepare, network, layout in _networks(model, options):
        call = torch.inference_mode()(partial(network.eval(), _tensor(x, layout)))
        yield Contender.calling(setting, call, prepare=prepare)


def training(job: Training, options: Options) -> Iterator[Contender]:
    for setting, prepare, network, layout in _networks(job.model, options):
        yield Contender(f"{setting}, fused SGD", *_trainer(job, network, layout), prepare)


def _trainer(job: Training, network: nn.Module, layout: str) -> tuple[Callable, Callable]:
    parameters = list(network.parameters())
    optimizer = torch.optim.SGD(parameters, job.optimizer.lr, job.optimizer.momentum, fused=True)
    images = [_tensor(x, layout) for x in as_floats(job.pixels)]
    batches = list(zip(images, torch.from_numpy(job.labels), strict=True))

    def run(steps: int) -> None:
        for x, y in islice(cycle(batches), steps):
            optimizer.zero_grad()
            functional.cross_entropy(network(x), y).backward()
            optimizer.step()

    return run, lambda: [parameter.detach().numpy() for parameter in parameters]


def _tensor(array: np.ndarray, layout: str) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.clone(memory_format=LAYOUTS[layout]) if array.ndim == 4 else tensor


def _networks(
    model: Sequential, options: Options
) -> Iterator[tuple[str, Callable, nn.Module, str]]:
    """For each setting: its name, its `prepare`, a new copy of the model, and the layout."""
    modes = ["eager", "compiled"] if options.compile else ["eager"]
    for mode, threads, layout in product(modes, options.thread_choices, LAYOUTS):
        network = translate(model).to(memory_format=LAYOUTS[layout])
        if mode == "compiled":
            torch._dynamo.config.recompile_limit = 256  # beyond it, a network quietly runs eagerly
            network = torch.compile(network, dynamic=False)
        prepare = partial(torch.set_num_threads, threads)
        yield f"threads={threads}, {layout}, {mode}", prepare, network, layout


def translate(model: Sequential) -> nn.Module:
    network = model.to_torch().train()
    for module in network:
        if isinstance(module, nn.ReLU | nn.LeakyReLU):
            module.inplace = True
    return network


def kernel_call(
    name: str, a: torch.Tensor, *rest: torch.Tensor, padding: int = 0, p: float = 0, seed: int = 0
) -> Callable[[], Any]:
    """A backward kernel is called without autograd, and given what its forward pass would save."""
    match name, rest:
        case "conv2d", (w, b):
            return partial(torch.conv2d, a, w, b, padding=padding)
        case "conv2d_backward", (w, dout):
            geometry = [1, 1], [padding] * 2, [1, 1], False, [0, 0], 1
            return partial(aten.convolution_backward, dout, a, w, [len(w)], *geometry, [True] * 3)
        case "dense", (w, b):
            return partial(functional.linear, a, w, b)
        case "dense_backward", (w, dout):
            return lambda: (dout @ w, dout.T @ a, dout.sum(0))
        case (("avg_pool2d" | "max_pool2d"), ()):
            return partial(getattr(functional, name), a, 2)
        case "avg_pool2d_backward", (dout,):
            return partial(aten.avg_pool2d_backward, dout, a, 2, 2, 0, False, True, None)
        case "max_pool2d_backward", (dout,):
            _, winners = functional.max_pool2d(a, 2, return_indices=True)
            backward = aten.max_pool2d_with_indices_backward
            return partial(backward, dout, a, 2, 2, 0, 1, False, winners)
        case (("tanh" | "sigmoid" | "relu" | "leaky_relu"), ()):
            return partial(getattr(functional, name), a)
        case (("tanh_backward" | "sigmoid_backward"), (dout,)):
            return partial(getattr(aten, name), dout, getattr(a, name.removesuffix("_backward"))())
        case "relu_backward", (dout,):
            return partial(aten.threshold_backward, dout, a, 0)
        case "leaky_relu_backward", (dout,):
            return partial(aten.leaky_relu_backward, dout, a, 0.01, False)
        case "dropout", ():
            return partial(torch.dropout, a, p, True)
        case "dropout_backward", (dout,):
            return partial(torch.mul, dout, torch.dropout(torch.ones_like(a), p, True))
        case "softmax_cross_entropy", (labels,):
            return partial(functional.cross_entropy, a, labels)
        case "softmax_cross_entropy_backward", (labels,):
            targets = functional.one_hot(labels, a.shape[1]).float()
            return lambda: a.softmax(1).sub_(targets).div_(len(a))
    raise NotImplementedError(f"no PyTorch form of {name}")
