"""The sections that time whole calls of `fit`: MNIST, distortions, size and shared cores."""

import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from contenders import Libraries
from report import Report
from timing import Options, interleaved, timed

import pylenet
from pylenet.models import lenet5

_SPAWN = multiprocessing.get_context("spawn")


def adam(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("adam", "LeNet-5 ReLU on the bundled sample; denormals would slow late epochs")
    first, last = _in_new_process(_first_and_last_epoch, options)
    report.value("epoch 1, ms", first * 1e3)
    report.value("epoch 20, ms", last * 1e3)
    report.target("time of epoch 20 / epoch 1, with 10% for noise", last / first, "<=", 1.1)


def mnist(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("mnist", "lenet5(seed=s).fit(x, y, epochs=1), and PyTorch with the same recipe")
    if not os.environ.get("PYLENET_DATA"):
        report.note("skipped: set PYLENET_DATA to the folder that holds mnist/")
        return
    (x, y), (x_test, y_test) = pylenet.datasets.load("mnist")
    count = 640 if options.quick else None
    fitters = {name: each.fitter for name, each in libraries.items() if hasattr(each, "fitter")}
    seconds, accuracies = ({name: [] for name in fitters} for _ in range(2))
    for seed in range(options.rounds):
        for name, fitter in fitters.items():
            fit, predict = fitter(lenet5(seed=seed), x[:count], y[:count], options)
            seconds[name].append(timed(fit, options))
            accuracies[name].append(100 * float((predict(x_test) == y_test).mean()))
    for name in fitters:
        report.value(f"{name}: test accuracy by seed, %", *accuracies[name])
        report.value(f"{name}: training time by seed, s", *seconds[name])
    ours, *theirs = map(statistics.median, seconds.values())
    report.target("median test accuracy, %", statistics.median(accuracies["pylenet"]), ">=", 99.0)
    report.target("time to 99%: x PyTorch", theirs[0] / ours if theirs else None, ">=", 6.0)
    report.target("peak resident memory, MB", _in_new_process(_mnist_memory, options), "<=", 200.0)


def distortions(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("distortions", "an epoch with each preset's distortions, over one without")
    for preset in lenet5, pylenet.models.lenet5_1998:
        model = preset(seed=0, distort=True)
        x, y = _digits(60_000 if model.recipe.batch_size > 1 else 10_000, options)
        fit = partial(model.fit, x, y, epochs=1, verbose=False)
        kinds = pylenet.Distortion(), model.recipe.distortion
        plain, distorted = interleaved([partial(fit, distortion=d) for d in kinds], options)
        report.target(preset.__name__, distorted / plain, "<=", 1.2)


def growth(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("growth", "fit and predict on 60,000 images and on 600,000, each in a process")
    small, large = (_in_new_process(_cost, count, options) for count in (60_000, 600_000))
    for i, label in enumerate(["fit, s", "predict, s", "memory beyond the images, MB"]):
        report.value(label, small[i], large[i])
        report.target(f"{label}: ten times the images over one", large[i] / small[i], "<=", 11.0)


def sharing(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("sharing", "three epochs in each of two processes, which both use every core")
    with _SPAWN.Manager() as manager, ProcessPoolExecutor(2, _SPAWN) as pool:

        def slowest(processes: int) -> float:
            start = manager.Barrier(processes)
            return max(pool.map(_fit_after, [start] * processes, [options] * processes))

        rounds = [(slowest(1), slowest(2)) for _ in range(options.rounds)]
    one, two = (statistics.median(column) for column in zip(*rounds, strict=True))
    report.value("alone and together, s", one, two)
    report.target("two processes over one", two / one, "<=", 2.4)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run clear of the peers, whose memory and denormal flushing would otherwise count as ours."""
    with ProcessPoolExecutor(1, _SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def _digits(count: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The bundled sample, over and over. Also sets the threads, which a new process needs."""
    pylenet.set_num_threads(options.threads)
    (x, y), _ = pylenet.datasets.load("sample")
    places = np.arange(count // 100 if options.quick else count) % len(x)
    return x[places], y[places]


def _peak_megabytes() -> float:
    """VmHWM starts afresh in a new program, whereas ru_maxrss keeps the parent's peak."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 / 1e6 if peak else float("nan")


def _first_and_last_epoch(options: Options) -> tuple[float, float]:
    x, y = _digits(6000, options)
    recipe = {"batch_size": workloads.BATCH, "optimizer": pylenet.optim.Adam(lr=1e-3)}
    runs = [
        workloads.lenet5("relu").fit(x, y, epochs=20, verbose=False, **recipe)["seconds"]
        for _ in range(options.rounds)
    ]
    epochs = [statistics.median(times) for times in zip(*runs, strict=True)]
    return epochs[0], epochs[-1]


def _mnist_memory(options: Options) -> float:
    pylenet.set_num_threads(options.threads)
    training_set, test_set = pylenet.datasets.load("mnist")
    model = lenet5(seed=0)
    model.fit(*training_set, epochs=1, verbose=False)
    model.evaluate(*test_set)
    return _peak_megabytes()


def _cost(count: int, options: Options) -> tuple[float, float, float]:
    (x, y), model = _digits(count, options), lenet5(seed=0)
    jobs = partial(model.fit, x, y, epochs=1, verbose=False), partial(model.predict, x)
    return *interleaved(jobs, options), _peak_megabytes() - x.nbytes / 1e6


def _fit_after(barrier: Any, options: Options) -> float:
    (x, y), model = _digits(60_000, options), lenet5(seed=0)
    barrier.wait()
    start = time.perf_counter()
    model.fit(x, y, epochs=3, verbose=False)
    return time.perf_counter() - start
