"""Finds a data set's files: in the user's own folder, then in the cache, then on the mirrors."""

import os
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .idx import read_idx
from .sources import File, Source

TIMEOUT = 10.0  # seconds of silence before a mirror is given up


def fetch(name: str, source: Source) -> list[NDArray[np.uint8]]:
    """Return the verified values of each file of `source`. Only the cache is ever written."""
    import platformdirs  # slow to import, and the sample does not need it

    root = os.environ.get("PYLENET_DATA")
    own = Path(os.path.expanduser(root), name) if root else None
    cache = platformdirs.user_cache_path("pylenet", appauthor=False) / name

    arrays = {}
    for file in source.files:
        if own and (paths := _find(own, file)):
            arrays[file] = _read(paths[0], file, name)
        elif paths := _find(cache, file):
            with suppress(ValueError, OSError):  # a bad cached copy is downloaded again
                arrays[file] = _read(paths[0], file, name)

    missing = [file for file in source.files if file not in arrays]
    override = os.environ.get("PYLENET_MIRROR", "").split()
    mirrors = deque([f"{url.rstrip('/')}/{name}/" for url in override] or source.mirrors)
    for done, file in enumerate(missing):
        try:
            _download(file, mirrors, cache)
        except OSError as error:
            names = ", ".join(file.name for file in missing[done:])
            folders = f"{own} or {cache}" if own else f"{cache} or $PYLENET_DATA/{name}"
            raise OSError(
                f"cannot load {name}: missing or corrupt: {names}. Put good copies in {folders}, "
                f'or use the bundled "sample". Downloading failed: {error}'
            ) from error
        arrays[file] = _read(cache / file.name, file, name)
    return [arrays[file] for file in source.files]


def _find(folder: Path, file: File) -> list[Path]:
    """The copies of `file` in `folder`, published name first. Unpackers write "-idx" as ".idx"."""
    names = (file.name, file.name.removesuffix(".gz"))
    paths = (folder / name.replace("-idx", idx) for name in names for idx in ("-idx", ".idx"))
    return [path for path in paths if os.path.isfile(path)]


def _read(path: Path, file: File, name: str) -> NDArray[np.uint8]:
    values = read_idx(path, file.shape)
    if zlib.crc32(values.data) != file.crc32:
        raise ValueError(
            f"{path}: its content is not {name}'s; it is corrupt, or from another data set with "
            "the same file names (MNIST, Fashion-MNIST and KMNIST share theirs)"
        )
    return values


def _download(file: File, mirrors: deque[str], cache: Path) -> None:
    """Put `file` in `cache`. A mirror that fails goes to the back, so later files try it last."""
    import pooch  # type: ignore[import-untyped]  # slow to import

    downloader = pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 16)
    failures = []
    for _ in range(len(mirrors)):
        try:
            # pooch writes a temporary file and renames it only once its checksum is right.
            pooch.retrieve(
                mirrors[0] + file.name, file.sha256, file.name, cache, downloader=downloader
            )
            return
        except Exception as error:  # whatever went wrong, the next mirror may work
            failures.append(f"{mirrors[0]} ({error})")
            mirrors.rotate(-1)
    raise OSError("; ".join(failures))
