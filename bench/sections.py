"""The headline sections: LeNet-5 beside every peer, and on one thread and two."""

from dataclasses import replace
from functools import partial

import races
import workloads
from contenders import Libraries, ours
from races import speedup_over
from report import Report
from timing import Options, race

import pylenet


def training(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("training", "one step of SGD, with momentum 0.9 except at batch 1")
    tanh, relu = workloads.lenet5("tanh"), workloads.lenet5("relu")
    for name, job, rivals, goal in [
        ("LeNet-5 tanh", workloads.training(tanh), ["PyTorch"], 6.0),
        ("LeNet-5 ReLU", workloads.training(relu), ["PyTorch"], 6.0),
        ("LeNet-5 ReLU", workloads.training(relu, 1, pylenet.optim.SGD()), ["PyTorch", "JAX"], 6.0),
        ("Colour network", workloads.training(workloads.colour_network()), ["PyTorch"], 2.0),
    ]:
        batch = job.labels.shape[1]
        label = f"{name}, batch {batch}"
        timings = races.training(label, job, libraries, options, 0.1)
        figures = report.table(label, timings, workloads.flops(job.model, train=True), batch)
        report.target(
            f"{label}: x {' and '.join(rivals)}", speedup_over(timings, *rivals), ">=", goal
        )
        if name == "LeNet-5 ReLU" and batch > 1:
            share = figures["pylenet"]["share_of_peak"]
            report.target(f"{label}: share of direct convolution's limit", share, ">=", 0.95)


def inference(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("inference", "one call from Python, float32 images to logits")
    model = workloads.lenet5("relu")
    for batch in 100 if options.quick else 1000, 1:
        label = f"LeNet-5 ReLU, batch {batch}"
        timings = races.inference(label, model, batch, libraries, options, 0.08)
        report.table(label, timings, workloads.flops(model, train=False), batch)
        speedup = speedup_over(timings, "ONNX Runtime", "OpenVINO", *[*timings][1:])
        report.target(f"{label}: x the fastest peer", speedup, ">=", 3.0)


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
        timings = race(teams, races.update_verifier(activation, job, options), 0.15, options)
        pylenet.set_num_threads(2)
        report.table(activation, timings, workloads.flops(job.model, train=True), workloads.BATCH)
        speedup = speedup_over(timings, "one thread")
        report.target(f"{activation}: two threads x one", speedup, ">=", 1.8)
    pylenet.set_num_threads(options.threads)
