"""The `train` command: fits a preset to the data or fine-tunes a model, then tests and saves it."""

import argparse
import dataclasses
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from pylenet import Sequential, models, plot

from .. import _extras
from .._files import write_atomically
from .._labels import stratified_split
from .._settings import real, whole
from .._types import Shape
from .._weights import layer_of
from . import plotting
from .command import (
    DATA_HELP,
    Commands,
    Result,
    add_command,
    add_data_options,
    add_hardware,
    printable,
)
from .files import Split, check_apart, check_output, is_onnx, labelled, open_model

_STEPS, _MOST_EPOCHS = 1000, 100  # of a default run
_TUNING_RATE = 0.25  # of the model's own
_PICTURES = ["curves", "filters", "maps", *plotting.ON_TEST_IMAGES]


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "train",
        _train,
        "train or fine-tune a model, and print its test accuracy",
        "train",
        "train mnist -o lenet.safetensors --plots plots",
        "train photos/ --from lenet.safetensors --patience 5 -o tuned.safetensors",
    )
    add = parser.add_argument
    add("data", nargs="?", default="sample", metavar="DATA", help=f"{DATA_HELP} (default: sample)")
    add("-o", "--output", type=Path, metavar="FILE", help="save the model: safetensors, or .onnx")
    add("--plots", type=Path, metavar="DIR", help="save history.json and six pictures here")
    add_data_options(parser)

    group = parser.add_argument_group("model")
    add = group.add_mutually_exclusive_group().add_argument
    help = f"{', '.join(models.__all__)} (default: lenet5, fitted to the data)"
    add("--model", choices=models.__all__, metavar="PRESET", help=help)
    add("--from", dest="start", metavar="MODEL", help="fine-tune this saved or .onnx model")
    add = group.add_argument
    add("--activation", metavar="NAME", help="lenet5's: relu (default), tanh, sigmoid, leaky_relu")
    help = "with --from, keep these layers as they are, such as 0,3; alone, all but the last"
    add("--freeze", nargs="?", const=[], type=positions, metavar="LAYERS", help=help)

    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, metavar="N", help="default: a paper's own, or about 1,000 steps")
    add("--batch-size", type=int, metavar="N", help="default: the model's")
    help = "peak learning rate (default: the model's, or a quarter of it with --from)"
    add("--lr", type=float, metavar="RATE", help=help)
    add("--distort", action="store_true", help="distort the training images at random")
    help = "hold out this share of the training images, and score it after each epoch"
    add("--validation-split", type=float, metavar="SHARE", help=help)
    help = "stop after N epochs with no better validation loss (split 0.1), and keep the best"
    add("--patience", type=int, metavar="N", help=help)
    help = "held out for testing if the data has no test split (default: 0.2; 0 for no test)"
    add("--test-split", type=float, default=0.2, metavar="SHARE", help=help)
    add("--seed", type=int, default=0, metavar="N", help="for all that is random (default: 0)")
    add_hardware(parser)


def positions(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def _train(args: argparse.Namespace) -> Result:
    _check(args)
    start = None if args.start is None else open_model(args.start, args.normalize)
    preset = None if args.model in (None, "lenet5") else getattr(models, args.model)()
    (x, y), test = labelled(args, start or preset)
    classes = np.unique(y).tolist()
    if test:
        classes += sorted(set(np.unique(test[1]).tolist()) - set(classes))
    model = _fresh(args, x.shape[1:], classes) if start is None else _tuned(args, start, classes)
    if args.distort and not model.recipe.distortion:
        distortion = models.lenet5(distort=True).recipe.distortion
        model.recipe = dataclasses.replace(model.recipe, distortion=distortion)
    held_out = test is None and args.test_split > 0
    if held_out:
        (x, y), test = _split(args, (x, y))

    name = args.start or args.model or "lenet5"
    if not args.json:
        source = args.data
        if source == "sample":
            source = "the bundled MNIST sample (offline; full set: pylenet train mnist)"
        verb = "Fine-tuning" if start else "Training"
        print(printable(f"{verb} {name} on {len(x):,} images of {source}"), flush=True)
    before, began = model.state_dict(), time.perf_counter()
    history = _fit(args, model, (x, y))
    seconds = time.perf_counter() - began
    if args.output is not None:
        (model.to_onnx if is_onnx(args.output) else model.save)(args.output)

    score = model.evaluate(*test) if test else None
    facts = {
        "model": name,
        "data": args.data,
        "classes": model.classes or list(range(model.shapes[-1][0])),
        "train_images": len(x),
        "test_images": len(test[0]) if test else 0,
        "held_out": held_out,
        "epochs": len(history["loss"]),
        "seconds": seconds,
        "loss": score.loss if score else None,
        "accuracy": score.accuracy if score else None,
        "history": history,
        "output": args.output and str(args.output),
        "plots": args.plots and str(args.plots),
    }
    result = Result(facts, _report(args, facts))
    if args.plots is not None:
        _save_plots(args.plots, result, model, before, test or (x, y))
    return result


def _check(args: argparse.Namespace) -> None:
    """Finds, before any work, what would spoil the run at its end."""
    if args.freeze is not None and args.start is None:
        args.parser.error("--freeze needs --from, since an untrained layer is not worth keeping")
    if args.normalize and args.start is None:
        args.parser.error("--normalize needs --from")
    if args.activation and (args.start or args.model not in (None, "lenet5")):
        args.parser.error("--activation is only for a new lenet5")
    whole("--seed", args.seed, 0, 2**64 - 1)
    real("--test-split", args.test_split, 0, 1)
    outputs = [] if args.output is None else [args.output]
    if args.output is not None and is_onnx(args.output):
        _extras.require("onnx", "onnx")
    if args.plots is not None:
        _extras.require("matplotlib", "plot")
        check_apart(args.plots, args.data, args.start)
        args.plots.mkdir(parents=True, exist_ok=True)
        outputs += [args.plots / "history.json", *(args.plots / f"{p}.png" for p in _PICTURES)]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError(f"cannot write {args.output}: --plots writes that file too")
    for path in outputs:
        check_output(path, args.data, args.start)


def _fresh(args: argparse.Namespace, shape: Shape, classes: list[Any]) -> Sequential:
    if len(classes) < 2:
        raise ValueError(f"training needs two classes or more, but {args.data} has only {classes}")
    options = {"seed": args.seed, "device": args.device}
    if args.model in (None, "lenet5"):
        return models.lenet5(
            activation=args.activation or "relu",
            distort=args.distort,
            input_shape=shape,
            classes=len(classes) if classes == list(range(len(classes))) else classes,
            **options,
        )
    if args.model == "lenet5_1998":
        options["distort"] = args.distort
    return _knowing(getattr(models, args.model)(**options), classes)


def _tuned(args: argparse.Namespace, model: Sequential, classes: list[Any]) -> Sequential:
    model.seed = args.seed
    model = _knowing(model, classes)
    model.load_state_dict(model.state_dict())  # forgets the optimiser's state and unfinished runs
    trainable = sorted({layer_of(key) for key in model.state_dict()})
    model.freeze(trainable[:-1] if args.freeze == [] else args.freeze or ())
    if set(trainable) <= set(model.frozen):
        raise ValueError("--freeze leaves no layer to train")
    return model.to(args.device)


def _knowing(model: Sequential, classes: list[Any]) -> Sequential:
    """The model itself if it has an output for each class, or else a copy with new outputs."""
    known = model.classes or range(model.shapes[-1][0])
    return model if {*map(str, classes)} <= {*map(str, known)} else model.with_classes(classes)


def _split(args: argparse.Namespace, data: Split) -> list[Split]:
    try:
        parts = stratified_split(data[1], args.test_split, args.seed)
    except ValueError as error:
        raise ValueError(f"{error}; --test-split 0 trains on them all") from None
    return [(data[0][part], data[1][part]) for part in parts]


def _fit(args: argparse.Namespace, model: Sequential, data: Split) -> dict[str, list[float]]:
    recipe, share, epochs, lr = model.recipe, args.validation_split, args.epochs, args.lr
    if share is None and args.patience is not None:
        share = 0.1
    batch = recipe.batch_size if args.batch_size is None else args.batch_size
    if epochs is None:
        steps = math.ceil(len(data[0]) / whole("--batch-size", batch, 1))
        epochs = min(max(round(_STEPS / steps), 1), _MOST_EPOCHS)
        if args.start is None and recipe.epochs > 1:  # a paper's, or lenet5's for distortions
            epochs = recipe.epochs if recipe.batch_size == 1 else max(epochs, recipe.epochs)
    if lr is None:
        lr = recipe.optimizer.lr * (1 if args.start is None else _TUNING_RATE)
    history = model.fit(
        *data,
        epochs=epochs,
        batch_size=batch,
        optimizer=dataclasses.replace(recipe.optimizer, lr=lr),
        validation_split=share,
        patience=args.patience,
        verbose=sys.stderr.isatty(),
    )
    if args.start is not None:  # or each round of fine-tuning would lower the rate again
        model.recipe = dataclasses.replace(model.recipe, optimizer=recipe.optimizer)
    return history


def _report(args: argparse.Namespace, facts: dict[str, Any]) -> list[str]:
    lines, history, epochs = [], facts["history"], facts["epochs"]
    if "val_loss" in history:
        kept = epochs - 1 if args.patience is None else int(np.argmin(history["val_loss"]))
        accuracy = history["val_accuracy"][kept]
        lines.append(f"Validation accuracy: {accuracy:.2%}, keeping epoch {kept + 1} of {epochs}")
    if facts["held_out"]:
        share = f"{args.test_split * 100:g}% of each class"
        lines.append(f"The data has no test split, so {share} was held out (seed {args.seed})")
    tested = "No test images"
    if facts["test_images"]:
        tested = f"Test accuracy: {facts['accuracy']:.2%} on {facts['test_images']:,} images"
    lines.append(f"{tested}, trained in {facts['seconds']:.2f} s")
    return lines + [f"Saved {printable(path)}" for path in (args.output, args.plots) if path]


def _save_plots(
    folder: Path, result: Result, model: Sequential, before: dict[str, Any], test: Split
) -> None:
    write_atomically(folder / "history.json", f"{result.json()}\n".encode())
    plotting.save(plot.learning_curves(result.facts["history"]), folder / "curves.png")
    plotting.save(plot.filters(model, before), folder / "filters.png")
    plotting.save(plot.maps(model, test[0][0]), folder / "maps.png")
    for kind in plotting.ON_TEST_IMAGES:
        plotting.save(getattr(plot, kind)(model, *test), folder / f"{kind}.png")
