"""The CUDA back end beyond kernel parity: the API on a device, its faults, and the emulator."""

import copy
import re
import sys

import numpy as np
import pytest
from support import (
    ROOT,
    assert_close,
    assert_same_weights,
    batch,
    odd_network,
    plain_lenet,
    run_python,
)

import pylenet
from pylenet import cli, ops, optim
from pylenet import layers as nn


@pytest.fixture
def emulator():
    return pytest.importorskip("emulator", reason='the emulator needs ".[test]"')


@pytest.fixture
def controls(emulator):
    with emulator.emulated() as controls:
        yield controls


def tiny_network(**options):
    return pylenet.Sequential([nn.Dense(5), nn.Tanh(), nn.Dense(3)], (6,), seed=0, **options)


@pytest.mark.parametrize("build", [plain_lenet, odd_network])
def test_twenty_shuffled_steps_match_the_cpu(gpu, build):
    cpu, cuda = build(), build(device="cuda")
    assert_same_weights(cuda, cpu)
    data, options = batch(cpu, 9 * 4 + 3), {"optimizer": optim.AdamW(), "schedule": optim.Cosine()}
    expected, history = (m.fit(*data, 2, 4, verbose=False, **options) for m in (cpu, cuda))
    assert_close(cuda.state_dict(), cpu.state_dict(), 1e-4)
    assert_close(history["loss"], expected["loss"])


@pytest.mark.parametrize(("count", "batch_size"), [(70, 1), (2300, 1100)])
def test_graph_replays_and_batches_of_several_rounds(gpu, count, batch_size):
    cpu, cuda = tiny_network(), tiny_network(device="cuda")
    for model in cpu, cuda:
        model.fit(*batch(cpu, count), 1, batch_size, verbose=False)
    assert_close(cuda.state_dict(), cpu.state_dict(), 1e-4)


def test_a_network_too_large_for_shared_memory_trains(gpu):
    layers = [nn.Conv2d(5, 3), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), nn.Dense(3)]
    cpu, cuda = (
        pylenet.Sequential(layers, (1, 120, 120), seed=0, device=d) for d in ("cpu", "cuda")
    )
    x, y = batch(cpu, 5)
    assert_close(cuda.logits(x), cpu.logits(x))
    for model in cpu, cuda:
        model.fit(x, y, 1, 4, optimizer=optim.SGD(0.001), verbose=False)
    assert_close(cuda.state_dict(), cpu.state_dict())


def test_the_same_run_gives_the_same_bits(gpu):
    one, other = odd_network(device="cuda"), odd_network(device="cuda")
    for model in one, other:
        model.fit(*batch(one, 15), 1, 8, verbose=False)
    assert_same_weights(one, other)


def test_training_moves_between_devices_and_files(gpu, tmp_path):
    stays, moves, path = odd_network(), odd_network(), tmp_path / "model.safetensors"
    data = batch(stays, 10)
    stays.fit(*data, 3, 4, verbose=False)
    moves.fit(*data, 1, 4, verbose=False)
    assert moves.to("cuda") is moves
    moves.fit(*data, verbose=False)
    assert copy.deepcopy(moves).device == "cuda"
    moves.save(path)
    for model in pylenet.load(path), moves.to("cpu"):
        assert model.device == "cpu"
        model.fit(*data, verbose=False)
        assert_close(model.state_dict(), stays.state_dict(), 1e-4)


def test_results_are_where_the_images_were(gpu):
    cpu, cuda = odd_network(), odd_network(device="cuda")
    x, y = batch(cpu, 5)
    last = gpu.asarray((x * 255).astype(np.int64).transpose(0, 2, 3, 1))
    for name in "logits", "predict", "predict_proba":
        assert_close(getattr(cuda, name)(x), getattr(cpu, name)(x))
        assert_close(getattr(cuda, name)(last).get(), getattr(cpu, name)(last.get()))
    assert_close(tuple(cuda.evaluate(gpu.asarray(x), gpu.asarray(y))), tuple(cpu.evaluate(x, y)))


def test_bad_arguments_are_refused(gpu):
    cpu, cuda = odd_network(), odd_network(device="cuda")
    x, y = batch(cpu, 2)
    there, w = gpu.asarray(x), np.ones((1, 3, 3, 3))
    for call, message in [
        (lambda: ops.conv2d(there, w), "a is on the GPU but w is on the host"),
        (lambda: ops.relu_backward(x, there), "dout is on the GPU but a"),
        (lambda: ops.softmax_cross_entropy(there[:, 0, 0], y), "labels is on the host"),
        (lambda: cuda.fit(there, y), "y is on the host"),
        (lambda: cpu.predict(there), r'model\.to\("cuda"\)'),
        (lambda: cuda.predict(there * np.nan), "image 0 .* NaN"),
        (lambda: cuda.predict(there * 255), "wrong scale"),
        (lambda: cuda.fit(there, gpu.asarray(y + 3)), "out of range"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_diverging_run_is_undone(gpu):
    model = tiny_network(device="cuda")
    with pytest.raises(pylenet.DivergenceError):
        model.fit(*batch(model, 40), 1, 1, optimizer=optim.SGD(1e38, weight_decay=1))
    assert_same_weights(model, tiny_network())


@pytest.mark.parametrize("gpu", ["cuda-gpu"], indirect=True)
def test_pytorch_tensors_come_in_in_stream_order(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()), gpu.cuda.Stream(non_blocking=True):
        tensor = torch.zeros(2**24, device="cuda")
        for _ in range(200):
            tensor += 1
        assert bool((ops.relu(tensor) == 200).all())


def test_other_arrays_come_in_on_the_current_stream(emulator, controls):
    values, asked = np.arange(-3, 3, dtype=np.float32), []

    class Foreign:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            asked.append(stream)
            return values

    state = emulator.fake_cupy.state
    state.stream = 77
    out = ops.relu(Foreign())
    assert (asked, controls.stream, state.waits) == ([77], 77, 1)
    assert ops.relu(out).get().tolist() == [0, 0, 0, 0, 1, 2]
    assert state.waits == 1  # CuPy's own arrays need no wait


def test_a_lenet5_step_is_two_launches_and_no_copy(emulator, controls, monkeypatch):
    monkeypatch.setattr(pylenet.training, "_SLICE_SECONDS", 1e9)
    model, state, counts = plain_lenet(device="cuda"), emulator.fake_cupy.state, {}
    for steps in 1, 2, 35:
        controls.launches = controls.replays = controls.copies = state.copies = 0
        model.fit(*batch(model, steps), 1, 1, verbose=False)
        counts[steps] = controls.launches, controls.replays, controls.copies + state.copies
    launches, _, copies = counts[2]
    assert counts[35] == (launches + 2 * 33, 1, copies)
    assert controls.handles == 0


def test_an_interruption_between_replays_loses_nothing(controls, monkeypatch):
    straight, stopped = tiny_network(device="cuda"), tiny_network(device="cuda")
    data = batch(straight, 70)
    straight.fit(*data, 1, 1, verbose=False)
    train = stopped._backend.train

    def interrupted(plan, epoch, seconds, progress):
        train(plan, epoch, 0.0, progress)
        assert progress[0] == 32
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(stopped._backend, "train", interrupted)
        with pytest.raises(KeyboardInterrupt):
            stopped.fit(*data, 1, 1, verbose=False)
    stopped.fit(*data, verbose=False)
    assert_same_weights(stopped, straight)


def test_the_emulator_catches_each_missing_barrier(emulator):
    source = (ROOT / "csrc/cuda/by_image.cuh").read_text().splitlines()
    barriers = [n for n, line in enumerate(source, 1) if "__syncthreads();" in line]
    cpu = odd_network()
    x, y = batch(cpu, 2)
    expected = cpu.loss_and_gradients(x, y)

    def noticed(line):
        for reverse in False, True:
            with emulator.emulated(reverse=reverse, skipped_barrier=line):
                try:
                    assert_close(odd_network(device="cuda").loss_and_gradients(x, y), expected)
                except AssertionError:
                    return True
        return False

    assert not noticed(0)
    # The first six are those of gather, forward and backward, which this pass goes through.
    assert [line for line in barriers[:6] if not noticed(line)] == []


def test_the_status_of_every_call_is_checked(controls):
    model = tiny_network(device="cuda")
    data = batch(model, 33)

    def work(failing_call):
        model.load_state_dict(model.state_dict())
        controls.calls, controls.failing_call, controls.failure = 0, failing_call, 1
        model.fit(*data, 1, 1, validation_data=(data[0][:1], data[1][:1]), verbose=False)

    work(0)
    total = controls.calls
    for call in [*range(1, 24), *range(total - 34, total + 1)]:  # between them, capture repeats
        with pytest.raises(pylenet.DeviceError, match="failed: invalid argument"):
            work(call)
        assert controls.handles == 0


@pytest.mark.parametrize(
    ("settings", "missing", "message"),
    [
        ({}, "pylenet._cuda", "built without CUDA"),
        ({}, "cupy", r"needs CuPy.*\[cuda13\]"),
        ({"driver": 0}, None, "no NVIDIA driver"),
        ({"driver": 11080}, None, "driver is too old"),
        ({"devices": 0}, None, "no CUDA device"),
    ],
)
def test_each_reason_for_having_no_gpu(emulator, capsys, settings, missing, message):
    with emulator.emulated(**settings):
        if missing:
            sys.modules[missing] = None
        model = tiny_network()
        with pytest.raises(pylenet.DeviceError, match=message):
            model.to("cuda")
        assert model.device == "cpu"
        assert cli.main(["train", "--device", "cuda"]) == 1
        assert re.fullmatch(f"pylenet: error: .*{message}.*\n", capsys.readouterr().err)


def test_running_out_of_memory(emulator, controls):
    model = tiny_network(device="cuda")
    emulator.fake_cupy.state.most_bytes = 10_000
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        model.fit(*batch(model, 1000))
    controls.failing_call, controls.failure = controls.calls + 3, 2
    with pytest.raises(MemoryError, match="out of memory"):
        model.predict(batch(model, 1)[0])
    assert_same_weights(model, tiny_network())


def test_a_model_stays_with_its_gpu(emulator, controls):
    model = tiny_network(device="cuda")
    emulator.fake_cupy.state.device = 1
    with pytest.raises(pylenet.DeviceError, match=r"cupy\.cuda\.Device\(0\)"):
        model.predict(batch(model, 1)[0])


def test_importing_and_training_on_the_cpu_never_touch_cuda():
    code = """
        import sys, pylenet
        pylenet.info(), pylenet.models.lenet5().fit([[0.5] * 784], [1])
        print({"cupy", "pylenet._cuda", "pylenet._gpu"} & set(sys.modules))
    """
    assert run_python(code).stdout == "set()\n"
