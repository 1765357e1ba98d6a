"""The `plot` command, which saves one of the pictures in `pylenet.plot`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from pylenet import plot

from .._files import write_atomically
from .._settings import choice, whole
from .command import (
    DATA_HELP,
    MODEL_HELP,
    Commands,
    Result,
    add_command,
    add_data_options,
    printable,
)
from .files import check_output, images, labelled, open_model, open_model_or_preset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ON_TEST_IMAGES = {
    "predictions": "draw two test images of each class, with label and prediction",
    "confusion": "draw the confusion matrix",
    "mistakes": "draw the wrong answers that the model was surest of",
}


def register(commands: Commands) -> None:
    plots = commands.add_parser(
        "plot",
        help="draw learning curves, filters, maps, predictions or mistakes",
        description="Save a picture. 'pylenet train --plots DIR' saves every kind at once.",
    )
    kinds = plots.add_subparsers(title="kinds", dest="kind", metavar="KIND", required=True)

    def kind(name: str, purpose: str, example: str) -> argparse.ArgumentParser:
        parser = add_command(kinds, name, _plot, purpose, f"plot {name} {example}")
        help = f"a .png, .svg or .pdf file (default: {name}.png)"
        parser.add_argument(
            "-o", "--output", type=Path, default=f"{name}.png", metavar="FILE", help=help
        )
        if name != "curves":
            parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
        if name not in ("curves", "filters"):
            add_data_options(parser)
        return parser

    add = kind("curves", "draw loss and accuracy by epoch", "plots/history.json").add_argument
    add("history", metavar="HISTORY", help="train's --json output, or history.json from --plots")

    example = "tuned.safetensors --before lenet.safetensors"
    add = kind("filters", "draw a layer's filters, before and after training", example).add_argument
    add("--before", metavar="MODEL", help="an earlier model, or a preset as seed 0 starts it")
    add("--layer", type=int, metavar="N", help="its position in the summary (default: the first)")

    add = kind("maps", "draw every layer's maps for one image", "lenet.onnx 7.png").add_argument
    add("data", metavar="INPUT", help="an image file, or data as for 'pylenet evaluate'")
    add("--index", type=int, default=0, metavar="N", help="which test image (default: 0)")

    for name, purpose in ON_TEST_IMAGES.items():
        add = kind(name, purpose, "lenet.safetensors mnist").add_argument
        add("data", metavar="DATA", help=DATA_HELP)


def save(figure: "Figure", path: Path) -> None:
    write_atomically(path, plot._rendered(figure, path.suffix[1:].lower()))


def _plot(args: argparse.Namespace) -> Result:
    choice("the picture's suffix", args.output.suffix.lower(), [".png", ".svg", ".pdf"])
    inputs = (getattr(args, name, None) for name in ("model", "before", "data", "history"))
    check_output(args.output, *inputs)
    save(_curves(args.history) if args.kind == "curves" else _of_model(args), args.output)
    facts = {"kind": args.kind, "output": str(args.output)}
    return Result(facts, [f"Saved {printable(args.output)}"])


def _curves(path: str) -> "Figure":
    try:
        run = json.loads(Path(path).read_bytes())
        return plot.learning_curves(run.get("history", run) if isinstance(run, dict) else {})
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a history from 'pylenet train': {error}") from None


def _of_model(args: argparse.Namespace) -> "Figure":
    model = open_model(args.model, getattr(args, "normalize", None))
    if args.kind == "filters":
        before = None if args.before is None else open_model_or_preset(args.before)
        return plot.filters(model, before, args.layer)
    if args.kind == "maps":
        x = images(args.data, args, model)
        return plot.maps(model, x[whole("--index", args.index, 0, len(x) - 1)])
    train, test = labelled(args, model)
    figure: Figure = getattr(plot, args.kind)(model, *(test or train))
    return figure
