"""Whole networks through the fused engine, against the reference and against each other."""

import numpy as np
import pytest
from support import (
    OPTIMIZERS,
    assert_close,
    assert_same_weights,
    check_pass,
    odd_network,
    plain_lenet,
    random_batch,
    random_network,
    twin,
)

import pylenet
from pylenet import optim


@pytest.mark.parametrize("seed", range(24))
def test_random_networks(target, seed):
    rng = np.random.default_rng(seed)
    model = random_network(rng, device=target.device)
    for count in 1, int(rng.integers(2, 40)):
        x, y = random_batch(rng, model, count)
        check_pass(model, x, y)
    assert_close(model.curvature(x), twin(model).curvature(x), 1e-4)


def test_blank_paper_does_not_open_relus_whose_bias_is_zero(target, digits):
    x, y = digits
    model = pylenet.models.lenet5(seed=0, device=target.device)
    check_pass(model, (x[:17, None] / 255).astype(np.float32), y[:17])


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
def test_twenty_steps_ending_on_a_partial_batch(target, optimizer):
    model = odd_network(device=target.device)
    x, y = random_batch(np.random.default_rng(0), model, 9 * 18 + 5)
    expected = twin(model)
    losses = expected.fit(x, y, optimizer, epochs=2, batch_size=18)
    history = model.fit(x, y, 2, 18, optimizer=optimizer, shuffle=False, verbose=False)
    assert_close(model.state_dict(), expected.weights, 1e-4)
    assert_close(history["loss"], losses)


@pytest.mark.parametrize("batch", [1, 3, 290, 10**6])
def test_tiny_and_huge_batches(target, batch):
    model = odd_network(device=target.device)
    x, y = random_batch(np.random.default_rng(0), model, 600 if batch > 3 else 20)
    expected, optimizer = twin(model), optim.SGD(0.05, momentum=0.5)
    expected.fit(x, y, optimizer, batch_size=batch)
    model.fit(x, y, 1, batch, optimizer=optimizer, shuffle=False, verbose=False)
    assert_close(model.state_dict(), expected.weights)


def test_an_epoch_visits_every_image_once_in_a_new_order(target, digits):
    x, y = digits[0][:70], digits[1][:70]
    model = plain_lenet(device=target.device)
    history = model.fit(x, y, 1, 32, optimizer=optim.SGD(0), verbose=False)
    assert_close((history["loss"][0], history["accuracy"][0]), tuple(model.evaluate(x, y)))

    orders = np.zeros((2, 1000), np.int32)
    for step, order in enumerate(orders):
        pylenet._native.core.shuffle(order, 0, step)
        assert sorted(order) == list(range(1000))
    assert (orders[0] == orders[1]).mean() < 0.01


@pytest.mark.parametrize("batch", [7, 64, 100, 300])
def test_any_number_of_threads_gives_the_same_bits(isa, digits, batch):
    for build in plain_lenet, odd_network:
        models, histories = [], []
        for threads in 1, 2, 5:
            pylenet.set_num_threads(threads)
            models.append(build())
            data = random_batch(np.random.default_rng(0), models[0], 300)
            data = digits if build is plain_lenet else data
            histories.append(models[-1].fit(*data, 1, batch, verbose=False)["loss"])
            assert_same_weights(models[-1], models[0])
            assert histories[-1] == histories[0]
