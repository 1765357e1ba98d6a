"""`Sequential.profile`: what it counts and names, never how long anything takes."""

import copy

import pytest
from support import assert_same_weights, batch

import pylenet
from pylenet import layers as nn


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(pylenet.profiling, "_SECONDS", 0)


def test_a_prediction(digits):
    profile = pylenet.models.lenet5(seed=0).profile(digits[0], batch_size=10)
    assert [row.layers for row in profile.rows] == [
        (),
        (0, 1, 2),
        (3, 4, 5),
        (7, 8),
        (9, 10),
        (11,),
    ]
    assert sum(row.flops for row in profile.rows) == 10 * 2 * 416_520
    assert all(row.forward > 0 == row.backward == row.update for row in profile.rows)
    assert "Conv2d + ReLU + AvgPool2d" in str(profile) and "A batch of 10 " in str(profile)


def test_training_leaves_the_model_alone(digits):
    model = pylenet.models.lenet5(seed=0)
    before = copy.deepcopy(model)
    profile = model.profile(*digits)
    assert profile.batch_size == 64 and profile.rows[-1].name == "Loss"
    assert sum(row.flops for row in profile.rows) == 64 * 2 * 1_131_960
    assert all(min(row[3:]) > 0 for row in profile.rows if row.layers)
    for each in model, before:
        each.fit(*digits, verbose=False)
    assert_same_weights(model, before)


@pytest.mark.parametrize("name", pylenet.models.__all__)
def test_every_layer_of_a_preset_is_timed_once(name):
    model = getattr(pylenet.models, name)(seed=0)
    rows = model.profile(*batch(model, 9)).rows
    layers = [i for i, layer in enumerate(model.layers) if not isinstance(layer, nn.Flatten)]
    assert [i for row in rows for i in row.layers] == layers
    assert all(row.forward > 0 for row in rows)


def test_a_bad_batch_size(digits):
    with pytest.raises(ValueError, match="batch_size"):
        pylenet.models.lenet5().profile(digits[0], batch_size=0)


def test_a_model_on_the_gpu(gpu, digits):
    with pytest.raises(ValueError, match="cpu"):
        pylenet.models.lenet5(device="cuda").profile(digits[0])
