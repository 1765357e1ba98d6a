"""The `pylenet` command: turns arguments into calls of the public API, and errors into one line."""

import argparse
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import pylenet
from pylenet import datasets


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default the process's arguments); return the exit status."""
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (ValueError, OSError, MemoryError, pylenet.DeviceError) as error:
        print("pylenet: error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pylenet: interrupted", file=sys.stderr)
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pylenet: error: {message} (see '{self.prog} --help')\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pylenet", description="LeNet-class networks on hand-written kernels.")
    parser.add_argument("--version", action="version", version=f"pylenet {pylenet.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)

    train = commands.add_parser("train", help="train LeNet-5 and print its test accuracy")
    train.set_defaults(run=_train)
    add = train.add_argument
    add("dataset", nargs="?", default="sample", help="sample (bundled, the default) or mnist")
    add("-o", "--output", type=Path, metavar="FILE", help="save the model to this safetensors file")
    add("--epochs", type=int, metavar="N", help="default: 10 on the sample, otherwise 1")
    add("--batch-size", type=int, metavar="N", help="default: the preset's")
    add("--lr", type=float, metavar="RATE", help="peak learning rate (default: the preset's)")
    add(
        "--activation",
        default="relu",
        metavar="NAME",
        help="relu (default), tanh, sigmoid or leaky_relu",
    )
    add("--seed", type=int, default=0, metavar="N", help="for weights and shuffling (default: 0)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    add("--threads", type=int, metavar="N", help="default: the CPUs this process may use")

    info = commands.add_parser("info", help="show the build, instruction set and threads")
    info.set_defaults(run=_info)
    return parser


def _train(args: argparse.Namespace) -> None:
    if args.output is not None:
        _check_writable(args.output)
    if args.threads is not None:
        pylenet.set_num_threads(args.threads)
    model = pylenet.models.lenet5(seed=args.seed, activation=args.activation, device=args.device)
    optimizer = None if args.lr is None else dataclasses.replace(model.recipe.optimizer, lr=args.lr)

    (x, y), (x_test, y_test) = datasets.load(args.dataset)
    if args.dataset == "sample":
        epochs, title = 10, "the bundled MNIST sample (offline; full set: pylenet train mnist)"
    else:
        epochs, title = 1, args.dataset
    if args.epochs is not None:
        epochs = args.epochs
    print(f"Training LeNet-5 on {len(x):,} images of {title}", flush=True)

    start = time.perf_counter()
    model.fit(x, y, epochs=epochs, batch_size=args.batch_size, optimizer=optimizer)
    seconds = time.perf_counter() - start
    accuracy = model.evaluate(x_test, y_test).accuracy
    print(f"Test accuracy: {accuracy:.2%} on {len(x_test):,} images, trained in {seconds:.2f} s")

    if args.output is not None:
        model.save(args.output)
        print(f"Saved {args.output}")


def _check_writable(path: Path) -> None:
    """Refuse an output path now, so that a typo does not cost a training run."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise OSError(f"cannot write {path}: it exists and is not a writable file")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def _info(_: argparse.Namespace) -> None:
    for key, value in pylenet.info().items():
        print(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
