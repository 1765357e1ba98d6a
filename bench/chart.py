"""Draws one run's ratios: a dot for each case, in a row for each kind of work."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

TICKS = [0.5, 1, 2, 3, 5, 10, 20, 50, 100]


def ratios(figures: dict[str, Any]) -> dict[str, list[float]]:
    """pylenet's speed over the fastest peer's, with all the threads."""
    rows, threads = defaultdict(list), figures["setup"]["threads"]
    names = {"random": "train random networks", "kernels": "ops"}
    for section in "presets", "random", "kernels":
        for label, entries in figures["sections"].get(section, {}).get("timings", {}).items():
            peers = [entry["ratio"] for entry in [*entries.values()][1:]]
            if peers and (section != "presets" or label.endswith(f"threads {threads}")):
                rows[names.get(section) or label.partition(",")[0]].append(min(peers))
    return dict(sorted(rows.items(), key=lambda row: row[0].split()[0], reverse=True))


def draw(figures: dict[str, Any], path: Path) -> None:
    rows, setup = ratios(figures), figures["setup"]
    figure = Figure(figsize=(8, 1.3 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = {"train": "tab:blue", "predict": "tab:orange", "ops": "tab:green"}
    for name, values in rows.items():
        axes.scatter(values, [name] * len(values), 22, colours[name.split()[0]], alpha=0.6, lw=0)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel("pylenet's speed over the fastest peer's; a dot for each batch size or shape")
    axes.set_title(f"{setup['cpu']}, {setup['isa']}, threads: {setup['threads']}", fontsize=10)
    figure.savefig(path, dpi=110)
