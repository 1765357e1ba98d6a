"""The benchmark's sections: what each one measures, and the targets it is held to."""

import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import workloads
from contenders import Libraries, entries, numpy_reference, ours
from report import Report
from timing import Contender, Options, Timing, check, race

import pylenet

# Passes any order of float32 sums, and fails half precision.
OUTPUT_TOLERANCE = 1e-4
# Applies to each tensor's change over a few steps, as the weights themselves hardly move.
# One ReLU gate or pooling tie that float32 decides the other way is worth about 1e-2.
UPDATE_TOLERANCE = 5e-2
CHECKED_STEPS = 3


def kernels(report: Report, libraries: Libraries, options: Options) -> None:
    report.section(
        "kernels",
        f"pylenet.ops at batch {workloads.BATCH}, layout changes included;"
        " one operation an element outside conv2d and dense",
    )
    for kernel in workloads.kernels():
        label = f"{kernel.label} {kernel.function}"
        verify = output_verifier(label, next(numpy_reference.kernel(kernel, options)))
        timings = race(entries(libraries, "kernel", kernel, options), verify, 0.008, options)
        report.row(label, timings, kernel.flops)


def training(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("training", "one step of SGD, with momentum 0.9 except at batch 1")
    tanh, relu = workloads.lenet5("tanh"), workloads.lenet5("relu")
    for label, job, goal in [
        ("LeNet-5 tanh", workloads.training(tanh), 4.0),
        ("LeNet-5 ReLU", workloads.training(relu), 4.0),
        ("LeNet-5 ReLU", workloads.training(relu, batch_size=1, momentum=0.0), None),
        ("3x36x36, 20 and 36 maps, max pooling", workloads.training(workloads.untuned()), 1.5),
    ]:
        batch_size = job.labels.shape[1]
        label = f"{label}, batch {batch_size}"
        verify = update_verifier(label, job, options)
        timings = race(entries(libraries, "training", job, options), verify, 0.1, options)
        report.table(label, timings, workloads.flops(job.model, train=True), batch_size)
        if goal:
            report.target(f"{label}: x PyTorch", speedup_over(timings, "PyTorch"), ">=", goal)
        else:
            report.target(
                f"{label}: x PyTorch and JAX", speedup_over(timings, "PyTorch", "JAX"), ">=", 5
            )


def inference(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("inference", "one call from Python, float32 images to logits")
    model = workloads.lenet5("relu")
    for batch_size, rivals in [
        (100 if options.quick else 1000, ("ONNX Runtime", "OpenVINO")),
        (1, ("ONNX Runtime",)),
    ]:
        label = f"LeNet-5 ReLU, batch {batch_size}"
        x = workloads.as_floats(workloads.random_pixels(model, batch_size))
        verify = output_verifier(label, next(numpy_reference.inference(model, x, options)))
        timings = race(entries(libraries, "inference", model, x, options), verify, 0.08, options)
        report.table(label, timings, workloads.flops(model, train=False), batch_size)
        report.target(
            f"{label}: x {' and '.join(rivals)}", speedup_over(timings, *rivals), ">=", 2.0
        )


def scaling(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("scaling", f"LeNet-5 training at batch {workloads.BATCH}")
    if options.threads < 2:
        report.note("skipped: needs two threads")
        return
    for activation in ("tanh", "relu"):
        job = workloads.training(workloads.lenet5(activation))
        teams = {
            name: [
                replace(contender, prepare=partial(pylenet.set_num_threads, threads))
                for contender in ours.training(job, options)
            ]
            for name, threads in [("two threads", 2), ("one thread", 1)]
        }
        timings = race(teams, update_verifier(activation, job, options), 0.15, options)
        report.table(activation, timings, workloads.flops(job.model, train=True), workloads.BATCH)
        speedup = speedup_over(timings, "one thread")
        report.target(f"{activation}: two threads x one", speedup, ">=", 1.8)
    pylenet.set_num_threads(options.threads)


def adam(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("adam", "LeNet-5 ReLU on the bundled sample; denormals would slow late epochs")
    first, last = _in_new_process(_first_and_last_epoch, options)
    report.value("epoch 1, ms", first * 1e3)
    report.value("epoch 20, ms", last * 1e3)
    report.target("time of epoch 20 / epoch 1, with 10% for noise", last / first, "<=", 1.1)


def mnist(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("mnist", "lenet5(seed=s).fit(x, y, epochs=1), in a process of its own")
    if not os.environ.get("PYLENET_DATA"):
        report.note("skipped: set PYLENET_DATA to the folder that holds mnist/")
        return
    accuracies, seconds, megabytes = _in_new_process(_train_on_mnist, options)
    report.value("test accuracy by seed, %", *accuracies)
    report.value("training time by seed, s", *seconds)
    report.target("median test accuracy, %", statistics.median(accuracies), ">=", 99.0)
    report.target("peak resident memory, MB", megabytes, "<=", 200.0)


def output_verifier(label: str, reference: Contender) -> Callable[[str, Contender], None]:
    expected = reference.result()
    return lambda name, rival: check(f"{label}, {name}", rival.result(), expected, OUTPUT_TOLERANCE)


def update_verifier(
    label: str, job: workloads.Training, options: Options
) -> Callable[[str, Contender], None]:
    initial = job.model.state_dict().values()

    def changes(contender: Contender) -> list[Any]:
        contender.run(CHECKED_STEPS)
        return [new - old for new, old in zip(contender.result(), initial, strict=True)]

    expected = changes(next(numpy_reference.training(job, options)))
    return lambda name, rival: check(f"{label}, {name}", changes(rival), expected, UPDATE_TOLERANCE)


def speedup_over(timings: dict[str, Timing], *rivals: str) -> float | None:
    """The first entry's speed over the fastest rival's; None if a rival is not installed."""
    if not timings.keys() >= set(rivals):
        return None
    return min(timings[name].seconds for name in rivals) / next(iter(timings.values())).seconds


def _in_new_process(function: Callable[[Options], Any], options: Options) -> Any:
    """Run clear of the peers, whose memory and denormal flushing would otherwise count as ours."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, options).result()


def _first_and_last_epoch(options: Options) -> tuple[float, float]:
    pylenet.set_num_threads(options.threads)
    (x, y), _ = pylenet.datasets.load("sample")
    if options.quick:
        x, y = x[:256], y[:256]
    recipe = {"batch_size": workloads.BATCH, "optimizer": pylenet.optim.Adam(lr=1e-3)}
    runs = [
        workloads.lenet5("relu").fit(x, y, epochs=20, verbose=False, **recipe)["seconds"]
        for _ in range(options.rounds)
    ]
    epochs = [statistics.median(times) for times in zip(*runs, strict=True)]
    return epochs[0], epochs[-1]


def _train_on_mnist(options: Options) -> tuple[list[float], list[float], float | None]:
    pylenet.set_num_threads(options.threads)
    (x, y), test_set = pylenet.datasets.load("mnist")
    accuracies, seconds = [], []
    for seed in range(1 if options.quick else 5):
        model = pylenet.models.lenet5(seed=seed)
        start = time.perf_counter()
        model.fit(x, y, epochs=1, verbose=False)
        seconds.append(time.perf_counter() - start)
        accuracies.append(round(100 * float(model.evaluate(*test_set).accuracy), 2))
    # VmHWM starts afresh in a new program, whereas ru_maxrss keeps the parent's peak.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return accuracies, seconds, int(peak[1]) * 1024 / 1e6 if peak else None
