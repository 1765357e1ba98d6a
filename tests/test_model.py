"""The `Sequential` API as a user meets it."""

import dataclasses
import statistics

import numpy as np
import pytest
from support import assert_close, assert_same_weights, plain_lenet

import pylenet
from pylenet import layers as nn
from pylenet import optim
from pylenet.models import lenet5


def test_lenet5_is_the_familiar_network(capsys):
    model = lenet5()
    assert model.num_parameters == 61_706
    assert model.state_dict()["3.weight"].shape == (16, 6, 5, 5)
    table = model.summary()
    assert capsys.readouterr().out == table + "\n"
    assert table.splitlines()[5].split() == ["3", "Conv2d", "16x10x10", "2,416", "241,600"]
    assert table.split()[-2] == "61,706"


def test_one_epoch_of_mnist_reaches_99_percent(mnist):
    scores = []
    for seed in range(5):
        model = lenet5(seed=seed)
        model.fit(*mnist[0], epochs=1, verbose=False)
        scores.append(model.evaluate(*mnist[1]).accuracy)
    assert statistics.median(scores) >= 0.99


def test_predictions_agree_with_each_other(sample):
    model, (x, y) = lenet5(seed=0), sample[1]
    model.fit(*sample[0], epochs=2, verbose=False)
    odds, (loss, accuracy) = model.predict_proba(x), model.evaluate(x, y)
    assert accuracy == (model.predict(x) == y).mean() > 0.95
    assert_close(odds.sum(1), np.ones(len(x)))
    assert_close(loss, -np.log(odds[np.arange(len(y)), y]).mean())


def test_a_long_prediction_is_made_in_pieces(digits, monkeypatch):
    model = plain_lenet()
    whole = model.logits(digits[0]), tuple(model.evaluate(*digits))
    monkeypatch.setattr(pylenet.model, "_CALL_OUTPUTS", 70)
    assert_close((model.logits(digits[0]), tuple(model.evaluate(*digits))), whole)


def test_history_validation_and_callback(digits, capsys):
    model, seen = plain_lenet(), []

    def callback(epoch, metrics):
        seen.append((epoch, metrics["val_loss"]))
        return epoch == 2

    history = model.fit(*digits, epochs=5, validation_data=digits, callback=callback)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy", "seconds"]
    assert seen == list(enumerate(history["val_loss"], 1))
    assert history["val_loss"][1] == model.evaluate(*digits).loss < history["val_loss"][0]
    assert capsys.readouterr().err.count("\n") == 2


def test_a_terminal_gets_a_progress_bar(digits, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    plain_lenet().fit(*digits)
    assert "%|" in capsys.readouterr().err


def test_the_seed_decides_everything(digits):
    one, same, other = (lenet5(seed=seed) for seed in (3, 3, 4))
    for model in one, same, other:
        model.fit(*digits, verbose=False)
    assert_same_weights(one, same)
    assert not np.array_equal(one.logits(digits[0]), other.logits(digits[0]))


def test_loading_weights_starts_training_afresh(digits):
    model, fresh = lenet5(seed=0), lenet5(seed=0)
    model.fit(*digits, verbose=False)
    model.load_state_dict(fresh.state_dict())
    for each in model, fresh:
        each.fit(*digits, verbose=False)
    assert_same_weights(model, fresh)


def test_state_dict_is_a_copy():
    model = lenet5(seed=0)
    for value in model.state_dict().values():
        value[...] = 7
    assert_same_weights(model, lenet5(seed=0))


def test_each_argument_replaces_its_part_of_the_recipe(digits):
    model = lenet5(seed=0)
    expected = dataclasses.replace(model.recipe, batch_size=10, optimizer=optim.SGD())
    model.fit(*digits, 2, 10, optimizer=optim.SGD(), verbose=False)
    assert model.recipe == expected


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.Constant(), [1, 1, 1, 1, 1, 1]),
        (optim.Linear(warmup=0.34), [1 / 3, 2 / 3, 1, 0.75, 0.5, 0.25]),
        (optim.Cosine(), (1 + np.cos(np.arange(6) * np.pi / 6)) / 2),
        (optim.StepDecay(2, 0.1), [1, 1, 1, 1, 0.1, 0.1]),
    ],
)
def test_schedules(schedule, expected):
    assert_close(schedule.factors(np.arange(6), 2, 3), expected)
    # With blank images, a step only decays the weights, by its rate.
    model = pylenet.Sequential([nn.Dense(2)], (1,), seed=0)
    before, optimizer = model.state_dict()["0.weight"], optim.SGD(0.5, weight_decay=1)
    model.fit(np.zeros((2, 1)), [0, 1], 3, 1, optimizer=optimizer, schedule=schedule, verbose=False)
    assert_close(model.state_dict()["0.weight"], before * np.prod(1 - 0.5 * np.array(expected)))


@pytest.mark.parametrize(
    ("init", "bound"), [("torch", 0.05), ("he", (6 / 400) ** 0.5), ("glorot", (6 / 520) ** 0.5)]
)
def test_initial_weights(init, bound):
    weights = plain_lenet(init=init).state_dict()
    assert 0.99 * bound < np.abs(weights["7.weight"]).max() <= bound * 1.000001
    assert weights["7.bias"].any() == (init == "torch")


def test_only_true_stops_training(digits):
    assert len(plain_lenet().fit(*digits, 3, callback=lambda *_: 12, verbose=False)["loss"]) == 3


def test_a_stopped_run_is_not_resumed_on_other_images(digits):
    model = plain_lenet()
    model.fit(*digits, 5, callback=lambda *_: True, verbose=False)
    assert len(model.fit(digits[0][:, ::-1], digits[1], verbose=False)["loss"]) == 1


@pytest.mark.parametrize(("rate", "batch"), [(1e3, 64), (1e30, 64), (1e38, 64), (1e10, 300)])
def test_a_diverging_run_stops_and_is_undone(digits, rate, batch):
    model, untouched = plain_lenet("relu"), plain_lenet("relu")
    for each in model, untouched:
        each.fit(*digits, verbose=False)
    with pytest.raises(pylenet.DivergenceError, match="diverged in epoch 1/3"):
        model.fit(*digits, 3, batch, optimizer=optim.SGD(rate), verbose=False)
    for each in model, untouched:
        each.fit(*digits, verbose=False)
    assert_same_weights(model, untouched)
