"""Runs a checked call of `pylenet.ops` on the GPU, where every layer is a network of one stage."""

from typing import Any, cast

from ._backend import Images
from ._gpu import CudaBackend
from ._jobs import Call, Job, Kind, plan_of
from ._plan import Plan, padded
from ._types import Array
from .losses import Scoring
from .optim import Rule

_ROW = 4096  # an activation takes any array as rows of this many values


def run_job(job: Job, call: Call) -> Any:
    backend, values = cast(CudaBackend, call.backend), call.values
    if isinstance(job.rule, Scoring):
        total, _, gradient = backend.score(job.rule, values["logits"], values["labels"])
        loss = total / len(gradient)
        return (loss, gradient) if job.outputs else loss
    if isinstance(job.rule, Rule):
        return _update(backend, job.rule, *values.values())
    assert job.plan
    if job.kind == Kind.ELEMENTWISE and "seed" not in values:
        return _activation(backend, job.plan, values["a"], values.get("dout"))
    return _network(backend, job, job.plan, values)


def _network(backend: CudaBackend, job: Job, plan: Plan, values: dict[str, Any]) -> Any:
    def disconnect(flat: Array) -> Array:
        for key, present in plan.wiring.items():
            plan.views(flat)[key][...] *= backend.to_device(present)
        return flat

    params, seed = backend.zeros(plan.size), values.get("seed")
    given = [values.get("w", values.get("centres")), values.get("b")]
    for view, array in zip(plan.arrays(params), given, strict=False):
        if array is not None:
            view[...] = array
    images, out = Images(values["a"], warp=job.warp), backend.empty(job.outputs[0])
    if not job.backward:
        backend.forward(plan, disconnect(params), images, seed, out)
        return out
    gradient = backend.backward(plan, disconnect(params), images, seed or 0, values["dout"], out)
    gradients = [view.copy() for view in plan.views(disconnect(gradient)).values()]
    return (out, *gradients) if gradients else out


def _activation(backend: CudaBackend, of_one: Plan, a: Array, dout: Array | None) -> Any:
    out = backend.empty(a.shape)
    split = a.size // _ROW * _ROW
    for part, row in (slice(split), _ROW), (slice(split, None), a.size - split):
        values, result = a.reshape(-1)[part], out.reshape(-1)[part]
        if not values.size:
            continue
        plan, images = plan_of(of_one.layers[0], (row,)), Images(values.reshape(-1, row))
        if dout is None:
            backend.forward(plan, values, images, None, result)  # reads no parameters
        else:
            backend.backward(plan, values, images, 0, dout.reshape(-1)[part], result)
    return out


def _update(backend: CudaBackend, rule: Rule, *arguments: Array) -> Any:
    *arrays, rates = arguments  # the weights, the state and the gradient
    size, shape = padded(arrays[0].size), arrays[0].shape
    flat = backend.zeros(len(arrays) * size)
    rows = [flat[i * size :][: array.size].reshape(shape) for i, array in enumerate(arrays)]
    for row, array in zip(rows, arrays, strict=True):
        row[...] = array
    backend.update(rule, rates, flat[-size:], flat[:size], flat[size:-size])
    return (*rows[:-1],) if rule.state else rows[0]
