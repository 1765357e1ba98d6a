"""The model file: safetensors, with the model's description as JSON in its metadata."""

import contextlib
import functools
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._settings import decode, encode
from ._types import Array

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a file name, not {path!r}")


@contextlib.contextmanager
def naming_errors(path: PathLike) -> Iterator[None]:
    """Whatever is found wrong inside a file being loaded becomes a ValueError that names it."""
    check_path(path)
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot load {path}: its contents are damaged ({error!r})") from None


def _checksum(tensors: dict[str, Array]) -> int:
    return functools.reduce(lambda crc, key: zlib.crc32(tensors[key].data, crc), sorted(tensors), 0)


def write_atomically(path: PathLike, content: bytes) -> None:
    """The file at `path` is the old one or the whole new one, whatever happens."""
    check_path(path)
    target = Path(os.path.realpath(path))
    if os.fspath(path).endswith(os.sep) or (os.path.lexists(target) and not target.is_file()):
        raise OSError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(f".pylenet-{os.urandom(8).hex()}.tmp")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def write(path: PathLike, description: dict[str, Any], tensors: dict[str, Array]) -> None:
    from safetensors.numpy import save

    header = {"format_version": FORMAT_VERSION, "crc32": _checksum(tensors)}
    text = json.dumps(header | description, default=encode)
    write_atomically(path, save(tensors, {"pylenet": text}))


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """Raises OSError, or ValueError with a cause that the caller puts after the file's name."""
    from safetensors import SafetensorError, safe_open

    Path(path).open("rb").close()  # for Python's own errors, which name the file
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get("pylenet")
            if text is None:
                raise ValueError(
                    "it is a safetensors file, but not a pylenet model; to use its weights, build "
                    "the network and call load_state_dict"
                )
            version = json.loads(text)["format_version"]
            if version != FORMAT_VERSION:
                raise ValueError(
                    f"its format version is {version!r}, and this pylenet reads version "
                    f"{FORMAT_VERSION}; upgrade pylenet"
                )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"it is truncated, or not a safetensors file ({error})") from None
    description = json.loads(text, object_hook=decode)
    if description["crc32"] != _checksum(tensors):
        raise ValueError("its weights are damaged: they do not match its checksum")
    return description, tensors
