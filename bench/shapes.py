"""The sections that look for slow corners: every preset, random networks and every kernel."""

from dataclasses import replace
from itertools import islice

import kernel_calls
import races
import workloads
from contenders import Libraries, only
from report import Report
from timing import Options

import pylenet

BATCHES = (1, 8, 32, 64, 256, 1024)
RUNTIMES = ("PyTorch", "ONNX Runtime", "OpenVINO")


def presets(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("presets", "a step of each preset's optimiser, or of SGD, and a prediction")
    for threads in options.thread_choices:
        pylenet.set_num_threads(threads)
        now, lowest = replace(options, threads=threads), {}
        for name, model in workloads.presets().items():
            for batch in BATCHES[:1] if options.quick else BATCHES:
                label = f"{name}, batch {batch}, threads {threads}"
                job = workloads.training(model, batch, workloads.optimizer_of(model))
                lowest[label] = _train(report, f"train {label}", job, libraries, now)
                rivals = only(libraries, *RUNTIMES)
                timings = races.inference(label, model, batch, rivals, now, 0.02)
                report.row(f"predict {label}", timings, workloads.flops(model, train=False) * batch)
        report.lowest(f"training, threads {threads}: share of the goal", lowest, 1.0)
    pylenet.set_num_threads(options.threads)


def random_networks(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("random", f"a step of SGD at batch {workloads.BATCH}; seed {options.seed}")
    lowest = {}
    for model in islice(workloads.random_networks(options.seed), 2 if options.quick else 20):
        label = workloads.describe(model)
        job = workloads.training(model, 2 if options.quick else workloads.BATCH)
        lowest[label] = _train(report, label, job, libraries, options)
    report.lowest("share of the goal", lowest, 1.0)


def _train(
    report: Report, label: str, job: workloads.Training, libraries: Libraries, options: Options
) -> float | None:
    """The speed over PyTorch's, as a share of 2x, or of 1.3x if it runs above half the peak."""
    # Each `fit` first copies the weights, in case it diverges, so a large model needs more steps.
    slot = min(max(job.model.num_parameters * 1e-7, 0.04), 0.3)
    timings = races.training(label, job, only(libraries, "PyTorch"), options, slot)
    flops = workloads.flops(job.model, train=True) * job.labels.shape[1]
    peer = report.row(label, timings, flops).get("PyTorch")
    return peer and peer["ratio"] / (1.3 if peer["share_of_peak"] > 0.5 else 2.0)


def kernels(report: Report, libraries: Libraries, options: Options) -> None:
    report.section(
        "kernels",
        "pylenet.ops, layout changes included; one operation an element where there are no weights",
    )
    lowest, seen = {}, set()
    for call in kernel_calls.of_every_size():
        if options.quick and call.function in seen:
            continue
        seen.add(call.function)
        label = f"{call.function} {call.label}"
        timings = races.kernel(label, call, only(libraries, "PyTorch"), options)
        report.row(label, timings, call.flops)
        lowest[label] = races.speedup_over(timings, "PyTorch")
    report.lowest("x PyTorch", lowest, 1.0)
