"""The `pylenet` command: parses arguments, prints a command's result, and makes errors one line."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import pylenet

from .._extras import MissingExtraError
from . import applying, describing, plotting, reading, training
from .command import Result, printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default the process's arguments); return the exit status."""
    try:
        try:
            return _run(_arguments(argv))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 141
    except (ValueError, OSError, MemoryError, MissingExtraError, pylenet.DeviceError) as error:
        _complain(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        print("pylenet: interrupted", file=sys.stderr)
        return 130


def _run(args: argparse.Namespace) -> int:
    if getattr(args, "threads", None) is not None:
        pylenet.set_num_threads(args.threads)
    result: Result = args.run(args)
    for failure in result.failures:
        _complain(failure)
    for line in [result.json()] if args.json else result.lines:
        print(line)
    return 1 if result.failures else 0


def _complain(message: str) -> None:
    print("pylenet: error:", *map(printable, message.splitlines()), file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message} (see '{self.prog} --help')")
        self.exit(2)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="pylenet",
        description="LeNet-class networks on hand-written kernels.",
        epilog="Start with 'pylenet train'. Each command has its own --help, and takes --json.",
    )
    parser.add_argument("--version", action="version", version=f"pylenet {pylenet.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (training, applying, reading, plotting, describing):
        module.register(commands)
    args, rest = parser.parse_known_args(argv)
    if "inputs" in args and not any(word.startswith("-") for word in rest):
        args.inputs += rest  # argparse ends a list of files at the first option
    elif rest:
        args.parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args
