"""Finds a data set's files: in the user's own folder, then in the cache, then on the mirrors."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .files import File
from .sources import Source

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
            arrays[file] = file.read(paths[0], name)
        elif paths := _find(cache, file):
            with suppress(ValueError, OSError):  # a bad cached copy is downloaded again
                arrays[file] = file.read(paths[0], name)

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
        arrays[file] = file.read(cache / file.name, name)
    return [array for file in source.files for array in arrays[file]]


def _find(folder: Path, file: File) -> list[Path]:
    """The copies of `file` in `folder`, published name first."""
    return [folder / name for name in file.names() if os.path.isfile(folder / name)]


def _download(file: File, mirrors: deque[str], cache: Path) -> None:
    """Put `file` in `cache`. A mirror that fails goes to the back, so later files try it last."""
    import pooch  # type: ignore[import-untyped]  # slow to import

    downloader = pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 16)
    failures = []
    for _ in range(len(mirrors)):
        try:
            # pooch writes a temporary file and renames it only once its checksum is right.
            pooch.retrieve(
                mirrors[0] + file.name, file.checksum, file.name, cache, downloader=downloader
            )
            return
        except Exception as error:  # whatever went wrong, the next mirror may work
            failures.append(f"{mirrors[0]} ({error})")
            mirrors.rotate(-1)
    raise OSError("; ".join(failures))
