"""What the two CSV readers share: bounded lines of text, cells, and the choice of label column."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from .splits import MAX_IMAGES, MAX_LABEL, check_size
from .unpack import GZIP, unpacked

Line: TypeAlias = tuple[int, str]  # its number, from 1, and its text

SEPARATORS = "\t;|,"  # the comma is last, since with another separator it may be a decimal mark
HEAD = 100  # lines that a file's layout is taken from
MAX_LINE = 1 << 20  # characters
LABEL_NAMES = ("label", "labels", "class", "target", "y", "digit", "category")

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MISSING = re.compile(r"nan|n/?a|null|-?inf(inity)?|#n/a|#.+[!?]", re.IGNORECASE)
_BLANK = SEPARATORS + ' "\n'


def _check_unpacked_size(path: Path) -> None:
    """Unpacking takes far less time than parsing, and no memory."""
    check_size(path.stat().st_size)
    with unpacked(path, GZIP) as stream:
        while not isinstance(stream, io.BufferedReader) and stream.read(1 << 18):
            check_size(stream.tell())


def read_lines(path: Path) -> Iterator[Line]:
    """The lines of a UTF-8 file, gzipped or not, that have something in a cell."""
    _check_unpacked_size(path)
    # Bad bytes are escaped, so that the error can name their line.
    with (
        unpacked(path, GZIP) as stream,
        io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape") as text,  # type: ignore[type-var]
    ):
        for number in itertools.count(1):
            if not (line := text.readline(MAX_LINE + 1)):
                return
            if "\0" in line or not (
                line.isascii() or line.encode(errors="ignore").decode() == line
            ):
                raise ValueError(f'line {number}: not UTF-8 text; save the file as "CSV UTF-8"')
            if len(line) > MAX_LINE:
                raise ValueError(f"line {number}: longer than the limit of {MAX_LINE:,} characters")
            if number > MAX_IMAGES:
                raise ValueError(f"has more lines than the limit of {MAX_IMAGES:,}")
            if line.lstrip(_BLANK):
                yield number, line


def cells(line: Line, separator: str, strict: bool = False) -> list[str]:
    """With `strict`, a quote that is still open at the end of the line is an error."""
    number, text = line
    text = text.strip() if separator == " " else text.rstrip("\n")
    try:
        row = next(csv.reader([text + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"line {number}: {error}") from None
    if strict and row and row[-1].endswith("\n"):
        raise ValueError(f"line {number}: a quote is not closed on this line")
    return [cell.strip() for cell in row]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def check_labels(labels: list[str], numbers: list[int]) -> None:
    """Among labels that are otherwise numbers, a mark such as NaN is a gap and not a class."""
    kinds = set(labels)
    words = {label for label in kinds if not is_number(label)}
    gaps = words if words != kinds and all(map(_MISSING.fullmatch, words)) else set()
    for label, number in zip(labels, numbers, strict=True):
        if not label or label in gaps:
            raise ValueError(f"line {number}: has no label" + f", only {label!r}" * bool(label))
        if len(label) > MAX_LABEL:
            raise ValueError(f"line {number}: its label is over {MAX_LABEL} characters long")


def named_column(header: list[str], columns: list[int], wanted: str | int | None) -> int | None:
    """The one of `columns` that is `wanted`, or else the one that `header` calls a label."""
    names = [name.lower() for name in header]
    if wanted is None:
        found = [i for i in columns if i < len(names) and names[i] in LABEL_NAMES]
        found = [i for i in found if names[i] == "label"] or found
        if len(found) > 1:
            raise ValueError(
                f"both {header[found[0]]!r} and {header[found[1]]!r} could be the labels; "
                "name one with label_column"
            )
        return found[0] if found else None
    places = {"first": columns[0], "last": columns[-1], "-1": columns[-1]}
    places |= {name: i for i, name in enumerate(names) if isinstance(wanted, str) and i in columns}
    places = {str(i): i for i in columns} | places
    if (place := places.get(str(wanted).lower())) is None:
        raise ValueError(
            f'label_column must be "first", "last", or the name or position of a column that can '
            f"hold labels, not {wanted!r}"
        )
    return place
