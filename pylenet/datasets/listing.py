"""Reads a labels.csv, which gives an image's file and its label on each row."""

import itertools
import os
from pathlib import Path

from .images import SUFFIXES
from .text import HEAD, SEPARATORS, Line, cells, check_labels, named_column, read_lines
from .unpack import errors_at


def read_listing(path: Path, label_column: str | int | None) -> dict[Path, str]:
    """Each image's label, as text, in the order of the rows."""
    with errors_at(str(path)):
        lines = read_lines(path)
        head = list(itertools.islice(lines, HEAD))
        start, separator, file = _first_row(head)
        first = cells(head[start], separator)
        header = cells(head[start - 1], separator) if start else []
        if sum(map(bool, header)) < 2:
            header = []  # a title
        elif "." in "".join(header[file : file + 1]):
            start, header = start - 1, []  # a row whose file name is at fault
        width = len(header or first)
        named = itertools.zip_longest(header, first, fillvalue="")
        columns = [i for i, pair in enumerate(named) if any(pair) and i != file]
        if not columns:
            raise ValueError(f"line {head[start][0]}: has no label")
        label = named_column(header, columns, label_column)
        if label is None and len(columns) > 1:
            raise ValueError(
                'several columns could be the labels; call one "label", or give label_column'
            )
        label = columns[0] if label is None else label

        labels: dict[Path, str] = {}
        lines_of: dict[Path, int] = {}
        for line in itertools.chain(head[start:], lines):
            row, number = cells(line, separator, strict=True), line[0]
            if any(row[width:]):
                raise ValueError(f"line {number}: has {len(row)} values, expected {width}")
            row += [""] * (max(file, label) + 1 - len(row))
            image, text = _locate(path.parent, row[file], number), row[label]
            lines_of.setdefault(image, number)
            if labels.setdefault(image, text) != text:
                raise ValueError(
                    f"line {number}: {row[file]!r} is {text!r} here, but {labels[image]!r} above"
                )
        check_labels([*labels.values()], [*lines_of.values()])
        return labels


def _first_row(head: list[Line]) -> tuple[int, str, int]:
    """The first line that names an image: its place, its separator and the name's column."""
    for start, line in enumerate(head):
        for separator in SEPARATORS + " ":
            row = cells(line, separator)
            for column, cell in enumerate(row):
                whole = separator == " " or not any(mark in cell for mark in "\t;|")
                if len(row) > 1 and whole and cell.lower().endswith(SUFFIXES):
                    return start, separator, column
    raise ValueError("expected rows with an image's file name and its label, such as 01.png,7")


def _locate(folder: Path, name: str, number: int) -> Path:
    root = os.path.abspath(folder)
    inside = os.path.relpath(os.path.join(root, name.replace("\\", "/")), root)
    if inside.split(os.sep)[0] == os.pardir:
        raise ValueError(f"line {number}: {name!r} is outside the folder")
    for path in (folder / inside, folder / "images" / inside):
        if os.path.isfile(path):
            return path
    raise ValueError(f"line {number}: there is no image {name[:200]!r} in {folder}")
