"""What gpu_check.py times: kernels, training and inference, beside PyTorch and the reference.

All data is resident on the device, results are checked first, and each timing ends with a wait.
"""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import kernel_calls
import numpy as np
import workloads
from contenders import numpy_reference
from races import CHECKED_STEPS, output_verifier, update_verifier
from timing import Contender, Options, as_tuple, race

import pylenet

Row = dict[str, Any]


class Timer:
    """Under emulation, sizes are tiny and PyTorch runs on the CPU, without graphs."""

    def __init__(self, emulate: bool) -> None:
        self.emulate, self.options = emulate, Options(threads=1, quick=emulate, compile=False)
        pylenet.models.lenet5(device="cuda")  # says why, if there is no GPU
        self.cupy = importlib.import_module("cupy")
        self.wait = self.cupy.cuda.runtime.deviceSynchronize
        try:
            self.peer = importlib.import_module("contenders.peer_torch")
        except ModuleNotFoundError:
            self.peer = None
        else:
            self.torch, self.device = self.peer.torch, "cpu" if emulate else "cuda"
            self.torch.backends.cudnn.benchmark = True
            if not (emulate or self.torch.cuda.is_available()):
                self.peer = None

    def kernels(self) -> Iterator[Row]:
        for kernel in kernel_calls.at_lenet_shapes(2 if self.emulate else workloads.BATCH):
            arrays = [self.cupy.asarray(array) for array in kernel.arguments]
            entries = {
                name: [
                    self._calling(
                        partial(getattr(module, kernel.function), *arrays, **kernel.keywords)
                    )
                ]
                for name, module in [("pylenet", pylenet.ops), ("reference", pylenet.reference)]
            }
            if self.peer and "dropout" not in kernel.function:  # its masks are its own
                tensors = [
                    self.torch.tensor(array, device=self.device) for array in kernel.arguments
                ]
                call = self.peer.kernel_call(kernel.function, *tensors, **kernel.keywords)
                entries["PyTorch"] = [self._calling(call, "TF32 off", partial(self._tf32, False))]
            label = f"{kernel.label} {kernel.function}"
            verify = output_verifier(label, next(numpy_reference.kernel(kernel, self.options)))
            yield self._race(label, entries, verify, 0.01)

    def training(self) -> Iterator[Row]:
        for batch in (3, 5) if self.emulate else (64, 256, 1024):
            steps = CHECKED_STEPS if self.emulate else 60_000 // batch
            job = workloads.training(workloads.lenet5("relu"), batch, steps=steps)
            entries = {"pylenet": [self._trainer(job)], "reference": [self._reference_trainer(job)]}
            entries |= self._peers(partial(self._torch_trainer, job))
            label = f"LeNet-5 training step, batch {batch}"
            yield self._race(label, entries, update_verifier(label, job, self.options), 0.1, batch)

    def inference(self) -> Iterator[Row]:
        model = workloads.lenet5("relu")
        on_device = workloads.lenet5("relu").to("cuda")
        weights = {key: self.cupy.asarray(w) for key, w in model.state_dict().items()}
        network = pylenet.reference.Network(model.layers, weights)
        for count in (1, 7) if self.emulate else (1, 1000, 100_000):
            x = workloads.as_floats(workloads.random_pixels(model, count))
            images = self.cupy.asarray(x)
            entries = {"pylenet": [self._calling(partial(on_device.logits, images))]}
            if count <= 1000:
                entries["reference"] = [self._calling(partial(network.logits, images))]
            entries |= self._peers(partial(self._torch_predictor, model, x))
            label = f"LeNet-5 inference, batch {count}"
            verify = output_verifier(label, Contender.calling("CPU", partial(model.logits, x)))
            yield self._race(label, entries, verify, 0.05, count)

    def _race(
        self, label: str, entries: dict, verify: Callable, slot: float, images: int | None = None
    ) -> Row:
        """A peer that fails is named in the row, and the others are still timed."""
        sound, failures = {}, {}
        for name, settings in entries.items():
            try:
                contenders = list(settings)
                for contender in contenders:
                    contender.prepare()
                    verify(name, contender) if contender.result else contender.run(1)
                sound[name] = [replace(contender, result=None) for contender in contenders]
            except (Exception, SystemExit) as error:
                if name == "pylenet":
                    raise
                failures[name] = f"{type(error).__name__}: {error}"
        timings = {
            name: {"seconds": timing.seconds, "spread": timing.spread, "setting": timing.setting}
            for name, timing in race(sound, verify, slot, self.options).items()
        }
        return {"label": label, "images": images, "timings": timings, "failures": failures}

    def _calling(
        self, call: Callable[[], Any], setting: str = "default", prepare: Any = lambda: None
    ) -> Contender:
        def run(count: int) -> None:
            for _ in range(count):
                call()
            self.wait()

        return Contender(setting, run, lambda: [*map(_on_host, as_tuple(call()))], prepare)

    def _resident(self, job: workloads.Training, pixels: np.ndarray, fit: Callable) -> Callable:
        """A function that takes so many steps, from the first batch on, by calling fit(x, y)."""
        batch = job.labels.shape[1]
        x = self.cupy.asarray(pixels.reshape(-1, *job.model.input_shape))
        y = self.cupy.asarray(job.labels.ravel())

        def run(steps: int) -> None:
            for left in range(steps, 0, -len(job.labels)):
                fit(x[: left * batch], y[: left * batch], batch_size=batch, optimizer=job.optimizer)
            self.wait()

        return run

    def _trainer(self, job: workloads.Training) -> Contender:
        model = workloads.lenet5("relu").to("cuda")
        run = self._resident(job, job.pixels, partial(model.fit, shuffle=False, verbose=False))
        return Contender("default", run, lambda: list(model.state_dict().values()))

    def _reference_trainer(self, job: workloads.Training) -> Contender:
        weights = {key: self.cupy.asarray(w) for key, w in job.model.state_dict().items()}
        network = pylenet.reference.Network(job.model.layers, weights)
        run = self._resident(job, workloads.as_floats(job.pixels), network.fit)
        return Contender("float64", run, lambda: [network.weights[key].get() for key in weights])

    def _peers(self, make: Callable[[str, bool], Contender]) -> dict[str, Iterator[Contender]]:
        """PyTorch in true float32, and with TF32, whose coarser results are not checked."""
        if not self.peer:
            return {}
        return {
            name: (make(*setting) for setting in product(self.peer.LAYOUTS, [tf32]))
            for name, tf32 in [("PyTorch", False), ("PyTorch TF32", True)]
        }

    def _tf32(self, allowed: bool) -> None:
        backends = self.torch.backends
        backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = allowed

    def _graph(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """`work`, as a CUDA graph. Warming up runs it too."""
        if self.emulate:
            work()
            return work
        cuda = self.torch.cuda
        side = cuda.Stream()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            work(), work()
        cuda.current_stream().wait_stream(side)
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            out = work()
        return lambda: (graph.replay(), out)[1]

    def _on_torch(
        self, model: pylenet.Sequential, x: np.ndarray, layout: str, tf32: bool
    ) -> tuple[Any, Any]:
        self._tf32(tf32)
        where = {"device": self.device, "memory_format": self.peer.LAYOUTS[layout]}
        return self.peer.translate(model).to(**where), self.torch.tensor(x).to(**where)

    def _torch_predictor(
        self, model: pylenet.Sequential, x: np.ndarray, layout: str, tf32: bool
    ) -> Contender:
        network, images = self._on_torch(model, x, layout, tf32)
        replay = self._graph(self.torch.no_grad()(partial(network, images)))
        contender = self._calling(lambda held=(network, images): replay(), f"{layout}, CUDA graph")
        return Contender(contender.setting, contender.run, None if tf32 else contender.result)

    def _torch_trainer(self, job: workloads.Training, layout: str, tf32: bool) -> Contender:
        """Graphs of a few steps and of one, over fixed batches: PyTorch is spared the gathering."""
        torch, batch, length = self.torch, job.labels.shape[1], CHECKED_STEPS
        x = workloads.as_floats(job.pixels[:length]).reshape(-1, *job.model.input_shape)
        network, images = self._on_torch(job.model, x, layout, tf32)
        labels = torch.tensor(job.labels[:length], device=self.device)
        parameters = list(network.parameters())
        initial = [parameter.detach().clone() for parameter in parameters]
        optimizer = torch.optim.SGD(
            parameters, job.optimizer.lr, job.optimizer.momentum, fused=True
        )

        def steps(count: int) -> None:
            for x, y in zip(images.split(batch)[:count], labels, strict=False):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(x), y).backward()
                optimizer.step()

        several, one = self._graph(partial(steps, length)), self._graph(partial(steps, 1))
        with torch.no_grad():
            for parameter, value in zip(parameters, initial, strict=True):
                parameter.copy_(value)
                optimizer.state[parameter]["momentum_buffer"].zero_()

        def run(
            count: int, held: Any = steps
        ) -> None:  # the graphs do not keep their tensors alive
            for replay in [several] * (count // length) + [one] * (count % length):
                replay()
            self.wait()

        weights = None if tf32 else lambda: [*map(_on_host, parameters)]
        return Contender(f"{layout}, CUDA graph, fused SGD", run, weights)


def exercise() -> None:
    """Runs every kernel briefly, for compute-sanitizer: from shared and from global memory, in
    graph replays, and in batches of several rounds."""
    nn, rng, cupy = pylenet.layers, np.random.default_rng(0), importlib.import_module("cupy")
    odd = [nn.Conv2d(3, (3, 2), 2, 1), nn.Sigmoid(), nn.Conv2d(3, 3), nn.MaxPool2d(3)]
    odd += [nn.Dropout(0.2), nn.Flatten(), nn.Dense(3)]
    build = partial(pylenet.Sequential, seed=0, device="cuda")
    for model, count, batch in [
        (pylenet.models.lenet5(0, device="cuda"), 3, 3),
        (pylenet.models.lenet5_1998(0, "cuda", distort=True), 2, 1),
        (pylenet.models.zipcode_1989(0, "cuda"), 2, 2),
        (build(odd, (2, 11, 13)), 301, 301),
        (build(odd, (1, 250, 250)), 2, 2),
        (build([nn.Dense(3)], (5,)), 33, 1),
        (build([nn.Dense(3)], (5,)), 1030, 1030),
    ]:
        x, y = rng.random((count, *model.input_shape)), rng.integers(3, size=count)
        model.fit(x, y, 1, batch, verbose=False)
    a, w = cupy.asarray(rng.random((2, 3, 6, 6))), cupy.asarray(rng.random((3, 3, 3, 3)))
    pylenet.ops.conv2d_backward(a, w, pylenet.ops.relu_backward(a, a), padding=1)
    pylenet.ops.update(pylenet.optim.Adam(), w, w)[0].get()


def _on_host(value: Any) -> Any:
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    return value.get() if hasattr(value, "get") else value
