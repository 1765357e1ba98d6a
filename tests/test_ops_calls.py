"""`pylenet.ops` remembers a call's checks. A later call must never get the wrong one's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, normal

from pylenet import Distortion, ops, optim, reference


@pytest.fixture
def a():
    return normal(np.random.default_rng(0), 2, 3, 12, 12)


def test_calls_that_differ_only_in_their_options(a):
    w = normal(np.random.default_rng(1), 2, 3, 3, 3)
    calls = [
        *(("leaky_relu", slope) for slope in np.linspace(0, 1, 20).tolist()),
        *((pool, size) for pool in ("avg_pool2d", "max_pool2d") for size in (2, 3)),
        *(("dropout", 0.5, seed) for seed in (0, 1, 2**64 - 1)),
        *(("conv2d", w, b, stride) for b in (None, w[:, 0, 0, 0]) for stride in (1, (1, 2), 2)),
        *(("warp", 0, None, 0, Distortion(shift), seed) for shift in (1, 3) for seed in (0, 1)),
        ("tanh",),
        ("relu",),
    ]
    for name, *options in calls * 2:
        assert_close(getattr(ops, name)(a, *options), getattr(reference, name)(a, *options), 2e-5)


def test_a_list_that_changes_between_calls(a):
    w, table = normal(np.random.default_rng(1), 2, 3, 3, 3), [[0], [1]]
    for _ in range(2):
        assert_close(ops.conv2d(a, w, connections=table), reference.conv2d(a, w, connections=table))
        table[0].append(len(table[0]))


def test_updates_follow_the_step_and_the_rate(a):
    for optimizer in optim.Adam(0.1), optim.Adam(0.01), optim.AdamW(0.1, weight_decay=0.5):
        for step in 0, 7:
            arguments = optimizer, a, a + 1, {"mean": a / 2, "square": a * a}, step
            assert_close(ops.update(*arguments), reference.update(*arguments))


def test_bad_arguments_are_refused_after_good_ones(a):
    logits, w = a[0, 0], a[:, :, :3, :3].copy()
    labels = np.arange(12)
    for function, good, bad in [
        (ops.max_pool2d, (a, 2), (a, 2.0)),
        (ops.max_pool2d, (a, 1), (a, True)),
        (ops.conv2d, (a, w, None, (1, 2)), (a, w, None, (1, 2.0))),
        (ops.conv2d, (a, w, None, (1, 2)), (a, w, None, (True, 2))),
        (ops.conv2d, (a, w, None), (a, w, 1)),
        (ops.dropout, (a, 0.5, 1), (a, 0.5, -1)),
        (ops.dropout, (a, 0.5, 1), (a, 0.5, 2**64)),
        (ops.dropout, (a, 0.5, 1), (a, 0.5, None)),
        (ops.tanh_backward, (a, a), (a, a[:1])),
        (ops.softmax_cross_entropy, (logits, labels), (logits, labels + 1)),
        (ops.softmax_cross_entropy, (logits, labels), (logits, labels - 1)),
        (ops.softmax_cross_entropy, (logits, labels), (logits, labels + 2**32)),
    ]:
        function(*good), function(*good)
        with pytest.raises(ValueError):
            function(*bad)


def test_arrays_of_any_type_and_layout(a):
    unaligned = np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1).reshape(a.shape)
    expected = ops.max_pool2d(a)
    for same in np.float64(a), np.asfortranarray(a), a.astype(">f4"), unaligned, a.tolist():
        assert np.array_equal(ops.max_pool2d(same), expected)
    assert np.array_equal(ops.relu(np.int32(a * 9)), np.maximum(np.int32(a * 9), 0))


def test_threads_that_evict_each_others_calls():
    a = normal(np.random.default_rng(0), 70_000)

    def check(slope):
        assert_close(ops.leaky_relu(a, slope), reference.leaky_relu(a, slope))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, np.linspace(0, 1, 30).tolist() * 3))
