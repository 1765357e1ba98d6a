"""pylenet itself, through its public API and with no settings to try."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from timing import Contender, Options
from workloads import Kernel, Training

import pylenet

VERSION = pylenet.info()["version"]


def kernel(kernel: Kernel, options: Options) -> Iterator[Contender]:
    function = getattr(pylenet.ops, kernel.function)
    yield Contender.calling("default", partial(function, *kernel.arrays, **kernel.keywords))


def inference(model: pylenet.Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    yield Contender.calling("default", partial(model.logits, x))


def training(job: Training, options: Options) -> Iterator[Contender]:
    model = pylenet.Sequential(job.model.layers, input_shape=job.model.input_shape, seed=0)
    model.load_state_dict(job.model.state_dict())
    recipe = {"epochs": 1, "batch_size": job.labels.shape[1], "optimizer": job.optimizer}

    def run(steps: int) -> None:
        for left in range(steps, 0, -len(job.labels)):
            x, y = job.pixels[:left].reshape(-1, *model.input_shape), job.labels[:left].ravel()
            model.fit(x, y, shuffle=False, verbose=False, **recipe)

    yield Contender("default", run, lambda: list(model.state_dict().values()))
