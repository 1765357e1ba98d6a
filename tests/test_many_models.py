"""Pruning, freezing and sweeps."""

import numpy as np
import pytest
from support import OPTIMIZERS, assert_close, assert_same_weights, batch, odd_network, twin

import pylenet
from pylenet import optim
from pylenet.models import lenet5


@pytest.mark.parametrize("optimizer", OPTIMIZERS[1::3], ids=str)
@pytest.mark.parametrize("batch_size", [1, 10])
def test_pruned_and_frozen_weights_stay(target, optimizer, batch_size, tmp_path):
    model = odd_network(device=target.device)
    data, initial = batch(model, 10), model.state_dict()
    model.fit(*data, 1, batch_size, optimizer=optimizer, verbose=False)  # gives them momentum
    masks = {key: np.abs(initial[key]) > 0.05 for key in ("4.weight", "8.weight", "8.bias")}
    model.prune(masks)
    model.freeze([0, -1])
    model.save(tmp_path / "model")
    model = pylenet.load(tmp_path / "model").to(target.device)
    before = model.state_dict()
    model.fit(*data, verbose=False)
    for key, after in model.state_dict().items():
        free = masks.get(key, np.full(after.shape, key[0] in "48"))
        assert np.array_equal(after != before[key], free), key
    model.load_state_dict(initial)
    assert all(np.array_equal(model.state_dict()[key] != 0, mask) for key, mask in masks.items())


def test_the_free_weights_of_a_pruned_model_take_the_usual_step(target):
    model = odd_network(device=target.device)
    (x, y), mask = batch(model, 4), model.state_dict()["8.weight"] > 0
    model.prune({"8.weight": mask})
    expected = twin(model)
    expected.fit(x, y, optim.SGD(0.1))
    expected.weights["8.weight"] *= mask
    model.fit(x, y, optimizer=optim.SGD(0.1), shuffle=False, verbose=False)
    assert_close(model.state_dict(), expected.weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.prune({"1.weight": 0}), "one of 0.weight"),
        (lambda model: model.prune({"0.bias": np.ones(3)}), r"shape \(6,\)"),
        (lambda model: model.prune({"0.bias": np.full(6, 0.5)}), "true and false"),
        (lambda model: model.freeze([12]), "position"),
        (lambda model: model.freeze(0), "list of positions"),
    ],
)
def test_bad_masks_and_positions(call, message):
    with pytest.raises(ValueError, match=message):
        call(lenet5())


def check_sweep(digits):
    trials = pylenet.sweep(
        lenet5, {"activation": ["relu", "tanh"], "seed": [0, 1]}, *digits, epochs=2
    )
    assert [tuple(trial.settings.values()) for trial in trials][1:3] == [("relu", 1), ("tanh", 0)]
    for trial in trials:
        alone = lenet5(**trial.settings)
        assert alone.fit(*digits, 2, verbose=False)["loss"] == trial.history["loss"]
        assert_same_weights(trial.model, alone)


def test_a_sweep_gives_each_model_its_own_weights(digits):
    pytest.importorskip("joblib")
    pylenet.set_num_threads(3)
    check_sweep(digits)
    assert pylenet.get_num_threads() == 3


def test_a_sweep_on_a_dask_cluster(digits):
    joblib, distributed = pytest.importorskip("joblib"), pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client, joblib.parallel_config("dask"):
        with distributed.get_task_stream(client) as stream:
            check_sweep(digits)
        assert stream.data


def test_a_run_that_diverges_does_not_end_a_sweep(digits):
    pytest.importorskip("joblib")

    def build(lr):
        recipe = pylenet.Recipe(optimizer=optim.SGD(lr))
        return pylenet.Sequential(lenet5().layers, seed=0, recipe=recipe)

    trials = pylenet.sweep(build, [{"lr": 1e30}, {"lr": 0.1}], *digits)
    assert [trial.history is None for trial in trials] == [True, False]
