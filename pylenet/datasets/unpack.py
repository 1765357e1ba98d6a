"""Opens a file that may be compressed, and says where reading it went wrong."""

import importlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Codec(NamedTuple):
    module: str  # imported on use, since Python can be built without bz2
    magic: bytes


GZIP = Codec("gzip", b"\x1f\x8b")
BZIP2 = Codec("bz2", b"BZh")
DEFLATE_MAX_RATIO = 1032  # gzip and zip cannot expand their input further


@contextmanager
def unpacked(path: Path, codec: Codec) -> Iterator[io.BufferedIOBase]:
    """The content of `path`, whether or not it is still packed with `codec`."""
    with path.open("rb") as file:
        if file.peek().startswith(codec.magic):
            with importlib.import_module(codec.module).open(file) as stream:
                yield stream
        else:
            yield file


@contextmanager
def errors_at(place: str, codec: Codec = GZIP) -> Iterator[None]:
    """Make errors name `place`: ValueError for bad content, OSError for a failed read."""
    try:
        yield
    except (EOFError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the codecs' own have no number
            raise OSError(error.errno, error.strerror, place) from error
        raise ValueError(f"{place}: truncated or corrupt {codec.module} data ({error})") from error
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
