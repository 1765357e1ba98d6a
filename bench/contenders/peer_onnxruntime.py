"""ONNX Runtime, trying thread counts, bound buffers, sub-batches and a stream on each thread."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
from timing import Contender, Options

from pylenet import Sequential

from . import onnx_graph

VERSION = onnxruntime.__version__


def inference(model: Sequential, x: np.ndarray, options: Options) -> Iterator[Contender]:
    for parts in onnx_graph.splits(x):
        graph, size = onnx_graph.serialise(model, parts.shape[1]), f"sub-batch {parts.shape[1]}"
        for threads in options.thread_choices if len(parts) == 1 else [options.threads]:
            session, setting = _session(graph, threads), f"threads={threads}, {size}"
            yield Contender.calling(setting, partial(_predict, session, parts))
            if len(parts) == 1:
                yield Contender.calling(f"{setting}, bound buffers", _bound(session, x))
        if len(parts) >= options.threads > 1:
            shares = np.array_split(parts, options.threads)
            sessions = [_session(graph, 1) for _ in shares]
            call = partial(_predict_in_streams, ThreadPoolExecutor(len(shares)), sessions, shares)
            yield Contender.calling(f"streams={len(shares)}, {size}", call)


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])


def _bound(session: onnxruntime.InferenceSession, x: np.ndarray) -> Callable[[], np.ndarray]:
    (output,) = session.get_outputs()
    logits = np.empty(output.shape, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("input", x)
    binding.bind_output(output.name, "cpu", 0, np.float32, logits.shape, logits.ctypes.data)

    def call() -> np.ndarray:
        session.run_with_iobinding(binding)
        return logits

    return call


def _predict(session: onnxruntime.InferenceSession, parts: np.ndarray) -> np.ndarray:
    if len(parts) == 1:
        return session.run(None, {"input": parts[0]})[0]
    return np.concatenate([session.run(None, {"input": part})[0] for part in parts])


def _predict_in_streams(
    pool: ThreadPoolExecutor, sessions: list[onnxruntime.InferenceSession], shares: list[np.ndarray]
) -> np.ndarray:
    return np.concatenate(list(pool.map(_predict, sessions, shares)))
