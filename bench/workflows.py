"""The benchmark's section on whole jobs: starting up, the command line, loading and sweeps."""

import importlib.util
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from contenders import Libraries
from report import Report
from timing import Options

import pylenet


def workflows(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("workflows", "whole jobs; medians of interleaved runs")

    def seconds(*jobs: Callable[[], object]) -> list[float]:
        rounds = [[_timed(job) for job in jobs] for _ in range(min(options.rounds, 3))]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]

    def python(*arguments: str) -> Callable[[], object]:
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    bare, ours = seconds(python("-c", "import numpy"), python("-c", "import pylenet"))
    report.target("import pylenet, beyond NumPy, s", ours - bare, "<=", 0.1)
    (x, y), _ = pylenet.datasets.load("sample")
    report.target("from Ctrl-C to the end of fit, s", _interruption(x, y), "<=", 0.2)
    if os.environ.get("PYLENET_DATA"):
        [whole] = seconds(python("-m", "pylenet", "train", "mnist", "--epochs", "1"))
        report.target("pylenet train mnist --epochs 1, whole process, s", whole, "<=", 2.5)

    if importlib.util.find_spec("joblib") and options.threads > 1:
        seeds = {"seed": range(2 if options.quick else 16)}
        sweep = partial(pylenet.sweep, pylenet.models.lenet5, seeds, x, y)
        one, two = seconds(partial(sweep, n_jobs=1), partial(sweep, n_jobs=2))
        report.target("sixteen models: two cores x one", one / two, ">=", 1.8)

    if importlib.util.find_spec("pandas"):
        import pandas

        with tempfile.TemporaryDirectory() as folder:
            rows = np.column_stack([y, x.reshape(len(x), -1)])[:1000].tolist()
            text = "".join(",".join(map(str, row)) + "\n" for row in rows)
            path = Path(folder, "digits.csv")
            path.write_text(text * (1 if options.quick else 60))
            ours, theirs = seconds(
                partial(pylenet.datasets.load, path), partial(pandas.read_csv, path)
            )
        report.target("a 60,000-row CSV: time over pandas'", ours / theirs, "<=", 1.5)


def _timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _interruption(x: np.ndarray, y: np.ndarray) -> float:
    """During an epoch of the slowest preset, which lasts much longer than the delay."""
    model, sent = pylenet.models.convnet(seed=0), []
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(
        0.2, lambda: (sent.append(time.perf_counter()), signal.raise_signal(signal.SIGINT))
    ).start()
    try:
        model.fit(x, y, epochs=10**6, verbose=False)
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    finally:
        signal.signal(signal.SIGINT, previous)
    raise AssertionError("fit ended by itself")
