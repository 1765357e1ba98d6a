"""PyTorch, trying each thread count and memory layout, and torch.compile on request."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice, product
from typing import Any

import numpy as np
import torch
from kernel_calls import Kernel
from timing import Contender, Options
from torch import nn
from torch.nn import functional
from workloads import Training, as_floats, prepared

from pylenet import Sequential, layers, optim

from .torch_kernels import draws_its_own_noise, kernel_call

VERSION = torch.__version__
LAYOUTS = {"channels-last": torch.channels_last, "NCHW": torch.contiguous_format}

torch.set_flush_denormal(True)  # before PyTorch starts its workers, which inherit the flag


def kernel(kernel: Kernel, options: Options) -> Iterator[Contender]:
    maps = any(getattr(argument, "ndim", 0) == 4 for argument in kernel.arguments)
    for threads, layout in product(options.thread_choices, LAYOUTS if maps else ["NCHW"]):
        tensors = [_tensor(argument, layout) for argument in kernel.arguments]
        call = kernel_call(kernel.function, *tensors, **kernel.keywords)
        fields = {"result": None} if draws_its_own_noise(kernel.function, kernel.keywords) else {}
        prepare = partial(torch.set_num_threads, threads)
        yield Contender.calling(f"threads={threads}, {layout}", call, prepare=prepare, **fields)


def inference(model: Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    for setting, prepare, network, layout in _networks(model, options):
        call = torch.inference_mode()(partial(network.eval(), _tensor(x, layout)))
        yield Contender.calling(setting, call, prepare=prepare)


def training(job: Training, options: Options) -> Iterator[Contender]:
    """PyTorch is spared the input preparation. Its dropout masks are its own, and go unchecked."""
    images = prepared(job.model, as_floats(job.pixels))
    noisy = any(isinstance(layer, layers.Dropout) for layer in job.model.layers)
    for setting, prepare, network, layout in _networks(job.model, options, prepares=False):
        batches = [
            (_tensor(x, layout), y)
            for x, y in zip(images, torch.from_numpy(job.labels), strict=True)
        ]
        run, result = _trainer(job, network, batches)
        yield Contender(f"{setting}, fused optimiser", run, None if noisy else result, prepare)


def _trainer(job: Training, network: nn.Module, batches: list) -> tuple[Callable, Callable]:
    parameters = list(network.parameters())
    optimizer = _fused(job.optimizer, parameters)

    def run(steps: int) -> None:
        for x, y in islice(cycle(batches), steps):
            optimizer.zero_grad()
            functional.cross_entropy(network(x), y).backward()
            optimizer.step()

    return run, lambda: [parameter.detach().numpy() for parameter in parameters]


def fitter(
    model: Sequential, x: np.ndarray, y: np.ndarray, options: Options
) -> tuple[Callable, Callable]:
    """Channels last on all the threads, with the images already floats in memory."""
    recipe, network = model.recipe, translate(model).to(memory_format=torch.channels_last)
    images, labels = torch.from_numpy(as_floats(x)[:, None]), torch.from_numpy(y)
    optimizer = _fused(recipe.optimizer, list(network.parameters()))
    steps = -(-len(x) // recipe.batch_size)
    rates = recipe.optimizer.lr * recipe.schedule.factors(np.arange(steps), steps, 1)
    loss = nn.CrossEntropyLoss(label_smoothing=recipe.loss.label_smoothing)
    torch.set_num_threads(options.threads)
    torch.manual_seed(model.seed)

    def fit() -> None:
        batches = torch.randperm(len(x)).split(recipe.batch_size)
        for batch, rate in zip(batches, rates.tolist(), strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            loss(
                network(images[batch].to(memory_format=torch.channels_last)), labels[batch]
            ).backward()
            optimizer.step()

    return fit, lambda x: network(torch.from_numpy(as_floats(x)[:, None])).argmax(1).numpy()


def _fused(optimizer: optim.Optimizer, parameters: list) -> torch.optim.Optimizer:
    return getattr(torch.optim, type(optimizer).__name__)(parameters, **vars(optimizer), fused=True)


def _tensor(value: Any, layout: str) -> Any:
    if isinstance(value, dict):
        return {name: _tensor(array, layout) for name, array in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    tensor = torch.from_numpy(value)
    return tensor.clone(memory_format=LAYOUTS[layout]) if value.ndim == 4 else tensor


def _networks(
    model: Sequential, options: Options, prepares: bool = True
) -> Iterator[tuple[str, Callable, nn.Module, str]]:
    """For each setting: its name, its `prepare`, a new copy of the model, and the layout."""
    modes = ["eager", "compiled"] if options.compile else ["eager"]
    for mode, threads, layout in product(modes, options.thread_choices, LAYOUTS):
        network = translate(model).to(memory_format=LAYOUTS[layout])
        if not prepares and hasattr(network, "input"):
            del network.input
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
