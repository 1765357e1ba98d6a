"""Runs each example as a user would, and checks what it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pylenet

EXAMPLES = Path(__file__).parents[1] / "examples"


def percentages(name, folder):
    """Those that the example prints."""
    done = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(pylenet.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return [float(number) for number in re.findall(r"([\d.]+)%", done.stdout)]


def test_quick_start(tmp_path):
    (accuracy,) = percentages("quick_start", tmp_path)
    assert accuracy > 96


def test_the_lottery_ticket_beats_its_control(tmp_path):
    unpruned, *_, left, ticket, control = percentages("lottery_ticket", tmp_path)
    assert left == 1.6
    assert ticket > unpruned - 3
    assert ticket > control + 1


def test_dask_sweep(tmp_path):
    pytest.importorskip("distributed")
    relu, _, tanh, _ = percentages("dask_sweep", tmp_path)
    assert min(relu, tanh) > 93
