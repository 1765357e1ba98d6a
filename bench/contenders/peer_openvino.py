"""OpenVINO in true float32, trying thread counts, and sub-batches with a stream on each thread."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import openvino
from timing import Contender, Options

from pylenet import Sequential

from . import onnx_graph

VERSION = openvino.__version__.partition("-")[0]
SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
    "CPU_DENORMALS_OPTIMIZATION": True,
    "ENABLE_CPU_PINNING": False,  # it would pin the calling thread, which the others share
}


def inference(model: Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    core = openvino.Core()
    for parts in onnx_graph.splits(x):
        graph = core.read_model(onnx_graph.serialise(model, parts.shape[1]))
        for threads in options.thread_choices if len(parts) == 1 else [options.threads]:
            streams = min(threads, len(parts))
            settings = {**SETTINGS, "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": str(streams)}
            compiled = core.compile_model(graph, "CPU", settings)
            requests = [compiled.create_infer_request() for _ in parts]
            for request, part in zip(requests, parts, strict=True):
                request.get_input_tensor().data[:] = part
            outputs = [request.get_output_tensor().data for request in requests]
            setting = f"threads={threads}, streams={streams}, sub-batch {parts.shape[1]}"
            yield Contender.calling(setting, partial(_predict, requests, outputs))


def _predict(requests: list[openvino.InferRequest], outputs: list[np.ndarray]) -> np.ndarray:
    if len(requests) == 1:
        return requests[0].infer(share_outputs=True)[0]
    for request in requests:
        request.start_async()
    for request in requests:
        request.wait()
    return np.concatenate(outputs)
