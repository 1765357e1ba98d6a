"""The section on whole jobs: starting up, the command line, loading, reading, sweeps."""

import gzip
import importlib.util
import os
import signal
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
from timing import Options, interleaved

import pylenet


def workflows(report: Report, libraries: Libraries, options: Options) -> None:
    report.section("workflows", "whole jobs; medians of interleaved runs")

    def seconds(*jobs: Callable[[], object]) -> list[float]:
        return interleaved(jobs, options)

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

    [start] = seconds(python("-m", "pylenet", "info"))
    report.value("pylenet info, whole process, s", start)
    _loading(report, x, y, options)
    if importlib.util.find_spec("cv2"):
        _reading(report, x, options)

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


def _loading(report: Report, x: np.ndarray, y: np.ndarray, options: Options) -> None:
    """Beside the plain library call that only gets the bytes."""
    if data := os.environ.get("PYLENET_DATA"):
        files = [*Path(data, "mnist").glob("*.gz")]
        jobs = (
            partial(pylenet.datasets.load, "mnist"),
            lambda: [gzip.decompress(file.read_bytes()) for file in files],
        )
        report.value("loading MNIST, and only unzipping it, s", *interleaved(jobs, options))
    with tempfile.TemporaryDirectory() as folder:
        path, copies = Path(folder, "digits.npz"), 1 if options.quick else 10
        np.savez(path, x=np.tile(x, (copies, 1, 1)), y=np.tile(y, copies))
        jobs = partial(pylenet.datasets.load, path), lambda: dict(np.load(path))
        report.value("loading an .npz, and NumPy's time, s", *interleaved(jobs, options))


def _reading(report: Report, x: np.ndarray, options: Options) -> None:
    """Lines of sample digits. `bench/read.py` has real documents, and PP-OCR's time."""
    reader = pylenet.Reader.load()
    lines = [np.pad(255 - np.hstack(x[:n]), 14, constant_values=255) for n in (5, 50, 500)]
    seconds = interleaved([partial(reader.read, line) for line in lines], options)
    report.value("reading a line of 5, 50 and 500 digits, ms", *(each * 1e3 for each in seconds))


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
