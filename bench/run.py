"""The benchmark's command line: `python bench/run.py` prints the headline figures, `--all` all."""

import argparse
import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import contenders
import epochs
import sections
import shapes
from report import Report
from timing import Options
from workflows import workflows

import pylenet

HEADLINE = {
    "training": sections.training,
    "inference": sections.inference,
    "scaling": sections.scaling,
    "adam": epochs.adam,
    "mnist": epochs.mnist,
    "workflows": workflows,
}
SECTIONS = HEADLINE | {
    "presets": shapes.presets,
    "random": shapes.random_networks,
    "kernels": shapes.kernels,
    "distortions": epochs.distortions,
    "growth": epochs.growth,
    "sharing": epochs.sharing,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time pylenet beside NumPy and installed peers.")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the figures here")
    parser.add_argument("--threads", type=int, default=pylenet.get_num_threads())
    parser.add_argument("--chart", type=Path, metavar="PATH", help="draw the ratios of --all")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--only", nargs="+", choices=SECTIONS, default=list(HEADLINE))
    which.add_argument("--all", action="store_true", help="every preset, shape and kernel too")
    parser.add_argument("--seed", type=int, default=0, help="draws the random networks")
    parser.add_argument("--quick", action="store_true", help="a smoke run; its times mean little")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile (slow)")
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if arguments.seed < 0:
        parser.error("--seed must be at least 0")
    if arguments.chart and not (arguments.all and find_spec("matplotlib")):
        parser.error('--chart needs --all, and matplotlib from ".[plot]"')
    for path in arguments.json, arguments.chart:
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} for {path.name}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    options = Options(arguments.threads, arguments.quick, arguments.compile, arguments.seed)
    pylenet.set_num_threads(options.threads)
    with suppress(ImportError):  # without it, NumPy's BLAS keeps its own thread count
        from threadpoolctl import threadpool_limits

        threadpool_limits(options.threads, user_api="blas")

    libraries, skipped = contenders.load(options)
    report = Report(options, libraries, skipped)
    for name in SECTIONS if arguments.all else arguments.only:
        SECTIONS[name](report, libraries, options)
    report.summarise()
    if arguments.json:
        arguments.json.write_text(json.dumps(report.figures, indent=2) + "\n")
    if arguments.chart:
        import chart

        chart.draw(report.figures, arguments.chart)


if __name__ == "__main__":
    main()
