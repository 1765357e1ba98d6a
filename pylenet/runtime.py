"""The threads and the instruction set that the CPU kernels use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._native import core
from ._settings import choice, whole
from ._version import __version__


def set_num_threads(count: int) -> None:
    """Sets how many threads the kernels may use. Results do not depend on it."""
    core.set_thread_count(whole("the number of threads", count, 1, core.max_threads))


def get_num_threads() -> int:
    return core.thread_count()


def set_isa(name: str) -> None:
    """Forces an instruction set: one of `info()["available_isas"]`."""
    core.set_isa(choice("the instruction set, on this CPU,", name, core.available_isas()))


def info() -> dict[str, Any]:
    """The build, the instruction set in use and the threads."""
    return {
        "version": __version__,
        "compiler": core.compiler,
        "isa": core.isa(),
        "available_isas": core.available_isas(),
        "threads": core.thread_count(),
        "cuda_built": bool(list(Path(core.__file__).parent.glob("_cuda.*"))),
    }


def _quotas(root: Path = Path("/")) -> Iterator[int]:
    """The cores that each CPU quota allows, from this process's control groups up to the root."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                place = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / folder
                with contextlib.suppress(OSError):
                    quota, period = " ".join((place / f).read_text() for f in files).split()
                    if quota.isdigit():  # "max" and -1 mean no limit
                        yield math.ceil(int(quota) / int(period))


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, core.max_threads, *_quotas()]
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


set_num_threads(_default_threads())
if os.environ.get("PYLENET_ISA"):
    set_isa(os.environ["PYLENET_ISA"])
