"""Named classes, validation splits, early stopping, and other people's weights."""

import numpy as np
import pytest
from support import assert_close, assert_same_weights, batch, odd_network, plain_lenet, twin

import pylenet
from pylenet import optim
from pylenet._labels import stratified_split
from pylenet.models import lenet5

WORDS = np.array("zero one two three four five six seven eight nine".split())  # noqa: SIM905


def test_string_labels_are_kept(digits, tmp_path):
    model, (x, y) = lenet5(0), digits
    model.fit(x, WORDS[y].astype(object), 8, validation_data=(x, WORDS[y].tolist()), verbose=False)
    model.save(tmp_path / "model")
    model = pylenet.load(tmp_path / "model")
    assert model.classes == tuple(sorted(WORDS))
    assert (model.predict(x) == WORDS[y]).mean() == model.evaluate(x, WORDS[y]).accuracy > 0.8
    assert set(model.predict(x, reject_below=99)) == {""}
    with pytest.raises(ValueError, match="label 'ten' is not one of"):
        model.evaluate(x[:1], ["ten"])


def test_numerals_are_their_own_outputs(digits):
    (x, y), as_text, as_numbers = digits, lenet5(0), lenet5(0)
    x, y = x[y > 6], y[y > 6]
    assert as_text.evaluate(x, y.astype(str)) == as_text.evaluate(x, y)
    as_text.fit(x, y.astype(str), verbose=False)
    as_numbers.fit(x, y, verbose=False)
    assert_same_weights(as_text, as_numbers)
    assert as_text.evaluate(x, y) == as_numbers.evaluate(x, y)


def test_any_size_colour_and_classes():
    for shape in (3, 32, 32), (1, 8, 8), (1, 19, 45):
        model = lenet5(0, input_shape=shape, classes=[30, 10, 20])
        x, y = batch(model, 30)
        labels = np.array([30, 10, 20])[y]
        model.fit(
            x + y[:, None, None, None], labels, 80, optimizer=optim.Adam(0.003), verbose=False
        )
        assert np.array_equal(model.predict(x + y[:, None, None, None]), labels)


def test_other_classes_need_a_new_last_layer(digits):
    model, (x, y) = lenet5(0), digits
    labels = np.where(y % 2, "odd", "even")
    with pytest.raises(ValueError, match=r"2 classes.*with_classes"):
        model.fit(x, labels)
    other = model.with_classes(["even", "odd"])
    assert_close(other.activations(x)[-2], model.activations(x)[-2], 0)
    assert other.fit(x, labels, 8, verbose=False)["accuracy"][-1] > 0.8


def test_a_split_is_stratified_and_seeded():
    y = np.repeat([0, 1, 2, 3], [100, 50, 10, 1])
    kept, held = stratified_split(y, 0.2, 0)
    assert np.bincount(y[held]).tolist() == [20, 10, 2]
    assert sorted([*kept, *held]) == list(range(161))
    assert np.array_equal(held, stratified_split(y, 0.2, 0)[1])
    assert not np.array_equal(held, stratified_split(y, 0.2, 1)[1])


def test_early_stopping_restores_the_best_weights(digits):
    model, (x, y) = plain_lenet("relu"), digits
    history = model.fit(
        x, y, 99, optimizer=optim.Adam(0.01), validation_split=0.3, patience=2, verbose=False
    )
    losses, held = history["val_loss"], stratified_split(y, 0.3, model.seed)[1]
    assert np.argmin(losses) == len(losses) - 3
    assert model.evaluate(x[held], y[held]).loss == min(losses)
    assert len(model.fit(x, y, validation_split=0.3, verbose=False)["loss"]) == 1


def test_every_layers_output(target):
    model = odd_network(device=target.device)
    x = batch(model, 3)[0]
    outputs = model.activations(x)
    assert tuple(output.shape[1:] for output in outputs) == model.shapes
    assert_close((outputs[0], outputs[-1]), (x, twin(model).logits(x)))


def test_weights_under_any_names_and_in_any_order():
    source, model = lenet5(1), lenet5(2)
    names = {"0": "c1", "3": "body.c3", "7": "c5", "9": "f6", "11": "out"}
    weights = {
        f"{names[key.split('.')[0]]}.{key.split('.')[1]}": value
        for key, value in reversed(source.state_dict().items())
    }
    weights["c5.weight"] = weights["c5.weight"].reshape(120, 16, 5, 5)
    model.load_state_dict(weights)
    assert_same_weights(model, source)
    weights["f6.weight"] = weights["f6.weight"].T
    with pytest.raises(ValueError, match=r"shape of 9\.weight"):
        model.load_state_dict(weights)


def test_a_final_softmax_is_applied_once(digits):
    plain, soft, log = (plain_lenet(output=name) for name in ("logits", "softmax", "log_softmax"))
    for model in plain, soft, log:
        model.fit(*digits, verbose=False)
        assert_same_weights(model, plain)
    odds = plain.predict_proba(digits[0])
    assert_close((soft.logits(digits[0]), soft.predict_proba(digits[0])), (odds, odds))
    assert_close(log.logits(digits[0]), np.log(odds))


def test_numbers_are_names_when_any_class_is_a_numeral(digits):
    model, (x, y) = lenet5(0, classes=["1", "2", "x"]), digits
    assert model.evaluate(x, y % 2 + 1) == model.evaluate(x, (y % 2 + 1).astype(str))
    with pytest.raises(ValueError, match="label '0'"):
        model.evaluate(x, y % 2)


def test_a_rejection_is_never_taken_for_a_class(digits):
    with pytest.raises(ValueError, match="also one of the classes"):
        lenet5(0, classes=[-1, 1]).predict(digits[0], reject_below=1e9)


def test_layers_of_one_shape_are_not_swapped():
    source, model = (
        pylenet.Sequential([pylenet.layers.Dense(4)] * 2, (4,), seed=s) for s in (0, 1)
    )

    def under(*names):
        return {names[int(k[0])] + k[1:]: value for k, value in source.state_dict().items()}

    for weights in dict(sorted(under("net.3", "net.11").items())), under("hidden", "code"):
        model.load_state_dict(weights)
        assert_same_weights(model, source)
    with pytest.raises(ValueError, match="order is unknown"):
        model.load_state_dict(dict(sorted(under("hidden", "code").items())))
    with pytest.raises(ValueError, match=r"\['mean'\] are no layer's"):
        model.load_state_dict(under("a", "b") | {"mean": 0})


def test_divergence_with_patience_keeps_the_best_weights(digits):
    model, losses = lenet5(0), []
    options = {"schedule": optim.PerEpoch([1, 1, 1, 20, 1e9]), "patience": 5, "verbose": False}
    with pytest.raises(pylenet.DivergenceError, match="after its best epoch"):
        model.fit(
            *digits,
            9,
            validation_data=digits,
            callback=lambda _, m: losses.append(m["val_loss"]),
            **options,
        )
    assert model.evaluate(*digits).loss == min(losses) < losses[-1]


def test_other_classes_keep_pruning_and_freezing():
    model = lenet5(0)
    model.prune({key: model.state_dict()[key] > 0 for key in ("7.weight", "11.weight")})
    model.freeze([0, 11])
    other = model.with_classes(3)
    assert ([*other.masks], other.frozen, other.shapes[-1]) == (["7.weight"], (0,), (3,))
