"""pylenet itself, through its public API and with no settings to try."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from kernel_calls import Kernel
from timing import Contender, Options
from workloads import Training

import pylenet

VERSION = pylenet.info()["version"]


def kernel(kernel: Kernel, options: Options) -> Iterator[Contender]:
    function = getattr(pylenet.ops, kernel.function)
    yield Contender.calling("default", partial(function, *kernel.arguments, **kernel.keywords))


def inference(model: pylenet.Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    yield Contender.calling("default", partial(model.logits, x))


def training(job: Training, options: Options) -> Iterator[Contender]:
    model = copy.deepcopy(job.model)
    recipe = {"epochs": 1, "batch_size": job.labels.shape[1], "optimizer": job.optimizer}

    def run(steps: int) -> None:
        for left in range(steps, 0, -len(job.labels)):
            x, y = job.pixels[:left].reshape(-1, *model.input_shape), job.labels[:left].ravel()
            model.fit(x, y, shuffle=False, verbose=False, **recipe)

    yield Contender("default", run, lambda: list(model.state_dict().values()))


def fitter(
    model: pylenet.Sequential, x: np.ndarray, y: np.ndarray, options: Options
) -> tuple[Callable, Callable]:
    return partial(model.fit, x, y, epochs=1, verbose=False), model.predict
