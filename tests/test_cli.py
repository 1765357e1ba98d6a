"""The `pylenet` command: what it prints, what it saves and how it fails."""

import dataclasses
import os
import re
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import pylenet
from pylenet import datasets
from pylenet.cli import main


@pytest.fixture(autouse=True)
def restore_threads():
    threads = pylenet.info()["threads"]
    yield
    pylenet.set_num_threads(threads)


@pytest.fixture
def small_data(monkeypatch):
    """Makes every data set a few hundred images, and returns the training split."""
    data = tuple((x[:256], y[:256]) for x, y in datasets.load("sample"))
    monkeypatch.setattr(datasets, "load", lambda name, **_: data)
    return data[0]


def printed_accuracy(out):
    return float(re.search(r"Test accuracy: ([\d.]+)% .* [\d.]+ s", out)[1])


def error_line(capsys):
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("pylenet: error: ")
    return line


def same_weights(a, b):
    weights = b.state_dict()
    return all(np.array_equal(value, weights[key]) for key, value in a.state_dict().items())


def test_train_uses_the_sample_and_saves_the_model(tmp_path, capsys):
    path = tmp_path / "lenet.safetensors"
    assert main(["train", "-o", str(path)]) == 0
    out = capsys.readouterr().out
    assert "sample" in out and "offline" in out
    assert printed_accuracy(out) > 97
    accuracy = pylenet.load(path).evaluate(*datasets.load("sample")[1]).accuracy
    assert printed_accuracy(out) == pytest.approx(100 * accuracy, abs=0.01)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not os.environ.get("PYLENET_DATA"), reason="needs MNIST in PYLENET_DATA")
def test_train_mnist(monkeypatch, capsys):
    monkeypatch.setattr("pooch.retrieve", Mock(side_effect=OSError("tests do not download")))
    assert main(["train", "mnist"]) == 0
    out = capsys.readouterr().out
    assert "60,000" in out and "sample" not in out
    assert printed_accuracy(out) > 98.7


def test_defaults_are_the_preset(small_data, tmp_path):
    assert main(["train", "-o", str(tmp_path / "model")]) == 0
    model = pylenet.models.lenet5(seed=0)
    model.fit(*small_data, epochs=100)
    assert same_weights(model, pylenet.load(tmp_path / "model"))


def test_options_reach_the_model(small_data, tmp_path):
    options = "--epochs 2 --batch-size 16 --lr 0.003 --activation tanh --seed 7 --threads 3"
    assert main(["train", *options.split(), "-o", str(tmp_path / "model")]) == 0
    assert pylenet.info()["threads"] == 3
    model = pylenet.models.lenet5(seed=7, activation="tanh")
    optimizer = dataclasses.replace(model.recipe.optimizer, lr=0.003)
    model.fit(*small_data, epochs=2, batch_size=16, optimizer=optimizer)
    assert same_weights(model, pylenet.load(tmp_path / "model"))


@pytest.mark.parametrize("name", ["no-such-folder/model", "."])
def test_unwritable_output_is_refused_before_any_work(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setattr(datasets, "load", Mock(side_effect=AssertionError("went on to load data")))
    assert main(["train", "-o", str(tmp_path / name)]) == 1
    assert f"cannot write {tmp_path / name}" in error_line(capsys)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("cifar", "sample, mnist"),
        ("--epochs -1", "epochs"),
        ("--batch-size 0", "batch"),
        ("--lr -1", "lr|rate"),
        ("--lr nan", "lr|rate"),
        ("--activation gelu", "gelu"),
        ("--threads -1", "thread"),
    ],
)
def test_bad_value_is_one_line(capsys, options, cause):
    assert main(["train", *options.split()]) == 1
    assert re.search(cause, error_line(capsys))


@pytest.mark.parametrize("argv", [[], ["fly"], ["train", "--epochs", "many"], ["info", "--all"]])
def test_bad_usage_is_one_line(capsys, argv):
    with pytest.raises(SystemExit) as caught:
        main(argv)
    assert caught.value.code == 2
    assert "--help" in error_line(capsys)


def test_divergence_keeps_the_old_file(small_data, tmp_path, capsys):
    path = tmp_path / "model"
    path.write_text("old")
    assert main(["train", "--lr", "1e30", "-o", str(path)]) == 1
    assert "diverge" in capsys.readouterr().err.splitlines()[-1]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt, 130, "pylenet: interrupted\n"),
        (OSError("two\nlines"), 1, "pylenet: error: two lines\n"),
    ],
)
def test_exit_status(monkeypatch, capsys, error, status, message):
    monkeypatch.setattr(datasets, "load", Mock(side_effect=error))
    assert main(["train"]) == status
    assert capsys.readouterr().err == message


def test_info(capsys):
    assert main(["info"]) == 0
    shown = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    info = pylenet.info()
    assert shown.pop("available_isas").split(", ") == info["available_isas"]
    assert shown == {key: str(value) for key, value in info.items() if key != "available_isas"}


def test_version_through_python_m():
    out = subprocess.check_output([sys.executable, "-m", "pylenet", "--version"], text=True)
    assert out == f"pylenet {pylenet.__version__}\n"
