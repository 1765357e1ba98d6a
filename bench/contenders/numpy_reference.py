"""NumPy, as `pylenet.reference`: both a contender and the truth that the others must match."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from kernel_calls import Kernel
from timing import Contender, Options
from workloads import Training, as_floats, prepared

from pylenet import Sequential, reference

VERSION = np.__version__


def kernel(kernel: Kernel, options: Options) -> Iterator[Contender]:
    function = getattr(reference, kernel.function)
    yield Contender.calling("float64", partial(function, *kernel.arguments, **kernel.keywords))


def inference(model: Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    network = reference.Network(model.layers, model.state_dict())
    yield Contender.calling("float64", partial(network.logits, prepared(model, x)))


def training(job: Training, options: Options) -> Iterator[Contender]:
    weights = job.model.state_dict()
    network = reference.Network(job.model.layers, weights, job.model.seed)
    images = prepared(job.model, as_floats(job.pixels))

    def run(steps: int) -> None:
        for left in range(steps, 0, -len(job.labels)):
            x, y = images[:left].reshape(-1, *job.model.shapes[0]), job.labels[:left].ravel()
            network.fit(x, y, job.optimizer, batch_size=job.labels.shape[1])

    yield Contender("float64", run, lambda: [network.weights[key] for key in weights])
