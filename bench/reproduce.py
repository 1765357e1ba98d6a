"""Reruns published results, and prints each beside the figure measured here."""

import argparse
import dataclasses
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pylenet
from pylenet import Input, Recipe, Sequential, models, optim


class Experiment(NamedTuple):
    build: Callable[[int], Sequential]  # from a seed
    published: str  # test error, %
    dataset: str = "mnist"
    extra: Callable[[Sequential, dict[str, list[float]], Any], str] | None = None


def tutorial(activation: str, input: Input, recipe: Recipe, seed: int) -> Sequential:
    """LeNet-5 as the PyTorch tutorials have it: a 32x32 input in [-1, 1], and default weights."""
    first, *rest = models.lenet5(activation=activation).layers
    layers = [dataclasses.replace(first, padding=0), *rest]
    return Sequential(layers, (1, 28, 28), seed=seed, input=input, recipe=recipe)


def keras_lenet(seed: int) -> Sequential:
    like = models.mlp()
    layers = models.lenet5(activation="sigmoid").layers
    return Sequential(layers, seed=seed, init="glorot", input=like.input, recipe=like.recipe)


def rejection(model: Sequential, history: Any, test: Any) -> str:
    share = model.rejection(*test).rejected_for(0.01)
    return f"{share:.1%} rejected for 1% error (published 12.1%)"


def epoch_losses(model: Sequential, history: dict[str, list[float]], test: Any) -> str:
    losses = " ".join(f"{loss:.3f}" for loss in history["loss"])
    return f"losses {losses} (published 0.293 0.096 0.063 0.047 0.039)"


RESIZED = Input(2, -1, resize=(32, 32))
EXPERIMENTS = {
    "lenet5_1998": Experiment(models.lenet5_1998, "0.95"),
    "lenet5_1998-distorted": Experiment(partial(models.lenet5_1998, distort=True), "0.8"),
    "lenet1": Experiment(models.lenet1, "1.7"),
    "lenet1-textbook": Experiment(partial(models.lenet1, textbook=True), "-"),
    "zipcode_1989": Experiment(models.zipcode_1989, "5.0", "usps", rejection),
    "lenet5": Experiment(models.lenet5, "-"),
    "lenet5-distorted": Experiment(partial(models.lenet5, distort=True), "-"),
    "tutorial-relu": Experiment(
        partial(tutorial, "relu", RESIZED, Recipe(10, 64, optim.SGD(0.01))), "3.6"
    ),
    "tutorial-tanh": Experiment(
        partial(tutorial, "tanh", RESIZED, Recipe(5, 64, optim.Adam(0.001))),
        "1.59",
        extra=epoch_losses,
    ),
    "keras-mlp": Experiment(models.mlp, "13.6"),
    "keras-lenet5": Experiment(keras_lenet, "6.1"),
    "keras-convnet": Experiment(models.convnet, "3.2"),
}


def run(experiment: Experiment, seeds: int, images: int | None) -> dict[str, Any]:
    (x, y), test = pylenet.datasets.load(experiment.dataset)
    errors, seconds, notes = [], [], []
    for seed in range(seeds):
        model, start = experiment.build(seed), time.perf_counter()
        history = model.fit(x[:images], y[:images], verbose=False)
        seconds.append(time.perf_counter() - start)
        errors.append(100 - 100 * model.evaluate(*test).accuracy)
        if experiment.extra:
            notes.append(f"seed {seed}: {experiment.extra(model, history, test)}")
    return {"published": experiment.published, "errors": errors, "seconds": seconds, "notes": notes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXPERIMENTS)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--images", type=int, help="train on only so many, for a smoke run")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the figures here")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - EXPERIMENTS.keys():
        parser.error(f"unknown: {', '.join(unknown)}; the names are {', '.join(EXPERIMENTS)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")

    print(f"{'Test error, %':<23}{'published':>10}{'mean':>7}  {'range':<13}{'a run':>8}")
    results = {}
    for name in arguments.names or EXPERIMENTS:
        try:
            results[name] = result = run(EXPERIMENTS[name], arguments.seeds, arguments.images)
        except (OSError, ValueError) as error:
            parser.exit(1, f"{name}: {error}\n")
        errors = result["errors"]
        spread = f"{min(errors):.2f}-{max(errors):.2f}"
        seconds = statistics.mean(result["seconds"])
        figures = f"{statistics.mean(errors):7.2f}  {spread:<13}{seconds:6.1f} s"
        print(
            f"{name:<23}{result['published']:>10}{figures}",
            *result["notes"],
            sep="\n    ",
            flush=True,
        )
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
