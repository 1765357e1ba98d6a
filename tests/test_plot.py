"""`pylenet.plot`: what each picture says, for every kind of image and label."""

import io
import subprocess
import sys

import numpy as np
import pytest

import pylenet
from pylenet import layers, models, plot

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("error")


def texts(figure):
    """Renders the figure, and returns all its words."""
    from matplotlib.text import Text

    figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def captions(figure):
    return [text.split("\n")[0] for text in texts(figure) if "→" in text and text.endswith("%")]


@pytest.fixture(scope="module")
def trained(digits):
    model = models.lenet5(seed=0)
    before = model.state_dict()
    return model, before, model.fit(*digits, epochs=3, validation_split=0.1, verbose=False)


def test_import_is_light():
    code = "import sys, pylenet.cli; pylenet.plot.maps; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"matplotlib", "PIL", "pandas", "onnx", "tqdm", "pooch"}


def test_curves_are_the_history(trained):
    history = trained[2]
    figure = plot.learning_curves(history)
    drawn = [list(line.get_ydata()) for axes in figure.axes for line in axes.lines]
    assert drawn == [history[k] for k in ("loss", "val_loss", "accuracy", "val_accuracy")]
    assert "validation" not in texts(plot.learning_curves({"loss": [1], "accuracy": [0.5]}))
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("history", [{}, None, {"loss": [], "accuracy": []}, {"loss": "a"}])
def test_bad_history(history):
    with pytest.raises(ValueError, match="history"):
        plot.learning_curves(history)


def test_filters_before_and_after(trained):
    model, before, _ = trained
    figure = plot.filters(model, before)
    for axes, state in zip(figure.axes, (before, model.state_dict()), strict=True):
        first = axes.images[0].get_array()[:20:4, :20:4]
        np.testing.assert_array_equal(first, state["0.weight"][0, 0])
    assert "6 input maps" in texts(plot.filters(model, layer=3))[-1]
    with pytest.raises(ValueError, match=r"\[0, 3, 7, 9, 11\]"):
        plot.filters(model, layer=1)
    with pytest.raises(ValueError):
        plot.filters(model, models.mlp(seed=0))


def test_confusion_counts(trained, digits):
    model, (x, y) = trained[0], digits
    expected = np.zeros((10, 10), int)
    np.add.at(expected, (y, model.predict(x)), 1)
    shown = np.zeros_like(expected)
    for text in plot.confusion(model, x, y).axes[0].texts:
        shown[text.get_position()[::-1]] = int(text.get_text())
    np.testing.assert_array_equal(shown, expected)


def test_grids_choose_the_right_images(trained, digits):
    model, (x, y) = trained[0], digits
    guesses, chances = model.predict(x), model.predict_proba(x).max(1)
    firsts = [i for c in range(10) for i in np.flatnonzero(y == c)[:2]]
    assert captions(plot.predictions(model, x, y)) == [f"{y[i]} → {guesses[i]}" for i in firsts]
    worst = sorted(np.flatnonzero(guesses != y), key=lambda i: -chances[i])[:3]
    assert captions(plot.mistakes(model, x, y, 3)) == [f"{y[i]} → {guesses[i]}" for i in worst]
    assert texts(plot.mistakes(model, x, guesses))[-1] == "No mistakes in 300"
    assert "100.00% right of 300" in texts(plot.confusion(model, x, guesses))


@pytest.mark.parametrize("name", models.__all__)
def test_every_preset(name, digits):
    model = getattr(models, name)(seed=0)
    image = digits[0][0, : model.input_shape[1], : model.input_shape[2]]
    said = " ".join(texts(plot.maps(model, image)))
    assert f"predicts {model.predict(image)[0]}" in said
    assert len(plot.filters(model, model).axes) == 2


def test_maps_takes_one_image(trained, digits):
    with pytest.raises(ValueError, match="one image, not 300"):
        plot.maps(trained[0], digits[0])


@pytest.mark.parametrize(("shape", "count"), [((3, 32, 32), 2), ((2, 9, 14), 100), ((30,), 3)])
def test_any_images_and_labels(shape, count):
    names = [rf"$\bad{i}$" for i in range(count)]  # an error, if taken for mathematics
    net = [layers.Conv2d(4, 3)] * (len(shape) == 3) + [layers.Flatten(), layers.Dense(count)]
    model = pylenet.Sequential(net, shape, seed=0, classes=names)
    x = np.random.default_rng(0).random((count, *shape), np.float32)
    assert set(names) <= set(texts(plot.confusion(model, x, names)))
    assert captions(plot.predictions(model, x, names)) == names
    assert model.predict(x[0])[0] in texts(plot.maps(model, x[0]))
    assert "within" in texts(plot.filters(model))[-1]
