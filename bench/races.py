"""The three kinds of race: a kernel, a prediction and a training step, each checked first."""

from collections.abc import Callable

import workloads
from contenders import Libraries, entries, numpy_reference
from kernel_calls import Kernel
from timing import Contender, Options, Timing, check, race, relative_error

from pylenet import Sequential

# Passes any order of float32 sums, and fails half precision. pylenet is held to its own promise.
OUTPUT_TOLERANCE, OWN_TOLERANCE = 1e-4, 1e-5
# Applies to each tensor's change over a few steps, as the weights themselves hardly move.
# One ReLU gate or pooling tie that float32 decides the other way is worth about 1e-2.
UPDATE_TOLERANCE = 5e-2
ROUNDING = 2**-24  # of a float32 weight at each step, which can be as large as the change
CHECKED_STEPS = 3

Timings = dict[str, Timing]
Verifier = Callable[[str, Contender], None]


def kernel(label: str, call: Kernel, libraries: Libraries, options: Options) -> Timings:
    verify = output_verifier(label, next(numpy_reference.kernel(call, options)))
    return race(entries(libraries, "kernel", call, options), verify, 0.01, options)


def inference(
    label: str, model: Sequential, batch: int, libraries: Libraries, options: Options, slot: float
) -> Timings:
    x = workloads.as_floats(workloads.random_pixels(model, batch))
    verify = output_verifier(label, next(numpy_reference.inference(model, x, options)))
    return race(entries(libraries, "inference", model, x, options), verify, slot, options)


def training(
    label: str, job: workloads.Training, libraries: Libraries, options: Options, slot: float
) -> Timings:
    verify = update_verifier(label, job, options)
    return race(entries(libraries, "training", job, options), verify, slot, options)


def output_verifier(label: str, reference: Contender) -> Verifier:
    expected = reference.result()

    def verify(name: str, rival: Contender) -> None:
        tolerance = OWN_TOLERANCE if name.startswith("pylenet") else OUTPUT_TOLERANCE
        check(f"{label}, {name}", rival.result(), expected, tolerance)

    return verify


def update_verifier(label: str, job: workloads.Training, options: Options) -> Verifier:
    reference = next(numpy_reference.training(job, options))
    reference.run(CHECKED_STEPS)
    pairs = list(zip(job.model.state_dict().values(), reference.result(), strict=True))

    def verify(name: str, rival: Contender) -> None:
        rival.run(CHECKED_STEPS)
        for weights, (old, new) in zip(rival.result(), pairs, strict=True):
            tolerance = UPDATE_TOLERANCE * relative_error(old, new) + CHECKED_STEPS * ROUNDING
            check(f"{label}, {name}", [weights], [new], tolerance)

    return verify


def speedup_over(timings: Timings, *rivals: str) -> float | None:
    """The first entry's speed over the fastest rival's; None if a rival is not installed."""
    if not timings.keys() >= set(rivals):
        return None
    return min(timings[name].seconds for name in rivals) / next(iter(timings.values())).seconds
