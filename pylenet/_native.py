"""Finds the compiled extension, and refuses one that was built from other sources."""

import hashlib
import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ._version import __version__

_REBUILD = "Run `pip install .` in the project's folder."
_SOURCES = Path(__file__).parent.parent / "csrc"


def _source_hash() -> str:
    """The hash that CMakeLists.txt builds into the extension."""
    files = (p for p in _SOURCES.glob("*/*") if p.suffix in {".h", ".cpp", ".cuh", ".cu"})
    hashes = sorted(hashlib.sha256(p.read_bytes()).hexdigest() for p in files)
    return hashlib.sha256(";".join(hashes).encode()).hexdigest()


def _load() -> ModuleType:
    # In a checkout the source folder shadows the installed package, which has the extension.
    package = sys.modules["pylenet"]
    package.__path__ = pkgutil.extend_path(package.__path__, "pylenet")
    try:
        module = importlib.import_module("pylenet._core")
    except ModuleNotFoundError:
        raise ImportError(f"pylenet's extension is not built. {_REBUILD}") from None
    in_checkout = (_SOURCES / "common" / "plan.h").exists()
    if module.version != __version__ or (in_checkout and module.source_hash != _source_hash()):
        raise ImportError(
            f"pylenet's extension {module.__file__} is stale: it was built from other sources "
            f"than those in {_SOURCES.parent}. {_REBUILD}"
        )
    return module


if TYPE_CHECKING:
    from . import _core as core
else:
    core = _load()

__all__ = ["core"]
