"""The benchmark's command line: `python bench/run.py` runs every section and prints the figures."""

import argparse
import json
from contextlib import suppress
from pathlib import Path

import contenders
import sections
from report import Report
from timing import Options
from workflows import workflows

import pylenet

SECTIONS = {
    "kernels": sections.kernels,
    "training": sections.training,
    "inference": sections.inference,
    "scaling": sections.scaling,
    "adam": sections.adam,
    "mnist": sections.mnist,
    "workflows": workflows,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time pylenet beside NumPy and installed peers.")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the figures here")
    parser.add_argument("--threads", type=int, default=pylenet.get_num_threads())
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="a smoke run; its times mean little")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile (slow)")
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    options = Options(arguments.threads, arguments.quick, arguments.compile)
    pylenet.set_num_threads(options.threads)
    with suppress(ImportError):  # without it, NumPy's BLAS keeps its own thread count
        from threadpoolctl import threadpool_limits

        threadpool_limits(options.threads, user_api="blas")

    libraries, skipped = contenders.load(options)
    report = Report(options, libraries, skipped)
    for name in arguments.only:
        SECTIONS[name](report, libraries, options)
    report.summarise()
    if arguments.json:
        arguments.json.write_text(json.dumps(report.figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
