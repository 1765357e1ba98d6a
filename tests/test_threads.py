"""The thread team among Python's threads, signals and forks."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same_weights, plain_lenet

import pylenet
from pylenet.models import lenet5


@pytest.fixture(autouse=True)
def _several_threads():
    pylenet.set_num_threads(3)


def test_many_threads_predict_at_once(digits):
    model = plain_lenet()
    batches = [digits[0][i : i + n] for i in range(10) for n in (1, 20, 100)]
    expected = [model.logits(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(model.logits, batches), expected))


def test_many_threads_train_their_own_models(digits):
    alone, *others = models = [plain_lenet() for _ in range(4)]
    alone.fit(*digits, verbose=False)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda model: model.fit(*digits, verbose=False), others))
    for model in models:
        assert_same_weights(model, alone)


def test_one_model_is_trained_by_one_caller_at_a_time(digits):
    model = plain_lenet()
    with pytest.raises(RuntimeError, match="already being trained"):
        model.fit(*digits, callback=lambda *_: model.fit(*digits), verbose=False)


def test_sleeping_workers_wake(digits):
    model = plain_lenet()
    expected = model.logits(digits[0])
    for threads in 2, 5, 3:
        time.sleep(0.01)
        pylenet.set_num_threads(threads)
        assert np.array_equal(model.logits(digits[0]), expected)


def test_the_callers_denormals_survive(digits):
    plain_lenet().fit(*digits, verbose=False)
    assert (np.float32(2e-38) / np.float32(4)).view(np.uint32) > 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_works_after_fork(digits):
    before = plain_lenet()
    before.fit(*digits, verbose=False)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            after = plain_lenet()
            after.fit(*digits, verbose=False)
            assert_same_weights(after, before)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_leaves_a_model_that_predicts(digits):
    model = plain_lenet()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*digits, epochs=10**9, verbose=False)
    assert np.isfinite(model.logits(digits[0])).all()


@pytest.mark.parametrize(("batch", "calls"), [(32, 13), (290, 3)])
def test_an_interrupted_run_is_finished_exactly(digits, monkeypatch, batch, calls):
    straight, stopped = lenet5(seed=0), lenet5(seed=0)
    straight.fit(*digits, 3, batch, verbose=False)
    train, left = stopped._backend.train, iter(range(calls, -99, -1))

    def interrupted(plan, epoch, seconds, progress):
        train(plan, epoch, 0.0, progress)
        if next(left) == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(stopped._backend, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(*digits, 3, batch, verbose=False)
    stopped.fit(*digits, verbose=False)
    assert_same_weights(stopped, straight)
