"""Runs the real CUDA sources, and the Python that drives them, on the CPU."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pybind11

from pylenet import _gpu
from pylenet._native import core

from . import fake_cupy

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SOURCES = {
    ROOT / "csrc/cuda/engine.cu": "-O2",
    ROOT / "csrc/bindings/cuda.cpp": "-O0",
    HERE / "emulator.cpp": "-O2",
}


class Controls(ctypes.Structure):
    """`Controls` in emulator.cpp."""

    _fields_ = [
        (name, ctypes.c_long)
        for name in (
            *("reverse", "processors", "shared_bytes", "driver", "devices", "skipped_barrier"),
            *("failing_call", "failure", "calls", "launches", "replays", "copies", "handles"),
            "stream",
        )
    ]


def _build():
    """Compiles the module into build/, unless these sources and flags are already there."""
    flags = ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    flags += ["-U_FORTIFY_SOURCE", f'-DPYLENET_SOURCE_HASH="{core.source_hash}"']
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
    folders = HERE, ROOT / "csrc", pybind11.get_include(), sysconfig.get_path("include")
    flags += [f"-I{folder}" for folder in folders]
    own = [(HERE / name).read_text() for name in ("emulator.cpp", "cuda_runtime.h")]
    digest = hashlib.sha256(str((flags, own)).encode()).hexdigest()[:16]
    module = ROOT / "build/emulator" / f"{digest}.so"
    if module.exists():
        return module

    def compile_(*arguments):
        env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run([os.environ.get("CXX", "c++"), *flags, *arguments], check=True, env=env)

    module.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=module.parent) as work, ThreadPoolExecutor() as pool:
        objects = {source: f"{work}/{source.stem}.o" for source in SOURCES}
        list(pool.map(lambda s: compile_(SOURCES[s], "-c", "-xc++", s, "-o", objects[s]), SOURCES))
        compile_("-shared", *objects.values(), "-o", f"{work}/module")
        os.replace(f"{work}/module", module)
    return module


@functools.cache
def _load():
    path = _build()
    spec = importlib.util.spec_from_file_location("_cuda", path)
    find_controls = ctypes.CDLL(str(path)).emulator_controls
    find_controls.restype = ctypes.POINTER(Controls)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, find_controls().contents


def _forget_the_device():
    _gpu._libraries.cache_clear()
    _gpu._backend.cache_clear()


@contextlib.contextmanager
def emulated(**settings):
    """Inside, device="cuda" is the emulator. Yields its `Controls`.

    It has few processors, so that small batches already make groups of several images.
    """
    module, controls = _load()
    defaults = {"processors": 3, "shared_bytes": 232448, "driver": 13000, "devices": 1}
    for name, _ in Controls._fields_:
        setattr(controls, name, (defaults | settings).get(name, 0))
    fake_cupy.reset()
    stand_ins = {"pylenet._cuda": module, "cupy": fake_cupy}
    real = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    _forget_the_device()
    try:
        yield controls
    finally:
        for name in stand_ins:
            sys.modules.pop(name, None)
        sys.modules.update(real)
        _forget_the_device()
