"""Fair timing: check each contender, keep a library's best setting, then interleave rounds."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Options:
    threads: int
    quick: bool
    compile: bool
    seed: int = 0

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 5

    @property
    def thread_choices(self) -> list[int]:
        """A peer may use fewer threads if that is faster."""
        return sorted({self.threads, 1}, reverse=True)


@dataclass(frozen=True)
class Contender:
    """One library at one setting, with its data already in place."""

    setting: str
    run: Callable[[int], object]  # does so many units of work (calls or steps) and waits for them
    result: Callable[[], Sequence[Any]] | None  # arrays to check; None where nothing is comparable
    prepare: Callable[[], object] = lambda: None  # sets process-wide state, outside the timing

    @classmethod
    def calling(cls, setting: str, call: Callable[[], Any], **fields: Any) -> "Contender":
        """The unit of work is `call()`, which returns an array or a tuple of them."""

        def run(count: int) -> None:
            for _ in range(count):
                call()

        return cls(setting, run, **{"result": lambda: as_tuple(call()), **fields})


@dataclass(frozen=True)
class Timing:
    setting: str
    samples: list[float]  # seconds for one unit of work, in each round

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the range of the samples, as a share of their median."""
        return (max(self.samples) - min(self.samples)) / 2 / self.seconds


def as_tuple(value: Any) -> tuple[Any, ...]:
    """The arrays in a result, which may be nested in tuples and dicts."""
    if not isinstance(value, tuple | dict):
        return (value,)
    return sum(map(as_tuple, value.values() if isinstance(value, dict) else value), ())


def relative_error(output: Any, truth: Any) -> float:
    """Not by linalg.norm, which would set the BLAS threads spinning."""
    return np.sqrt(np.square(output - truth).sum() / np.square(truth).sum())


def check(name: str, outputs: Sequence[Any], expected: Sequence[Any], tolerance: float) -> None:
    """End the run unless every output is within a relative `tolerance` of the reference's."""
    for output, truth in zip(outputs, expected, strict=True):
        output = np.asarray(output)
        if output.shape != np.shape(truth):
            raise SystemExit(f"{name}: shape {output.shape}, expected {np.shape(truth)}")
        if not (error := relative_error(output, truth)) <= tolerance:  # NaN fails too
            raise SystemExit(f"{name}: relative error {error:.1e}, allowed {tolerance:.0e}")


def race(
    entries: dict[str, Iterable[Contender]],
    verify: Callable[[str, Contender], None],
    slot: float,
    options: Options,
) -> dict[str, Timing]:
    """Time each entry at its fastest setting, for about `slot` seconds a round."""
    if options.quick:
        slot = 0.0
    finalists = {}
    for name, settings in entries.items():
        trials = []
        for contender in islice(settings, 1 if options.quick else None):
            _settle(options)
            contender.prepare()
            if contender.result:
                verify(f"{name} ({contender.setting})", contender)
            trials.append((_trial(contender, slot / 3), contender))
        finalists[name] = min(trials, key=lambda trial: trial[0])

    timings = {name: Timing(best.setting, []) for name, (_, best) in finalists.items()}
    for round_index in range(options.rounds):
        for name, (estimate, contender) in finalists.items():
            if round_index >= 2 and estimate > 4 * slot:
                continue  # so slow that more rounds would take most of the run
            count = max(1, round(slot / estimate))
            _settle(options)
            contender.prepare()
            if count > 1:
                contender.run(max(1, count // 8))  # wakes the threads and warms the caches
            timings[name].samples.append(_time(contender, count))
    return timings


def timed(job: Callable[[], object], options: Options) -> float:
    _settle(options)
    return _time(Contender.calling("", job), 1)


def interleaved(jobs: Sequence[Callable[[], object]], options: Options) -> list[float]:
    """Each whole job's median time."""
    rounds = [[timed(job, options) for job in jobs] for _ in range(options.rounds)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _time(contender: Contender, count: int) -> float:
    start = time.perf_counter()
    contender.run(count)
    return (time.perf_counter() - start) / count


def _trial(contender: Contender, duration: float) -> float:
    """The least time for a unit of work, over ever longer runs that fill `duration`."""
    end = time.perf_counter() + duration
    count, best = 1, _time(contender, 1)
    while time.perf_counter() < end:
        count *= 2
        best = min(best, _time(contender, count))
    return best


def _settle(options: Options) -> None:
    """Wait, half a second at most, for the last contender's threads to stop spinning."""
    pause = 0.005
    for _ in range(0 if options.quick else 100):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 5:
            return
