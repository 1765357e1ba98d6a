"""Model files, and training that carries on from them."""

import copy
import json
import os
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import OPTIMIZERS, ROOT, assert_close, assert_same_weights, odd_network, random_batch

import pylenet
from pylenet.models import lenet5


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_resumed_training_equals_training_that_never_stopped(path, optimizer):
    straight, stopped = odd_network(), odd_network()
    data = random_batch(np.random.default_rng(0), straight, 50)
    straight.fit(*data, 3, 16, optimizer=optimizer, verbose=False)
    stopped.fit(*data, 1, 16, optimizer=optimizer, verbose=False)
    stopped.save(path)
    for options in {}, {"optimizer": optimizer, "batch_size": 16}:
        resumed = pylenet.load(path)
        resumed.fit(*data, 2, **options, verbose=False)
        assert_same_weights(resumed, straight)


@pytest.mark.parametrize("epochs", [None, 2])
def test_a_checkpoint_resumes_in_the_middle_of_a_schedule(path, digits, epochs):
    model = lenet5(seed=0)
    model.fit(*digits, 3, callback=lambda n, _: n == 1 and model.save(path), verbose=False)
    resumed = pylenet.load(path)
    assert len(resumed.fit(*digits, epochs, verbose=False)["loss"]) == 2
    assert_same_weights(resumed, model)


def test_a_file_holds_the_whole_model(path):
    model = odd_network(input=pylenet.Input(2, -1, None))
    model.save(path)
    for clone in pylenet.load(path), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        for name in "layers", "input_shape", "seed", "input", "recipe":
            assert getattr(clone, name) == getattr(model, name)
        assert_same_weights(clone, model)
    assert_close(safetensors.numpy.load_file(path), model.state_dict(), 0)


def test_a_version_1_file_opens():
    model = pylenet.load(ROOT / "tests/data/format-1.safetensors")
    saved = np.load(ROOT / "tests/data/format-1.npz")
    assert_close(model.logits(saved["x"]), saved["logits"])
    model.fit(saved["x"], saved["y"], verbose=False)
    assert_close(model.logits(saved["x"]), saved["resumed_logits"], 1e-4)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    lenet5(seed=0).save(path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        lenet5(seed=1).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_same_weights(pylenet.load(path), lenet5(seed=0))


def test_only_a_regular_file_is_replaced(path):
    os.mkfifo(path)
    for target in path, f"{path.parent}/new/", path.parent:
        with pytest.raises(OSError, match="not a regular file"):
            lenet5().save(target)
    assert path.is_fifo()


def test_truncated_and_foreign_files(path):
    lenet5().save(path)
    whole = path.read_bytes()
    for content in b"", whole[:5], whole[:100], whole[:-1], pickle.dumps({"a": 1}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.safetensors: it is truncated, or not"):
            pylenet.load(path)
    path.write_bytes(whole[:-900] + bytes(400) + whole[-500:])
    with pytest.raises(ValueError, match="checksum"):
        pylenet.load(path)
    safetensors.numpy.save_file({"w": np.ones(3)}, path)
    with pytest.raises(ValueError, match="not a pylenet model"):
        pylenet.load(path)
    with pytest.raises(FileNotFoundError):
        pylenet.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d, t: d.update(format_version=99), "version is 99"),
        (lambda d, t: d.pop("recipe"), "damaged"),
        (lambda d, t: d["layers"][0].update(type="eval"), "not 'eval'"),
        (lambda d, t: d["layers"][0].update(colour=1), "damaged"),
        (lambda d, t: d["layers"][7].update(out_features=10**5), r"7\.weight has shape"),
        (lambda d, t: d["position"].update(steps=-1), "steps"),
        (lambda d, t: d.update(optimizer_state=["mean"] * 10**5), "state is damaged"),
        (lambda d, t: t.pop("0.bias"), r"missing \['0\.bias'\]"),
        (lambda d, t: t["0.bias"].fill(np.nan), r"0\.bias .* NaN"),
    ],
)
def test_damaged_contents(path, spoil, message):
    lenet5().save(path)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["pylenet"])
    tensors = {key: value.copy() for key, value in safetensors.numpy.load_file(path).items()}
    spoil(description, tensors)
    description["crc32"] = pylenet._files._checksum(tensors)
    safetensors.numpy.save_file(tensors, path, {"pylenet": json.dumps(description)})
    with pytest.raises(ValueError, match=message):
        pylenet.load(path)
