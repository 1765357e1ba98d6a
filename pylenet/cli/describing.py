"""The commands that need no images: `summary`, `export` and `info`."""

import argparse
from pathlib import Path

import pylenet

from .._summary import summary
from .command import MODEL_HELP, Commands, Result, add_command, printable
from .files import check_output, is_onnx, open_model, open_model_or_preset


def register(commands: Commands) -> None:
    examples = "summary lenet5_1998", "summary lenet.safetensors"
    parser = add_command(commands, "summary", _summary, "list a model's layers", *examples)
    presets = ", ".join(pylenet.models.__all__)
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL_HELP}; or a preset: {presets}")

    example = "export lenet.safetensors lenet.onnx"
    parser = add_command(commands, "export", _export, "write a model as ONNX", example)
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("output", type=Path, metavar="OUT.onnx", help="the file to write")

    add_command(commands, "info", _info, "show the build, instruction set and threads", "info")


def _summary(args: argparse.Namespace) -> Result:
    model = open_model_or_preset(args.model)
    layers = zip(model.layers, model.shapes[1:], model._plan.counts(), strict=True)
    facts = {
        "input_shape": model.input_shape,
        "classes": model.classes or list(range(model.shapes[-1][0])),
        "parameters": model.num_parameters,
        "connections": model.num_connections,
        "layers": [
            {"type": type(layer).__name__, "output_shape": shape, "parameters": n, "connections": c}
            for layer, shape, (n, c) in layers
        ],
    }
    lines = [summary(model._plan, model.input_shape)]
    if model.classes:
        lines.append(f"Classes: {', '.join(map(printable, model.classes))}")
    return Result(facts, lines)


def _export(args: argparse.Namespace) -> Result:
    if not is_onnx(args.output):
        raise ValueError(f"cannot write {args.output}: an export's name must end in .onnx")
    check_output(args.output, args.model)
    open_model(args.model).to_onnx(args.output)
    return Result({"output": str(args.output)}, [f"Saved {printable(args.output)}"])


def _info(_: argparse.Namespace) -> Result:
    facts = pylenet.info()
    lines = (f"{key}: {', '.join(v) if isinstance(v, list) else v}" for key, v in facts.items())
    return Result(facts, lines)
