"""The commands that run a model on images: `evaluate` and `predict`."""

import argparse
import os
from pathlib import Path
from typing import Any

from pylenet import Sequential, datasets

from .command import (
    DATA_HELP,
    MODEL_HELP,
    Commands,
    Result,
    add_command,
    add_data_options,
    add_hardware,
    printable,
)
from .files import images, images_in, is_image, labelled, open_model
from .reading import predict_digits


def register(commands: Commands) -> None:
    purpose = "print a model's accuracy and loss on the test split, or on all there is"
    parser = add_command(commands, "evaluate", _evaluate, purpose, "evaluate lenet.onnx mnist")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_data_options(parser)
    add_hardware(parser)

    parser = add_command(
        commands,
        "predict",
        _predict,
        "print each image's name, label and probability",
        "predict photo.jpg",
        "predict lenet.safetensors 7.png more/",
        "predict --model lenet.onnx test.csv --json",
    )
    parser.usage = "%(prog)s [options] [MODEL | --model MODEL] INPUT [INPUT ...]"
    help = "image files, folders of them, or data such as a .csv, with or without labels"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=help)
    help = f"{MODEL_HELP}. Without one, a bundled model reads the one digit in each picture"
    parser.add_argument("--model", metavar="MODEL", help=help)
    help = "with the bundled model, write here what the network saw of each picture"
    parser.add_argument("--seen", type=Path, metavar="DIR", help=help)
    add_data_options(parser)
    add_hardware(parser)


def _evaluate(args: argparse.Namespace) -> Result:
    model = open_model(args.model, args.normalize).to(args.device)
    train, test = labelled(args, model)
    x, y = test or train
    loss, accuracy = model.evaluate(x, y)
    facts = {"accuracy": accuracy, "loss": loss, "images": len(x)}
    scope = f"{len(x):,} test images" if test else f"all {len(x):,} images (no test split)"
    line = f"Accuracy: {accuracy:.2%} on {scope}, loss {loss:.4f}"
    return Result(facts | {"split": "test" if test else "all"}, [line])


def _predict(args: argparse.Namespace) -> Result:
    if args.model is None and (is_image(args.inputs[0]) or os.path.isdir(args.inputs[0])):
        if args.device != "cpu":
            args.parser.error("the bundled model runs on the CPU")
        return predict_digits(args.inputs, args.seen)
    if args.seen:
        args.parser.error("--seen is for the bundled model")
    path, *inputs = args.inputs if args.model is None else [args.model, *args.inputs]
    if not inputs:
        args.parser.error("give a model and at least one input")
    model = open_model(path, args.normalize).to(args.device)
    rows: list[dict[str, Any]] = []
    errors = []
    waiting = inputs[::-1]
    while waiting:
        source = waiting.pop()
        try:
            if (
                source not in datasets.names()
                and os.path.isdir(source)
                and (found := images_in(source))
            ):
                waiting += found[::-1]
            else:
                rows += _answers(args, model, source)
        except (ValueError, OSError) as error:
            message = str(error) if source in str(error) else f"{source}: {error}"
            errors.append({"input": source, "error": message})
    facts = {"predictions": rows, "errors": errors}
    return Result(facts, map(_line, rows), [error["error"] for error in errors])


def _answers(args: argparse.Namespace, model: Sequential, source: str) -> list[dict[str, Any]]:
    chances, single = model.predict_proba(images(source, args, model)), is_image(source)
    classes = model.classes or range(chances.shape[1])
    best = zip(chances.argmax(1).tolist(), chances.max(1).tolist(), strict=True)
    return [
        {"input": source, "index": None if single else i, "label": classes[c], "probability": p}
        for i, (c, p) in enumerate(best)
    ]


def _line(row: dict[str, Any]) -> str:
    name = row["input"] if row["index"] is None else f"{row['input']}[{row['index']}]"
    return f"{printable(name)}\t{printable(row['label'])}\t{row['probability']:.4f}"
