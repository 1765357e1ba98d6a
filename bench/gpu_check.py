"""Builds, tests, sanitises and times the CUDA back end, with no network and no data folder.

Each stage is a process of its own with a time limit, so one that fails does not stop the rest.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TIMED = ("kernels", "training", "inference")
# Seconds. Together they are under eight minutes.
LIMITS = {"build": 110, "parity": 90, "memcheck": 45, "racecheck": 60}
LIMITS |= {"kernels": 45, "training": 75, "inference": 45}


def command(stage: str, work: Path, emulate: bool) -> list[Any]:
    """Raises FileNotFoundError if the stage has to be skipped."""
    inside = [
        sys.executable,
        __file__,
        "--json",
        work / "rows.json",
        *["--emulate"] * emulate,
        "--stage",
    ]
    if stage == "build" and not emulate:
        options = [
            "-Ccmake.define.PYLENET_CUDA=ON",
            "-Ccmake.define.CMAKE_CUDA_ARCHITECTURES=native",
        ]
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
        return [*pip, "--no-build-isolation", "--target", work / "site", *options, ROOT]
    if stage == "parity":
        files = [f"tests/test_{name}.py" for name in ("kernels", "engine", "papers", "cuda")]
        chosen = "cuda-emulated-reversed and lenet5_convolutions" if emulate else "cuda-gpu"
        return [sys.executable, "-m", "pytest", "-q", *files, "-k", chosen]
    if stage.endswith("check"):
        if emulate:
            return [*inside, "exercise"]  # at least the program that the sanitizer would run
        if not (tool := shutil.which("compute-sanitizer")):
            raise FileNotFoundError("compute-sanitizer is not on the path")
        return [tool, "--tool", stage, "--error-exitcode", "1", *inside, "exercise"]
    return [*inside, stage]


def run(arguments: list[Any], work: Path, limit: int) -> tuple[bool, str]:
    """Whether the command succeeded, and its output."""
    path = os.pathsep.join(filter(None, [str(work / "site"), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        arguments,
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, KeyboardInterrupt):
                raise
            output = f"{process.communicate()[0]}\nstopped after {limit} s"
    return process.returncode == 0, output


def verdict(stage: str, succeeded: bool, output: str) -> str:
    if stage.endswith("check") and re.search("device not supported", output, re.IGNORECASE):
        return "skipped"
    if stage == "parity" and not re.search(r"\d+ passed", output):
        return "failed"  # every test skipped
    return "passed" if succeeded else "failed"


def run_stage(stage: str, work: Path, emulate: bool) -> dict[str, Any]:
    start, rows = time.perf_counter(), work / "rows.json"
    rows.write_text("[]")
    try:
        succeeded, output = run(command(stage, work, emulate), work, LIMITS[stage])
        status = verdict(stage, succeeded, output)
        if emulate and stage.endswith("check") and succeeded:
            status, output = "skipped", "the sanitizer needs a GPU; its program ran without it"
    except FileNotFoundError as error:
        status, output = "skipped", str(error)
    print(f"{stage}: {status}", *[output[-3000:]] * (status != "passed"), sep="\n", flush=True)
    seconds = time.perf_counter() - start
    return {
        "status": status,
        "seconds": seconds,
        "output": output[-3000:],
        "rows": json.loads(rows.read_text()),
    }


def inside_stage(stage: str, rows_file: Path, emulate: bool) -> None:
    import gpu_timing

    context: Any = contextlib.nullcontext()
    if emulate:
        sys.path.append(str(ROOT / "tests"))
        import emulator

        context = emulator.emulated()
    with context:
        if stage == "exercise":
            gpu_timing.exercise()
        elif stage in TIMED:
            rows = []
            for row in getattr(gpu_timing.Timer(emulate), stage)():
                rows.append(row)
                rows_file.write_text(json.dumps(rows))  # so that a later failure loses nothing


def print_table(stages: dict[str, Any], device: str) -> None:
    print(f"\n{device}\n")
    for name, stage in stages.items():
        print(f"{name:<10}{stage['status']:<8}{stage['seconds']:5.0f} s")
    print("\nRatios above 1x favour pylenet. pylenet and plain PyTorch compute in true float32.")
    for row in (row for name in TIMED for row in stages[name]["rows"]):
        if not row["images"] and not re.search("conv2d|C5 dense", row["label"]):
            continue  # the JSON has every kernel
        (_, ours), *peers = row["timings"].items()
        seconds = ours["seconds"]
        rate = f"{row['images'] / seconds:14,.0f} images/s" if row["images"] else " " * 23
        ratios = "".join(f"  {entry['seconds'] / seconds:.1f}x {name}" for name, entry in peers)
        ratios += "".join(f"  {name} failed" for name in row["failures"])
        print(f"{row['label']:<36}{seconds * 1e6:10,.1f} us{rate}{ratios}")


def device_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    found = shutil.which(query[0]) and subprocess.run(query, capture_output=True, text=True).stdout
    return (found or "no GPU found").strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("gpu_check.json"), metavar="PATH")
    parser.add_argument("--emulate", action="store_true", help="try the script itself on the CPU")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        inside_stage(arguments.stage, arguments.json, arguments.emulate)
        return 0
    if not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")

    with tempfile.TemporaryDirectory() as work:
        stages = {name: run_stage(name, Path(work), arguments.emulate) for name in LIMITS}
    device = "Emulated on the CPU: times mean nothing" if arguments.emulate else device_name()
    print_table(stages, device)
    arguments.json.write_text(json.dumps({"device": device, "stages": stages}, indent=2) + "\n")
    peer_failed = any(row["failures"] for name in TIMED for row in stages[name]["rows"])
    return int(peer_failed or any(stage["status"] == "failed" for stage in stages.values()))


if __name__ == "__main__":
    sys.exit(main())
