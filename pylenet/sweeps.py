"""Many models on one data set, one to a core. joblib does the scheduling."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ._extras import require
from ._native import core
from .model import Sequential
from .training import DivergenceError, History


class Trial(NamedTuple):
    settings: dict[str, Any]
    model: Sequential
    history: History | None  # None if the run diverged


def sweep(
    build: Callable[..., Sequential],
    settings: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    x: Any,
    y: Any,
    n_jobs: int | None = None,
    **fit_options: Any,
) -> list[Trial]:
    """Trains `build(**setting).fit(x, y, **fit_options)` for each setting, in order.

    `settings` is a list of dicts, or a dict of lists, which stands for every combination. Each
    model gets the weights that it would get alone. The workers are threads, which share the data,
    unless `joblib.parallel_config` names another back end, such as "dask".
    """
    joblib = require("joblib", "sweep")
    if isinstance(settings, Mapping):
        grid = settings
        settings = [dict(zip(grid, one, strict=True)) for one in itertools.product(*grid.values())]
    local = not getattr(joblib.parallel.get_active_backend()[0], "client", None)
    parallel = joblib.Parallel(n_jobs or (core.thread_count() if local else -1), prefer="threads")
    options: dict[str, Any] = {"verbose": False} | fit_options
    held_out = options.pop("validation_data", None) or ()  # joblib shares only plain arguments
    run = joblib.delayed(_trial)
    return list(parallel(run(build, dict(s), options, x, y, *held_out) for s in settings))


def _trial(
    build: Callable[..., Sequential],
    settings: dict[str, Any],
    options: Any,
    x: Any,
    y: Any,
    *held_out: Any,
) -> Trial:
    model = build(**settings)
    with _on_one_core():
        try:
            return Trial(
                settings, model, model.fit(x, y, validation_data=held_out or None, **options)
            )
        except DivergenceError:
            return Trial(settings, model, None)


@contextlib.contextmanager
def _on_one_core() -> Iterator[None]:
    before = core.work_alone(True)
    try:
        yield
    finally:
        core.work_alone(before)
