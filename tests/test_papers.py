"""The parts that the papers need, and the presets that are made of them."""

import itertools

import numpy as np
import pytest
from support import (
    assert_close,
    assert_same_weights,
    batch,
    historic_network,
    numeric_gradient,
    twin,
)

import pylenet
from pylenet import Distortion, losses, models, ops, optim, reference
from pylenet import layers as nn
from pylenet.rejection import RejectionCurve

LOSSES = [losses.MSE(), losses.MAP(20), losses.CrossEntropy(0.1)]
PRESETS = {
    "lenet5": (models.lenet5, 61_706, None),
    "lenet5 distorted": (lambda seed: models.lenet5(seed, distort=True), 61_706, None),
    "lenet5_1998": (models.lenet5_1998, 60_000, 340_908),
    "lenet5_1998 distorted": (lambda seed: models.lenet5_1998(seed, distort=True), 60_000, 340_908),
    "lenet1": (models.lenet1, 2_578, 98_442),
    "lenet1 textbook": (lambda seed: models.lenet1(seed, textbook=True), 3_246, None),
    "zipcode_1989": (models.zipcode_1989, 9_760, 64_660),
    "mlp": (models.mlp, 101_770, None),
    "convnet": (models.convnet, 2_770_634, None),
}


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_the_reference_passes_finite_differences(loss):
    network, (x, y) = twin(historic_network()), batch(historic_network(), 2)
    gradients = network.loss_and_gradients(x, y, loss)[1]
    for key in "0.bias", "2.weight", "2.bias", "4.weight", "4.bias", "7.bias":
        array = network.weights[key]
        expected = numeric_gradient(lambda: network.loss_and_gradients(x, y, loss)[0], array)
        assert_close(gradients[key], expected, 1e-6)


@pytest.mark.parametrize("rbf", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_the_curvature_starts_from_the_exact_second_derivative(loss, rbf):
    rng = np.random.default_rng(0)
    a, centres = rng.standard_normal((1, 5)), rng.standard_normal((3, 5)) + 1.5 if rbf else None

    def value(a):
        return reference.loss_and_gradient(loss, reference.rbf(a, centres) if rbf else a, [1], rbf)[
            0
        ]

    expected = [(value(a + h) - 2 * value(a) + value(a - h)) / 1e-6 for h in 1e-3 * np.eye(5)]
    assert_close(reference.loss_curvature(loss, a, centres), [expected], 1e-4)


def test_curvature_against_the_papers_recursion_connection_by_connection(target):
    """Appendix C's formulas, on explicit lists of connections, with no convolution code at all."""
    squash, table = nn.ScaledTanh(), [[0], [0, 1]]
    layers = [nn.Conv2d(2, 2, connections=table), squash, nn.Subsample(), squash]
    model = pylenet.Sequential(
        [*layers, nn.Flatten(), nn.Dense(3), squash],
        (2, 5, 5),
        seed=0,
        recipe=pylenet.Recipe(loss=losses.MSE()),
        device=target.device,
    )
    weights, x = model.state_dict(), batch(model, 1)[0]
    grid = lambda *sizes: itertools.product(*map(range, sizes))  # noqa: E731
    wires = {  # (to, from, weight)
        0: [
            ((o, y, x), (c, y + i, x + j), (o, c, i, j))
            for o, y, x, i, j in grid(2, 4, 4, 2, 2)
            for c in table[o]
        ],
        2: [((m, y, x), (m, 2 * y + i, 2 * x + j), m) for m, y, x, i, j in grid(2, 2, 2, 2, 2)],
        5: [((o,), unit, (o, k)) for o in range(3) for k, unit in enumerate(grid(2, 2, 2))],
    }
    states, slopes = [x[0].astype(float)], []
    for i, shape in zip(wires, [(2, 4, 4), (2, 2, 2), (3,)], strict=True):
        total = (np.zeros(shape).T + weights[f"{i}.bias"]).T
        for to, source, k in wires[i]:
            total[to] += weights[f"{i}.weight"][k] * states[-1][source]
        states.append(1.7159 * np.tanh(2 / 3 * total))
        slopes.append(1.7159 * 2 / 3 / np.cosh(2 / 3 * total) ** 2)
    expected, above = {key: np.zeros(w.shape) for key, w in weights.items()}, 2.0
    for i, state, slope in reversed([*zip(wires, states, slopes, strict=False)]):
        second, above = slope**2 * above, np.zeros(state.shape)
        expected[f"{i}.bias"] = second.reshape(len(second), -1).sum(1)
        for to, source, k in wires[i]:
            expected[f"{i}.weight"][k] += second[to] * state[source] ** 2
            above[source] += second[to] * weights[f"{i}.weight"][k] ** 2
    assert_close(model.curvature(x), expected)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("count", [1, 19])
def test_a_historic_network_matches_the_reference(target, loss, count):
    model = historic_network(recipe=pylenet.Recipe(loss=loss), device=target.device)
    x, y = batch(model, count)
    assert_close(model.logits(x), twin(model).logits(x))
    assert_close(model.loss_and_gradients(x, y), twin(model).loss_and_gradients(x, y, loss))
    assert_close(model.curvature(x), twin(model).curvature(x, loss), 1e-4)


@pytest.mark.parametrize(
    ("optimizer", "batch_size"),
    [(optim.LevenbergMarquardt(0.002, 0.5, samples=7), 1), (optim.AdamW(weight_decay=1), 17)],
    ids=str,
)
def test_training_with_distortions_matches_the_reference(target, optimizer, batch_size):
    model = historic_network(device=target.device)
    x, y = batch(model, 20)
    pixels, expected = (x * 255).astype(np.uint8), twin(model)
    options = {"loss": losses.MSE(), "distortion": Distortion(1, 0.1, 0.1, 0.1, 9, 0.5)}
    expected.fit(pixels / 255, y, optimizer, 2, batch_size, **options)
    model.fit(
        pixels, y, 2, batch_size, optimizer=optimizer, shuffle=False, verbose=False, **options
    )
    assert_close(model.state_dict(), expected.weights, 1e-4)
    assert_close(model.logits(x), expected.logits(x))  # so the centres have not moved
    assert not model.state_dict()["4.weight"][0, 1].any()


def test_distortions_have_the_stated_size():
    ramp = np.broadcast_to(np.arange(60.0), (300, 1, 60, 60))  # a pixel's value is its column
    moved = lambda **most: (ops.warp(ramp, distortion=Distortion(**most)) - ramp)[..., 20:40, 20:40]  # noqa: E731
    assert 1.9 < np.abs(moved(shift=2)).max() < 2.001
    assert 0.95 < np.abs(moved(scale=0.1)).max() / 0.95 < 1.001
    assert 0.95 < np.sqrt(np.mean(moved(elastic=1.5) ** 2)) / 1.5 < 1.05


def test_resizing_is_pytorchs():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).random((2, 1, 28, 28), np.float32)
    for size in (32, 32), (16, 20):
        expected = torch.nn.functional.interpolate(torch.tensor(x), size, mode="bilinear")
        assert_close(ops.warp(x, resize=size), expected.numpy())


def test_an_input_reshapes_and_then_scales(target, digits):
    model, x = models.lenet1(0, target.device), digits[0][:17]
    prepared = reference.warp(x[:, None] / 255, crop=4, resize=(16, 16), pad=6) * 1.275 - 0.1
    assert_close(model.logits(x), twin(model).logits(prepared))


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_has_its_size_and_resumes_exactly(name, tmp_path):
    build, parameters, connections = PRESETS[name]
    model, path = build(0), tmp_path / "model.safetensors"
    assert (model.num_parameters, connections or model.num_connections) == (
        parameters,
        model.num_connections,
    )
    x, y = batch(model, 40)
    model.fit(x, y, 2, callback=lambda n, _: n == 1 and model.save(path), verbose=False)
    pylenet.set_num_threads(3)
    resumed = pylenet.load(path)
    resumed.fit(x, y, verbose=False)
    assert_same_weights(resumed, model)
    assert np.array_equal(resumed.logits(x), model.logits(x))


@pytest.mark.parametrize("name", ["lenet5_1998", "lenet1"])
def test_the_historic_presets_learn(sample, name):
    model = PRESETS[name][0](0)
    model.fit(*sample[0], epochs=3, verbose=False)
    assert model.evaluate(*sample[1]).accuracy > 0.9


def test_the_1998_details():
    model = models.lenet5_1998(0)
    weights, centres = model.state_dict(), np.array(model.layers[-1].centres)
    kernels = weights["4.weight"].any((2, 3))
    assert kernels.sum(0).tolist() == [10] * 6
    assert kernels.sum(1).tolist() == [3] * 6 + [4] * 9 + [6]
    assert 0.95 < np.abs(weights["4.weight"][0]).max() / (2.4 / 75) <= 1.000001
    assert min((a != b).sum() for a, b in itertools.combinations(centres, 2)) >= 12
    factors = model.recipe.schedule.factors(np.array([1, 2, 4, 5, 7, 8, 11, 12, 19]), 1, 20)
    assert_close(5e-4 * factors, [5e-4, 2e-4, 2e-4, 1e-4, 1e-4, 5e-5, 5e-5, 1e-5, 1e-5])


def test_a_rejection_curve():
    curve = RejectionCurve.of(np.array([5, 1, 3, 3, 9.0]), np.array([1, 0, 1, 0, 1], bool))
    assert curve.thresholds.tolist() == [-np.inf, 2, 4, 7, np.inf]
    assert_close((curve.rejected, curve.error), ([0, 0.2, 0.6, 0.8, 1], [0.4, 0.25, 0, 0, 0]))
    assert (curve.threshold(0.3), curve.rejected_for(0.1), curve.threshold(0.5)) == (
        2,
        0.6,
        -np.inf,
    )


def test_a_threshold_from_the_curve_reaches_its_error(sample):
    model, (x, y) = models.lenet5(0), sample[1]
    model.fit(*sample[0], verbose=False)
    curve = model.rejection(x, y)
    answers = model.predict(x, reject_below=curve.threshold(0.005))
    assert (answers == -1).mean() == curve.rejected_for(0.005) > 0
    assert (answers != y)[answers >= 0].mean() <= 0.005


def conv_network(table):
    return pylenet.Sequential([nn.Conv2d(2, 4, connections=table)], (3, 4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conv_network([[0]]), "1 rows for 2 output maps"),
        (lambda: conv_network([[0], []]), "row 1"),
        (lambda: conv_network([[1, 1, 0], [0, 1, 1]]), "once each"),
        (lambda: conv_network(np.ones((2, 3), bool)), "lists the input maps"),
        (lambda: conv_network([0, 1]), "lists the input maps"),
        (lambda: conv_network([[0], [-1]]), "not -1"),
        (lambda: conv_network([[0], [3]]), "names input map 3"),
        (
            lambda: conv_network([[0], [1]]).load_state_dict(conv_network(None).state_dict()),
            "zero where its connection table",
        ),
        (lambda: models.zipcode_1989().predict(np.ones((1, 28, 28))), r"\(N, 16, 16\), not"),
        (lambda: models.lenet5_1998().predict(np.ones((1, 32, 32))), r"\(N, 28, 28\), not"),
        (lambda: pylenet.Sequential([nn.RBF([[1]]), nn.Tanh()], (1,)), "last layer"),
        (lambda: pylenet.Sequential([nn.RBF([[1, 2]])], (1,)), "2 values each"),
        (lambda: nn.RBF([[1, 2], [3]]), "matrix"),
        (lambda: pylenet.Sequential([nn.Flatten()], input=pylenet.Input(crop=14)), "to spare"),
        (lambda: setattr(models.lenet5(), "input", pylenet.Input(pad=1)), "layers need shape"),
        (lambda: Distortion(scale=1), "scale"),
        (lambda: models.lenet5_1998().fit([[0.5] * 784], [1], loss=losses.MSE((0, 1))), "centres"),
    ],
)
def test_bad_descriptions_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
