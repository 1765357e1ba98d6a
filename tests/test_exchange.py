"""Exports to ONNX and PyTorch, and imports from ONNX, against ONNX Runtime and PyTorch."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import (
    ROOT,
    assert_close,
    assert_same_weights,
    batch,
    historic_network,
    odd_network,
    random_network,
    run_python,
)

import pylenet
from pylenet import Input, layers, models

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

NETWORKS = {
    **{name: lambda name=name: getattr(models, name)(seed=0) for name in models.__all__},
    "odd": lambda: odd_network(output="softmax", classes=["a", "é", '"']),
    "historic": lambda: historic_network(output="log_softmax"),
    "warped": lambda: odd_network(input=Input(2, -1, crop=1, resize=(17, 7), pad=2)),
    "ends in maps": lambda: pylenet.Sequential([layers.Conv2d(4, 5)], (5, 5), seed=0),
    "flat": lambda: pylenet.Sequential([layers.Dense(4)], (7,), seed=0),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def real_models():
    if not os.environ.get("PYLENET_DATA"):
        pytest.skip("PYLENET_DATA is not set")
    return Path(os.environ["PYLENET_DATA"], "models")


def assert_matches(actual, expected):
    assert_close(actual, expected, 1e-5)


def runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(path), options)


def imported(path):
    """The model, once it has matched ONNX Runtime on the graph's own kind of input."""
    model, session = pylenet.from_onnx(path), runtime(path)
    (input,) = session.get_inputs()
    count = input.shape[0] if isinstance(input.shape[0], int) else 1
    x = np.random.default_rng(0).standard_normal((3, count, *input.shape[1:]), np.float32)
    expected = np.concatenate([session.run(None, {input.name: part})[0] for part in x])
    assert_matches(model.logits(np.concatenate(x)), expected)
    assert model.input.range is None
    return model


def write_graph(path, body, shape="N,2,6,6", opset=17, **weights):
    """A graph from x to y in ONNX's text form. A tuple stands for random weights of that shape."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(f"{header} g (float[{shape}] x) => (float[N,K] y) {{{body}}}")
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.uniform(-0.5, 0.5, value) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("name", NETWORKS)
def test_an_export_matches_in_onnx_runtime(path, name):
    model = NETWORKS[name]()
    model.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    session = runtime(path)
    assert session.get_inputs()[0].shape == ["batch", *model.input_shape]
    for count in 1, 5:
        x, _ = batch(model, count)
        assert_matches(session.run(["output"], {"input": x})[0], model.logits(x))
    labels = session.get_modelmeta().custom_metadata_map.get("pylenet.classes", "[]")
    assert tuple(json.loads(labels)) == (model.classes or ())


@pytest.mark.parametrize("name", NETWORKS)
def test_the_torch_module_matches(torch, name):
    model, random_state = NETWORKS[name](), torch.get_rng_state()
    module, (x, _) = model.to_torch(), batch(model, 5)
    assert isinstance(module, torch.nn.Sequential)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_matches(module(torch.from_numpy(x)).detach().numpy(), model.logits(x))
    assert_close({k: w.numpy() for k, w in module.state_dict().items()}, model.state_dict(), 0)


def test_absent_kernels_get_no_gradient_in_torch(torch):
    model = historic_network()
    module = model.to_torch()
    module(torch.from_numpy(batch(model, 5)[0])).sum().backward()
    assert np.array_equal(module[4].weight.grad != 0, model.state_dict()["4.weight"] != 0)


def test_a_plain_network_comes_back_whole(path):
    model = odd_network(input=Input(2, -1), classes=["x", "y", "z"], output="log_softmax")
    model.to_onnx(path)
    back = imported(path)
    assert list(map(type, back.layers)) == list(map(type, model.layers))
    assert (back.input, back.classes) == (Input(2, -1, None), model.classes)
    assert_same_weights(back, model)
    x, _ = batch(model, 4)
    assert_close(back.predict_proba(x), np.exp(model.logits(x)))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_network_comes_back_right_or_is_refused(path, seed):
    model = random_network(np.random.default_rng(seed))
    model.to_onnx(path)
    x, _ = batch(model, 3)
    assert_matches(runtime(path).run(None, {"input": x})[0], model.logits(x))
    try:
        imported(path)
    except ValueError as error:
        assert "cannot be folded" in str(error)
        assert {layers.Subsample, layers.ScaledTanh} & set(map(type, model.layers))


def torch_network(torch, kind):
    nn, functional = torch.nn, torch.nn.functional

    class Tutorial(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 7, 5, bias=False)

        def forward(self, x):
            x = functional.pad((x - 0.13) / 0.31, (1, 1, 1, 1))
            x = functional.max_pool2d(self.conv(x), 2).relu()
            return functional.log_softmax(self.fc(x.view(x.size(0), -1)), 1)

    torch.manual_seed(0)
    network = Tutorial()
    if kind == "normalised":
        network = nn.Sequential(
            *(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.AvgPool2d(2)),
            *(nn.BatchNorm2d(4), nn.Conv2d(4, 2, 3, padding="same"), nn.LeakyReLU(), nn.Flatten()),
            *(nn.Dropout(), nn.Linear(60, 7), nn.BatchNorm1d(7), nn.Sigmoid(), nn.Linear(7, 5)),
            nn.Softmax(1),
        )
        network(torch.randn(8, 3, 12, 14) * 3 + 1)  # moves the running statistics
    return network.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["tutorial", "normalised"])
@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False, "opset_version": 9},
        {"dynamo": False, "dynamic_axes": {"x": {0: "n"}}, "do_constant_folding": False},
        {"dynamo": True},
        {"dynamo": True, "dynamic_shapes": [{0: "n"}]},
    ],
    ids=["opset 9", "unfolded", "dynamo", "dynamo with any batch"],
)
def test_fresh_exports_from_torch(torch, path, kind, options):
    if options["dynamo"]:
        pytest.importorskip("onnxscript")
    x = (torch.zeros(2, 3, 12, 14),)
    torch.onnx.export(torch_network(torch, kind), x, path, input_names=["x"], **options)
    assert imported(path).output == ("log_softmax" if kind == "tutorial" else "softmax")


@pytest.mark.parametrize(("name", "shape"), [("grey", (1, 10, 12)), ("colour", (3, 12, 16))])
def test_exports_from_keras_train_further(path, name, shape):
    model = imported(ROOT / f"tests/data/keras-{name}.onnx")
    assert model.input_shape == shape
    x, y = batch(model, 32)
    before = model.evaluate(x, y).loss
    assert before == pytest.approx(-np.log(model.predict_proba(x)[range(32), y]).mean(), 1e-4)
    model.fit(x, y, 20, verbose=False)
    assert model.evaluate(x, y).loss < before
    model.to_onnx(path)
    assert_matches(imported(path).logits(x), model.logits(x))


CONV = "a = Conv<{}>(x, w) y = Flatten(a)"
W = {"w": (3, 2, 2, 3)}


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        (CONV.format('auto_pad="SAME_UPPER", strides=[1,2]'), W),
        (CONV.format('auto_pad="SAME_LOWER", strides=[1,2]'), W),
        (CONV.format('auto_pad="VALID"'), W),
        (CONV.format("pads=[0,2,1,0]"), W),
        ("a = Conv(x, w) b = Sub(c, a) y = Reshape(b, s)", W | {"c": (5, 1), "s": [1, -1]}),
        (
            "a = Mul(x, m) b = Add(a, m) c = Pad(b, p, v) d = Conv(c, w) y = Reshape(d, s)",
            W | {"m": (2, 1, 1), "p": [0, 0, 1, 2, 0, 0, 0, 1], "v": 0.7, "s": [0, -1]},
        ),
        (
            "a = Transpose<perm=[0,3,1,2]>(x) b = Flatten(a) t = Transpose(w) u = Identity(b)"
            " y = Gemm<alpha=2.0, beta=0.5>(u, t, c)",
            {"w": (4, 72), "c": (1, 4)},
        ),
        ("a = Transpose<perm=[0,3,1,2]>(x) b = Conv(a, w) y = Flatten(b)", {"w": (3, 6, 2, 2)}),
        ("a = GlobalAveragePool(x) b = Squeeze(a, s) c = Softmax(b) y = Log(c)", {"s": [2, 3]}),
    ],
)
def test_graphs_that_import(path, body, weights):
    imported(write_graph(path, body, **weights))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Elu(x) y = Flatten(a)", "'a' of type 'Elu'"),
        ("a = Relu(x) b = Add(a, x) y = Flatten(b)", "'b' of type 'Add'.*branches"),
        ("a = Mul(x, x) y = Flatten(a)", "'Mul'.*branches"),
        (CONV.format("dilations=[2,2]"), "'Conv'.*dilations"),
        (CONV.format("group=2"), "'Conv'.*group"),
        (CONV.format("colour=2"), "'Conv'.*colour"),
        ("a = MaxPool<kernel_shape=[2,2]>(x) y = Flatten(a)", "'MaxPool'.*stride"),
        ("y = MaxPool<kernel_shape=[4,4], strides=[4,4], ceil_mode=1>(x)", "ceil_mode"),
        ('a = Pad<mode="reflect">(x, p) y = Conv(a, w)', "'Pad'.*reflect"),
        ("a = Pad(x, p) y = Relu(a)", "'a' of type 'Pad'"),
        ("a = Relu(x) b = Mul(a, m) y = GlobalMaxPool(b)", "'b' of type 'Mul'"),
        ("a = Relu(x) b = Mul(a, m) y = Flatten(b)", "'b' of type 'Mul'"),
        ("a = Div(m, x) y = Flatten(a)", "'Div'"),
        ("a = Transpose<perm=[0,1,3,2]>(x) y = Conv(a, w)", "'Conv'.*channels first"),
        ("a = Flatten(x) y = Softmax<axis=0>(a)", "'Softmax'.*classes"),
        ("a = Flatten(x) b = Softmax(a) y = Relu(b)", "'Relu'.*softmax"),
        ("y = Flatten<axis=2>(x)", "'Flatten'.*apart"),
        ("s = Shape<end=1>(x) f = Cast<to=1>(s) y = Div(x, f)", "'Div'.*constants"),
        ("y = Relu(x)", "one value for each class"),
    ],
)
def test_graphs_that_are_refused(path, body, message):
    write_graph(path, body, **W, p=[0, 0, 1, 1] * 2, m=-2.0)
    with pytest.raises(ValueError, match=rf"model\.onnx.*{message}"):
        pylenet.from_onnx(path)


def test_the_libraries_load_lazily_and_a_missing_one_names_its_extra():
    result = run_python("""
        import sys, pylenet
        assert not {"onnx", "torch"} & set(sys.modules)
        sys.modules["onnx"] = None
        pylenet.from_onnx("model.onnx")
    """)
    assert "extra 'onnx'" in result.stderr


@pytest.mark.parametrize("name", ["onnx-zoo-mnist/model", "torch-28/lenet", "torch-32/lenet"])
def test_real_models(real_models, name):
    imported(real_models / f"{name}.onnx")


def test_real_torch_weights(torch, real_models):
    graph = imported(real_models / "torch-28/lenet.onnx")
    model = pylenet.Sequential(graph.layers, input=graph.input, output="softmax")
    weights = torch.load(real_models / "torch-28/lenet.pth", "cpu", weights_only=True)
    model.load_state_dict(weights)
    x, _ = batch(model, 8)
    assert_matches(model.logits(x), graph.logits(x))
