"""Prints the figures as they arrive, and keeps them for JSON."""

import operator
import os
import platform
import re
from collections import Counter
from pathlib import Path
from typing import Any

from contenders import Libraries
from timing import Options, Timing

import pylenet
from pylenet._native import core

RELATIONS = {">=": operator.ge, "<=": operator.le}


class Report:
    """Ratios are an entry's time over the first entry's, so above 1 means pylenet is faster."""

    def __init__(self, options: Options, libraries: Libraries, skipped: dict[str, str]) -> None:
        info = pylenet.info()
        self.peak = max(core.fma_peak(0.05) for _ in range(options.rounds))
        self._threads = options.threads
        setup = {
            "cpu": f"{_cpu_name()}, {os.cpu_count()} logical cores",
            "system": f"{platform.platform()}, Python {platform.python_version()}",
            "compiler": info["compiler"],
            "isa": info["isa"],
            "threads": options.threads,
            "precision": "float32 (NumPy is pylenet.reference, in float64)",
            "fma_peak_gflops": round(self.peak, 1),
            "versions": {name: library.VERSION for name, library in libraries.items()},
            "skipped": skipped,
            "rounds": options.rounds,
        }
        self.figures: dict[str, Any] = {"setup": setup, "quick": options.quick, "sections": {}}
        for key, value in setup.items():
            if isinstance(value, dict):
                value = ", ".join(f"{name} ({text})" for name, text in value.items()) or "none"
            print(f"{key:<17}{value}")
        print("\nTimes are medians +- half the range.")
        print("GFLOP/s count a direct convolution, so a kernel that multiplies less can pass 100%.")
        print("Ratios above 1x favour pylenet. Targets are set for two threads.")
        if options.quick:
            print("This is a smoke run: results are checked, but the times mean little.")

    def section(self, name: str, description: str) -> None:
        self._section = {"description": description, "timings": {}, "values": {}, "targets": []}
        self.figures["sections"][name] = self._section
        print(f"\n== {name}: {description}", flush=True)

    def note(self, text: str) -> None:
        print(f"  {text}", flush=True)

    def row(self, label: str, timings: dict[str, Timing], flops: int) -> dict[str, Any]:
        """One line: the first entry in full, then the ratio to each of the others."""
        entries = self._record(label, timings, flops)
        (_, first), *others = entries.items()
        ratios = "".join(
            f" {entry['ratio']:7.2f}x {name} ({entry['share_of_peak']:.0%})"
            for name, entry in others
        )
        self.note(f"{label:<56}{_speed(first)}{ratios}")
        return entries

    def table(
        self, label: str, timings: dict[str, Timing], flops: int, images: int
    ) -> dict[str, Any]:
        """A line for each entry, whose unit of work is `images` images of `flops` each."""
        self.note(label)
        entries = self._record(label, timings, flops * images)
        for name, entry in entries.items():
            entry["images_per_second"] = rate = images / entry["seconds"]
            self.note(
                f"  {name:<13}{_speed(entry)} {rate:9,.0f} images/s"
                f" {entry['ratio']:7.2f}x  {entry['setting']}"
            )
        return entries

    def value(self, label: str, *values: float) -> None:
        self._section["values"][label] = values
        self.note(f"{label}: {', '.join(f'{value:.2f}' for value in values)}")

    def target(self, label: str, value: float | None, relation: str, goal: float) -> None:
        verdict, figure = "not measured", "-"
        if value is not None:
            verdict, figure = (
                "met" if RELATIONS[relation](value, goal) else "missed",
                f"{value:.2f}",
            )
        self._section["targets"].append(
            {"label": label, "value": value, "relation": relation, "goal": goal, "verdict": verdict}
        )
        self.note(f"-> {label}: {figure} (target {relation} {goal:g}: {verdict})")

    def lowest(self, label: str, values: dict[str, float | None], goal: float) -> None:
        """Holds the worst of many cases to the goal."""
        worst = min(values, key=lambda case: values[case] or 0)
        self.target(f"{label}, at worst ({worst})", values[worst], ">=", goal)

    def summarise(self) -> None:
        sections = self.figures["sections"].values()
        verdicts = Counter(target["verdict"] for part in sections for target in part["targets"])
        if verdicts:
            print("\nTargets:", ", ".join(f"{count} {word}" for word, count in verdicts.items()))

    def _record(self, label: str, timings: dict[str, Timing], flops: int) -> dict[str, Any]:
        first = next(iter(timings.values()))
        peak = self.peak * pylenet.get_num_threads() / self._threads
        self._section["timings"][label] = entries = {
            name: {
                "setting": timing.setting,
                "seconds": timing.seconds,
                "samples": timing.samples,
                "spread": timing.spread,
                "gflops": flops / timing.seconds / 1e9,
                "share_of_peak": flops / timing.seconds / 1e9 / peak,
                "ratio": timing.seconds / first.seconds,
            }
            for name, timing in timings.items()
        }
        return entries


def _speed(entry: dict[str, Any]) -> str:
    return (
        f"{entry['seconds'] * 1e6:11,.1f} us +-{entry['spread']:<4.0%}"
        f" {entry['gflops']:6.1f} GFLOP/s {entry['share_of_peak']:4.0%} of peak"
    )


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return name[1] if name else platform.processor() or platform.machine()
