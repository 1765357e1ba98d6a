"""Damaged ONNX and model files give ValueError or OSError, before much is allocated."""

import contextlib
import json
import os
import random
import tracemalloc

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import ROOT, batch, historic_network, odd_network
from test_exchange import imported, onnx, write_graph

import pylenet

ROUNDS = int(os.environ.get("PYLENET_FUZZ_ROUNDS", 300))
NUMBERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 4, 7, 1000, 2**16, 2**31 - 1, 2**63 - 1]
JUNK = [*NUMBERS, 10**400, 0.5, 1e39, float("nan"), None, True, "", "x", [], [[]], {}, [1, "a"]]
OPS = ["Add", "Div", "Conv", "Pad", "Gemm", "Reshape", "Gather", "Expand", "Constant", "Dropout"]


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def survive(load, path, contents):
    """Each file is refused cleanly, or gives a model that predicts."""
    refused = 0
    for content in contents:
        path.write_bytes(content)
        try:
            with little_memory():
                model = load(path)
        except (ValueError, OSError):
            refused += 1
        else:
            if max(map(np.prod, (model.input_shape, *model.shapes))) < 10**5:
                with np.errstate(all="ignore"), contextlib.suppress(ValueError):
                    assert len(model.predict(batch(model, 2)[0])) == 2
    assert refused > ROUNDS / 20


def spoil_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content))
        content[at : at + rng.choice([1, 1, 1, 1, 0, 9])] = rng.randbytes(1)
    return bytes(content[: rng.choice([None] * 9 + [at])])


def spoil_graph(rng, content):
    proto = onnx.load_model_from_string(content)
    graph = proto.graph
    for _ in range(rng.randint(1, 2)):
        node, tensor = rng.choice(graph.node), rng.choice(graph.initializer)
        lists = [tensor.dims, *(a.ints for a in node.attribute)]
        match rng.randrange(8):
            case 0:
                node.op_type = rng.choice(OPS)
            case 1 if node.input:
                names = [tensor.name, "", *rng.choice(graph.node).output]
                node.input[rng.randrange(len(node.input))] = rng.choice(names)
            case 2 if field := rng.choice([node.input, node.output, node.attribute, *lists]):
                field.pop()
            case 3 if numbers := rng.choice(lists):
                numbers[rng.randrange(len(numbers))] = rng.choice(NUMBERS)
            case 4:
                rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(
                    NUMBERS
                )
            case 5:
                tensor.data_type = rng.randrange(30)
            case 6:
                array = np.array(rng.choices(NUMBERS, k=rng.choice([0, 1, 2, 4, 8])), np.int64)
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
            case 7 if node.attribute:
                rng.choice(node.attribute).i = rng.choice(NUMBERS)
    return proto.SerializeToString()


@pytest.mark.parametrize("spoil", [spoil_bytes, spoil_graph])
def test_fuzzed_onnx(tmp_path, spoil):
    path, rng = tmp_path / "model.onnx", random.Random(0)
    odd_network(classes=["a", "b", "c"]).to_onnx(path)
    seeds = [file.read_bytes() for file in [path, *sorted(ROOT.glob("tests/data/*.onnx"))]]
    body = """a = Pad(x, p) b = Conv<strides=[1,2]>(a, w) s = Shape(b) n = Gather<axis=0>(s, i)
        u = Unsqueeze(n, z) t = Concat<axis=0>(u, m) f = Reshape(b, t) y = Softmax<axis=1>(f)"""
    write_graph(path, body, p=[0, 0, 1, 1] * 2, w=(2, 2, 2, 2), i=0, z=[0], m=[-1])
    imported(path)
    seeds.append(path.read_bytes())
    survive(pylenet.from_onnx, path, (spoil(rng, rng.choice(seeds)) for _ in range(ROUNDS)))


def places(value):
    """Each (container, key) in parsed JSON."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 12)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("build", [odd_network, historic_network])
def test_fuzzed_model_files(tmp_path, build):
    path, rng, model = tmp_path / "model.safetensors", random.Random(0), build()
    model.fit(*batch(model, 4), loss=pylenet.losses.MSE(), verbose=False)
    model.prune({"0.weight": model.state_dict()["0.weight"] > 0})
    model.save(path)
    whole, tensors = path.read_bytes(), safetensors.numpy.load(path.read_bytes())
    with safetensors.safe_open(path, "numpy") as file:
        text = file.metadata()["pylenet"]

    def spoiled():
        if rng.random() < 0.2:
            header = 8 + int.from_bytes(whole[:8], "little")
            return spoil_bytes(rng, whole[:header]) + whole[header:]
        description = json.loads(text)
        container, key = rng.choice(list(places(description)))
        other, at = rng.choice(list(places(json.loads(text))))
        container[key] = rng.choice([rng.choice(JUNK), rng.choice(JUNK), other[at]])
        return safetensors.numpy.save(tensors, {"pylenet": json.dumps(description)})

    survive(pylenet.load, path, (spoiled() for _ in range(ROUNDS)))


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("c = ConstantOfShape(big) y = MatMul(x, c)", "N,20000"),
        ("c = Expand(one, big) y = MatMul(x, c)", "N,20000"),
        ("c = Add(row, column) y = MatMul(x, c)", "N,20000"),
        ("y = MatMul(x, row)", "N,30000000"),
        ("y = Flatten(x)", "N,3,100000,100000"),
        ("y = Conv<pads=[0,0,60000,60000]>(x, one)", "N,1,4,4"),
    ],
)
def test_sizes_that_the_file_does_not_hold(tmp_path, body, shape):
    weights = {"big": [20000] * 2, "one": (1, 1, 1, 1), "row": (1, 20000), "column": (20000, 1)}
    path = write_graph(tmp_path / "model.onnx", body, shape, **weights)
    with little_memory(), pytest.raises(ValueError, match=r"beyond|limit|do not fit"):
        pylenet.from_onnx(path)


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    path, outside = tmp_path / "inner/model.onnx", tmp_path / "outside.bin"
    path.parent.mkdir()
    proto = onnx.load(write_graph(path, "y = MatMul(x, w)", "N,4", w=(4, 3)))
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    imported(path)
    outside.write_bytes(path.with_name("w.bin").read_bytes())
    path.with_name("link.bin").symlink_to(outside)
    tensor = proto.graph.initializer[0]
    for location, rows, message in [
        *((name, 4, "outside") for name in ("../outside.bin", str(outside), "link.bin")),
        ("absent.bin", 4, "beside the model"),
        ("w.bin", 2**26, "does not hold"),
    ]:
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=location)
        tensor.dims[0] = rows
        path.write_bytes(proto.SerializeToString())
        with little_memory(), pytest.raises(ValueError, match=message):
            pylenet.from_onnx(path)
