"""What a command is: a parser, and a function from its arguments to a `Result`."""

import argparse
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from pylenet import datasets

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

MODEL_HELP = "a model file: .onnx, or one that pylenet saved"
DATA_HELP = (
    f"a data set's name ({', '.join(datasets.names())}), a .csv or .npz file, or a "
    "folder of IDX files, of one subfolder per class, or of images with a labels.csv"
)


class Result(NamedTuple):
    facts: dict[str, Any]  # for --json
    lines: Iterable[str]  # otherwise
    failures: Sequence[str] = ()  # inputs that were passed over

    def json(self) -> str:
        return json.dumps(_finite(self.facts), allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(value: object) -> str:
    """Escapes what would break a line or a column, or steer the terminal."""
    text = str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], Result],
    purpose: str,
    *examples: str,
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="\n  pylenet ".join(["examples:", *examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run, parser=parser)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading data").add_argument
    help = "where a CSV's labels are, if that is unclear: a name, a position from 0, first or last"
    add("--label-column", type=_column, metavar="COLUMN", help=help)
    help = "resize image files to this, or fold a CSV's rows so: 20x32, 3x32x32 or 32x32x3"
    add("--shape", type=sizes, metavar="SHAPE", help=help)
    help = "give the model (pixel / 255 - MEAN) / STD, as an .onnx graph may expect"
    add("--normalize", type=float, nargs=2, metavar=("MEAN", "STD"), help=help)


def sizes(text: str) -> tuple[int, ...]:
    return tuple(int(word) for word in text.split("x"))


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def add_hardware(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    add("--threads", type=int, metavar="N", help="default: the CPUs this process may use")
