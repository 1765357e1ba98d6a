"""The command line on a user's own files: every command, and what it must refuse."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pylenet
from pylenet import datasets, models
from pylenet.cli import main
from pylenet.cli.command import Result

COLOURS = ["$blue$", "green", "red"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch, digits, lenet):
    monkeypatch.chdir(tmp_path)
    np.savez("digits.npz", x_train=digits[0], y_train=digits[1])
    lenet.save("lenet.safetensors")


@pytest.fixture(scope="module")
def lenet(digits):
    model = models.lenet5(seed=0)
    model.fit(*digits, epochs=8, verbose=False)
    return model


@pytest.fixture
def run(capsys):
    """Runs a command with --json, and returns what it printed."""

    def run(command, status=0):
        assert main([*command.split(), "--json"]) == status
        out, err = capsys.readouterr()
        assert bool(err) == bool(status)
        return json.loads(out, parse_constant=pytest.fail)

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail, and returns its one line."""

    def refused(command):
        assert main([*command.split(), "--json"]) == 1
        out, err = capsys.readouterr()
        (line,) = err.splitlines()
        assert not out and line.startswith("pylenet: error: ")
        return line

    return refused


def save_image(pixels, path):
    pytest.importorskip("PIL.Image").fromarray(pixels).save(path)


@pytest.fixture
def colours():
    """A folder of 32x32 colour images, with a subfolder for each class."""
    rng = np.random.default_rng(0)
    for channel, name in zip((2, 1, 0), COLOURS, strict=True):
        os.makedirs(f"colours/{name}")
        for i in range(10):
            pixels = rng.integers(0, 128, (32, 32, 3), np.uint8)
            pixels[..., channel] += 127
            save_image(pixels, f"colours/{name}/{i}.png")


def test_a_colour_folder_from_training_to_prediction(colours, run, capsys):
    assert main(["train", "colours", "-o", "model"]) == 0
    out, err = capsys.readouterr()
    assert "20% of each class was held out" in out and "100.00% on 6 images" in out and not err
    summary = run("summary model")
    assert (summary["input_shape"], summary["classes"]) == ([3, 32, 32], COLOURS)
    score = run("evaluate model colours")
    assert (score["accuracy"], score["images"], score["split"]) == (1, 30, "all")
    rows = run("predict model colours")["predictions"]
    assert len(rows) == 30 and all(row["label"] in row["input"] for row in rows)


def test_numeric_labels_are_kept(run, digits):
    np.savez("odd.npz", x_train=digits[0], y_train=np.array([-1, 7, 100])[digits[1] % 3])
    facts = run("train odd.npz --epochs 1 --test-split 0 -o model")
    assert (facts["classes"], facts["train_images"], facts["accuracy"]) == ([-1, 7, 100], 300, None)
    assert {row["label"] for row in run("predict model odd.npz")["predictions"]} <= {-1, 7, 100}


@pytest.mark.parametrize(
    ("count", "options", "epochs"),
    [
        (60_000, "", 1),
        (8000, "", 8),
        (100, "", 100),
        (8000, "--model mlp", 4),
        (8000, "--distort", 80),
        (20, "--model lenet5_1998", 20),
        (8000, "--from lenet.safetensors", 8),
    ],
)
def test_default_epochs(run, monkeypatch, digits, count, options, epochs):
    train = np.broadcast_to(digits[0][0], (count, 28, 28)), np.arange(count) % 10
    monkeypatch.setattr(datasets, "load", lambda *_, **k: (train, digits))
    monkeypatch.setattr(pylenet.Sequential, "fit", lambda *_, epochs, **k: {"loss": [0] * epochs})
    assert run(f"train mnist {options}")["epochs"] == epochs


@pytest.mark.parametrize("name", ["lenet5", "lenet5_1998", "lenet1", "mlp"])
def test_presets_with_distortions(run, name):
    run(f"train digits.npz --model {name} --distort --epochs 1 -o model")
    model = pylenet.load("model")
    assert model.layers == getattr(models, name)().layers and model.recipe.distortion


def test_patience(run, digits):
    np.savez("noise.npz", x_train=digits[0], y_train=np.arange(300) % 2)
    facts = run("train noise.npz --patience 2")
    assert facts["epochs"] == np.argmin(facts["history"]["val_loss"]) + 3 < 100


@pytest.mark.parametrize(("freeze", "kept"), [("", []), ("--freeze 0,3", [0, 3])])
def test_fine_tuning(run, lenet, freeze, kept):
    run(f"train digits.npz --from lenet.safetensors --epochs 1 -o tuned {freeze}")
    tuned, before = pylenet.load("tuned"), lenet.state_dict()
    same = [k for k, w in tuned.state_dict().items() if np.array_equal(w, before[k])]
    assert same == [f"{i}.{part}" for i in kept for part in ("weight", "bias")]
    assert tuned.recipe == lenet.recipe and tuned.classes is None


def test_fine_tuning_on_other_classes(run, lenet, digits):
    np.savez("parity.npz", x_train=digits[0], y_train=np.array(["even", "odd"])[digits[1] % 2])
    facts = run("train parity.npz --from lenet.safetensors -o tuned --freeze")
    assert facts["classes"] == ["even", "odd"] and facts["accuracy"] > 0.7
    kept = pylenet.load("tuned").state_dict()["9.weight"]
    np.testing.assert_array_equal(kept, lenet.state_dict()["9.weight"])


def test_predict_goes_on_past_bad_files(capsys, run, lenet, digits, tmp_path):
    os.mkdir("images")
    for i in range(3):
        save_image(digits[0][i], f"images/{i}.png")
    for name in ("0-bad.png", "Thumbs.db", ".DS_Store", "._1.png"):
        (tmp_path / "images" / name).write_text("not an image")
    facts = run("predict --model lenet.safetensors images gone.png", status=1)
    assert [row["label"] for row in facts["predictions"]] == list(lenet.predict(digits[0][:3]))
    assert [e["input"] for e in facts["errors"]] == [
        os.path.join("images", "0-bad.png"),
        "gone.png",
    ]

    os.rename("images/1.png", "a\tb.png")
    assert main(["predict", "lenet.safetensors", "--threads", "1", "a\tb.png"]) == 0
    chances = lenet.predict_proba(digits[0][1])
    assert capsys.readouterr().out == f"a\\tb.png\t{chances.argmax()}\t{chances.max():.4f}\n"


def test_an_unlabelled_table(run, refused, lenet, digits):
    pytest.importorskip("pandas")
    np.savetxt("test.csv", digits[0][:20].reshape(20, -1), "%d", ",")
    rows = run("predict lenet.safetensors test.csv")["predictions"]
    assert [(r["index"], r["label"]) for r in rows] == [*enumerate(lenet.predict(digits[0][:20]))]
    assert "no labels" in refused("train test.csv")
    assert "no labels" in refused("evaluate lenet.safetensors test.csv")


def test_onnx_works_as_a_model(run):
    pytest.importorskip("onnx")
    assert run("export lenet.safetensors lenet.onnx") == {"output": "lenet.onnx"}
    ours, theirs = (run(f"evaluate lenet.{kind} digits.npz") for kind in ("safetensors", "onnx"))
    assert theirs == ours | {"loss": pytest.approx(ours["loss"], rel=1e-4)}
    run("train digits.npz --from lenet.onnx --epochs 1 -o tuned.onnx")
    assert run("summary tuned.onnx")["parameters"] == run("summary lenet5")["parameters"] == 61_706


def test_normalize(run, digits):
    model = pylenet.load("lenet.safetensors")
    model.input = pylenet.Input(range=None)
    expected = model.evaluate((digits[0] / 255 - 0.1) / 0.3, digits[1]).loss
    loss = run("evaluate lenet.safetensors digits.npz --normalize 0.1 0.3")["loss"]
    assert loss == pytest.approx(expected, rel=1e-4)


def test_plots(run, refused, tmp_path):
    pytest.importorskip("matplotlib")
    facts = run("train digits.npz --epochs 2 --plots out -o out/model")
    assert json.loads((tmp_path / "out/history.json").read_text()) == facts
    assert len(list(tmp_path.glob("out/*.png"))) == 6
    for words in ("curves out/history.json", "filters out/model --before lenet5"):
        name = run(f"plot {words}")["output"]
        assert (tmp_path / name).read_bytes() == (tmp_path / "out" / name).read_bytes()
    for kind in ("maps", "confusion"):
        run(f"plot {kind} out/model digits.npz -o {kind}.svg")
        assert "<svg" in (tmp_path / f"{kind}.svg").read_text()
    assert "not a history" in refused("plot curves digits.npz")
    assert "--index" in refused("plot maps out/model digits.npz --index 300")


@pytest.mark.parametrize(
    "command",
    [
        "train digits.npz -o ./digits.npz",
        "train digits.npz --from lenet.safetensors -o lenet.safetensors",
        "train colours -o colours/red/0.png",
        "train colours --plots colours/plots",
        "export lenet.safetensors link.onnx",
        "export lenet.safetensors digits.npz",
        "plot maps lenet.safetensors maps.png",
        "plot mistakes lenet.safetensors colours -o colours/red/0.png",
    ],
)
def test_inputs_are_never_overwritten(colours, refused, tmp_path, command):
    pytest.importorskip("matplotlib")
    os.symlink("lenet.safetensors", "link.onnx")
    shutil.copy("colours/red/0.png", "maps.png")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert "cannot write" in refused(command)
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("matplotlib", "train --plots out", "plot"),
        ("onnx", "train -o out.onnx", "onnx"),
        ("matplotlib.figure", "plot filters lenet.safetensors", "plot"),
    ],
)
def test_a_missing_extra_is_named(refused, monkeypatch, module, command, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f".[{extra}]" in refused(command)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("summary lenet7", "lenet5_1998"),
        ("evaluate digits.npz digits.npz", "cannot load digits.npz"),
        ("train digits.npz --model zipcode_1989", "16"),
        ("train digits.npz --test-split 1", "--test-split"),
        ("train digits.npz --from lenet.safetensors --freeze 0,3,7,9,11", "no layer"),
    ],
)
def test_errors_name_the_cause(refused, command, cause):
    assert cause in refused(command)


@pytest.mark.parametrize("name", ["train", "evaluate", "predict", "summary", "export", "plot maps"])
def test_help(capsys, name):
    with pytest.raises(SystemExit, match="0"):
        main([*name.split(), "--help"])
    assert f"examples:\n  pylenet {name}" in capsys.readouterr().out


def test_json_has_no_nan():
    assert Result({"a": [float("nan"), 1.5]}, []).json() == '{"a": [null, 1.5]}'


def test_a_closed_pipe_is_quiet(request):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "pylenet", "info"]
    done = subprocess.run(
        command, stdout=writer, stderr=subprocess.PIPE, cwd=request.config.rootpath
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_image_files_are_fitted_to_the_model(colours, run):
    run("train colours --shape 3x16x12 --epochs 1 -o model")
    assert pylenet.load("model").input_shape == (3, 16, 12)
    assert run("evaluate model colours")["images"] == 30
    assert run("train colours --from lenet.safetensors --epochs 1")["classes"] == COLOURS


def test_label_column(run, lenet, digits):
    pytest.importorskip("pandas")
    np.savetxt("t.csv", np.insert(digits[0].reshape(300, -1), 5, digits[1], axis=1), "%d", ",")
    score = run("evaluate lenet.safetensors t.csv --label-column 5")
    assert score["accuracy"] == lenet.evaluate(*digits).accuracy


def test_the_order_of_colour_rows_is_never_guessed(run, refused, digits):
    rows = np.stack([digits[0], digits[0] // 2, digits[0] // 4], axis=-1).reshape(300, -1)
    np.savez("rows.npz", x_train=rows, y_train=digits[1])
    run("train rows.npz --shape 28x28x3 --epochs 8 -o model")
    assert run("evaluate model rows.npz --shape 28x28x3")["accuracy"] > 0.7
    assert "shape" in refused("evaluate model rows.npz")
