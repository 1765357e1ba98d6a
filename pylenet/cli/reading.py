"""The commands that read real pictures: `read`, `train-reader`, and `predict` with no model."""

import argparse
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pylenet

from .._files import write_atomically
from .._settings import real
from ..datasets.listing import read_listing
from .command import Commands, Result, add_command, printable
from .files import check_output, images_in

Facts = dict[str, Any]
Read = Callable[[str], tuple[Facts, Callable[[], Any]]]  # also gives a picture, on demand


def register(commands: Commands) -> None:
    examples = "read cheque.jpg", "read scans/ --length 5 --json", "read page.png --annotate out/"
    purpose = "read the handwritten or printed numbers in pictures"
    add = add_command(commands, "read", _read, purpose, *examples).add_argument
    add("inputs", nargs="+", metavar="IMAGE", help="image files, or folders of them")
    add("--reader", "--model", metavar="FILE", help="from train-reader (default: the bundled one)")
    help = "mark lines less sure than this as rejected (default: 0.5)"
    add("--threshold", type=float, metavar="P", help=help)
    add("--length", type=int, metavar="N", help="each line has this many digits")
    add("--pattern", metavar="REGEX", help="each line matches this, marks included")
    add("--allowed", nargs="+", metavar="TEXT", help="each line is one of these")
    add("--allowed-from", type=Path, metavar="FILE", help="or one of this file's lines")
    add("--annotate", type=Path, metavar="DIR", help="write each picture here, with its boxes")
    _add_shared(add)

    purpose = "fine-tune the reader on your own pictures, from their strings alone"
    example = "train-reader labels.csv -o reader.safetensors"
    add = add_command(commands, "train-reader", _train, purpose, example).add_argument
    add("labels", type=Path, metavar="LABELS.csv", help="rows of file,label, beside the pictures")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the new reader")
    add("--from", dest="reader", metavar="FILE", help="start from this reader, not the bundled one")
    add("--label-column", metavar="NAME", help="if several columns could be the labels")
    add("--held-out", type=float, default=0.12, metavar="SHARE", help="to test on (default: 0.12)")
    add("--steps", type=int, metavar="N", help="default: 400, and 4 for each picture")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    _add_shared(add)


def _add_shared(add: Callable[..., Any]) -> None:
    help = "which bundled reader (default: sliding, the better)"
    add("--method", choices=["sliding", "segmenting"], default="sliding", help=help)
    add("--threads", type=int, metavar="N", help="default: the CPUs this process may use")


def _each_image(
    inputs: list[str], folder: Path | None, read: Read
) -> tuple[list[Facts], list[Facts]]:
    """What `read` says of each image, and the errors. Its pictures go in `folder`."""
    paths = [p for name in inputs for p in (os.path.isdir(name) and images_in(name)) or [name]]
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    rows, errors, taken = [], [], {os.path.realpath(path) for path in paths}
    for path in paths:
        try:
            facts, picture = read(path)
            rows.append({"input": path, **facts})
            if folder:
                stem = f"{folder / Path(path).stem}-read"
                names = (f"{stem}{f'-{n}' * (n > 1)}.png" for n in range(1, len(taken) + 2))
                target = next(name for name in names if os.path.realpath(name) not in taken)
                taken.add(os.path.realpath(target))
                picture().save(png := io.BytesIO(), "PNG")
                write_atomically(target, png.getvalue())
                rows[-1]["picture"] = target
        except (ValueError, OSError) as error:
            message = str(error) if path in str(error) else f"{path}: {error}"
            errors.append({"input": path, "error": message})
    return rows, errors


def predict_digits(inputs: list[str], seen: Path | None) -> Result:
    read_digit = pylenet.read_digit
    from PIL import Image

    def read(path: str) -> tuple[Facts, Callable[[], Any]]:
        digit = read_digit(path)
        facts = {"index": None, "label": digit.text, "probability": digit.confidence}
        return facts, lambda: Image.fromarray(digit.image.repeat(8, 0).repeat(8, 1))

    rows, errors = _each_image(inputs, seen, read)
    lines = (f"{printable(r['input'])}\t{r['label']}\t{r['probability']:.4f}" for r in rows)
    return Result({"predictions": rows, "errors": errors}, lines, [e["error"] for e in errors])


def _read(args: argparse.Namespace) -> Result:
    reading, allowed = pylenet.reading, args.allowed
    threshold = real(
        "--threshold", reading.THRESHOLD if args.threshold is None else args.threshold, 0, 1
    )
    if args.allowed_from:
        allowed = [*(allowed or []), *args.allowed_from.read_text("utf-8-sig").split()]
    constraints = {"length": args.length, "pattern": args.pattern, "allowed": allowed}
    reader = reading.Reader.load(args.reader, args.method)
    reader.read([[0]], **constraints)  # a bad constraint is one error, not one for each image

    def described(part: Any) -> Facts:
        facts = {name: getattr(part, name) for name in ("text", "digits", "confidence", "boxes")}
        facts["rejected"] = bool(part.text) and part.confidence < threshold
        return facts | {
            "alternatives": [{"text": t, "probability": p} for t, p in part.alternatives]
        }

    def read(path: str) -> tuple[Facts, Callable[[], Any]]:
        page = reader.read(path, **constraints)
        facts = described(page) | {"lines": [*map(described, page.lines)]}
        return facts, lambda: reading.annotate(path, page, threshold)

    rows, errors = _each_image(args.inputs, args.annotate, read)
    lines = (
        f"{printable(row['input'])}\t{line['text']}\t{line['confidence']:.4f}"
        + "\trejected" * line["rejected"]
        for row in rows
        for line in row["lines"] or [row]
    )
    return Result({"readings": rows, "errors": errors}, lines, [e["error"] for e in errors])


def _train(args: argparse.Namespace) -> Result:
    reading, began = pylenet.reading, time.perf_counter()
    labels = read_listing(args.labels, args.label_column)
    check_output(args.output, str(args.labels), args.reader, *map(str, labels))
    start = reading.Reader.load(args.reader, args.method)
    options = {"steps": args.steps, "held_out": args.held_out, "seed": args.seed}
    reader, report = reading.train_reader([*labels], [*labels.values()], start, **options)
    reader.save(args.output)

    curve, seconds = report.curve, time.perf_counter() - began
    places = {int((curve.rejected >= share).argmax()) for share in (0, 0.05, 0.1, 0.17, 0.3, 0.5)}
    columns = {
        "threshold": curve.thresholds.clip(0, 1),
        "rejected": curve.rejected,
        "error": curve.error,
    }
    points = [{name: float(column[i]) for name, column in columns.items()} for i in sorted(places)]
    lines = [
        f"Trained on {report.trained:,} pictures in {seconds:.0f} s",
        f"Accuracy on {report.held_out:,} held out: {report.accuracy:.1%}, "
        f"from {report.accuracy_before:.1%} before",
        "Threshold  Rejected  Error among the rest",
        *(f"{p['threshold']:9.3f}{p['rejected']:10.1%}{p['error']:7.1%}" for p in points),
        f"Saved {printable(args.output)}",
    ]
    facts = report._asdict() | {"curve": points, "seconds": seconds, "output": str(args.output)}
    return Result(facts, lines)
