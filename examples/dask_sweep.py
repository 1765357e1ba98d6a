"""A sweep over activations and seeds, on a local Dask cluster. Needs the extra `dask`."""

import joblib
import numpy as np
from dask.distributed import Client

import pylenet

GRID = {"activation": ["relu", "tanh"], "seed": [0, 1, 2]}


def main():
    (x, y), test = pylenet.datasets.load("sample")

    # For a cluster that is already running, use Client(its_address).
    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with client, joblib.parallel_config("dask"):
        trials = pylenet.sweep(pylenet.models.lenet5, GRID, x, y, epochs=2)

    for activation in GRID["activation"]:
        models = [trial.model for trial in trials if trial.settings["activation"] == activation]
        scores = [model.evaluate(*test).accuracy for model in models]
        print(f"{activation}: {np.mean(scores):.1%} +- {np.std(scores, ddof=1):.1%}")


if __name__ == "__main__":  # the worker processes import this file
    main()
