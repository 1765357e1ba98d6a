"""MNIST-style CSV files, as people save them."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from pylenet import datasets
from pylenet.datasets import table

pytest.importorskip("pandas")

DATA = os.environ.get("PYLENET_DATA")
X, Y = (part[:12] for part in datasets.load("sample")[0])
NAMES = ["label", *(f"pixel{i}" for i in range(784))]
ROWS = np.column_stack([Y, X.reshape(12, -1)]).tolist()
LAST = [[*row[1:], row[0]] for row in ROWS]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 12_000)

    def load(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        train, test = datasets.load(path, **options)
        assert test is None
        return train

    return load


BY_NAME = np.argsort(NAMES)
FORMS = {
    "header": text([NAMES, *ROWS]),
    "label first": text(ROWS),
    "label last": text(LAST),
    "unusual name, last": text([[*NAMES[1:], "Ziffer"], *LAST]),
    "gzip": gzip.compress(text(ROWS).encode()),
    "byte-order mark": "\ufeff" + text(ROWS, ";", "\r\n"),
    "carriage returns": text([NAMES, *ROWS], "\t", "\r"),
    "trailing separator": text(ROWS, ", ", ",\n"),
    "titles and empty rows": "My digits, 2024\n\n" + text([NAMES, *ROWS], end="\n,,,\n"),
    "quoted": text([[f'"{cell}"' for cell in row] for row in [NAMES, *ROWS]]),
    "savetxt": text([[f"{cell:.3e}" for cell in row] for row in ROWS], " "),
    "decimal commas": text([[f"{cell},0" for cell in row] for row in ROWS], ";"),
    "numbered header": text([range(785), *ROWS]),
    "index": text([["", *NAMES], *([i, *row] for i, row in enumerate(ROWS))]),
    "notes": text([[*NAMES, "notes"], *([*row, ""] for row in ROWS)]),
    "sorted by name": text(np.array([NAMES, *ROWS])[:, BY_NAME]),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_reads_like_a_clean_file(load, content):
    x, y = load(content)
    np.testing.assert_array_equal(x, X, strict=True)
    np.testing.assert_array_equal(y, Y, strict=True)
    assert x.flags.c_contiguous and x.flags.writeable


def with_cell(value, column=5):
    rows = [list(row) for row in [NAMES, *ROWS]]
    rows[9][column] = value
    return "\n" + text(rows)


BAD = {
    "line 11: 'x' in column 6": with_cell("x"),
    "line 11: 'inf'": with_cell("inf"),
    "line 11: column 6 is empty": with_cell(""),
    "line 11: the pixel 256 is outside": with_cell(256),
    "line 11: the pixel -1 is outside": with_cell(-1),
    "line 11: has 786 values": with_cell("1,2"),
    "line 11: a quote": with_cell('"1'),
    "line 11: has no label, only 'NaN'": with_cell("NaN", 0),
    "line 1: has 700 values": text([ROWS[0][:700], *ROWS]),
    "line 13: has 9 values": text([*ROWS, ROWS[0][:9]]),
    "line 2: has 785 values": text([[*NAMES, "notes"], ROWS[0], *([*r, 1] for r in ROWS)]),
    "line 1: not UTF-8": text(ROWS).encode("utf-16"),
    "line 1: longer than": gzip.compress(b"1," * 2_000_000),
    "truncated or corrupt gzip": FORMS["gzip"][:-30],
    "no rows": text([NAMES]),
    "is empty": "",
}


@pytest.mark.parametrize(("cause", "content"), BAD.items(), ids=BAD)
def test_bad_file_names_the_line_and_cause(load, cause, content):
    with pytest.raises(ValueError, match=f"data.csv: .*{cause}") as caught:
        load(content)
    assert caught.type is ValueError


def test_ambiguous_label_column_needs_the_option(load):
    content = text([[0, *row[1:]] for row in ROWS])
    with pytest.raises(ValueError, match="label_column"):
        load(content)
    for column in ("first", 0):
        np.testing.assert_array_equal(load(content, label_column=column)[0], X)
    with pytest.raises(ValueError, match="not 'kind'"):
        load(content, label_column="kind")


@pytest.mark.parametrize("labels", [["cat", "NA", "dog"], ["007", "7", "10"]])
def test_text_labels_stay_text(load, labels):
    x, y = load(text([*row[1:], label] for row, label in zip(ROWS, labels, strict=False)))
    assert y.tolist() == labels and np.array_equal(x, X[:3])


def test_fractions_without_labels(load):
    x, y = load(text(X.reshape(12, -1) / 255))
    assert y is None and x.dtype == np.float32
    assert np.abs(x - X / 255).max() < 1e-6


def test_colour_rows_need_a_shape(load):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3))
    content = text(["a", *image.flat] for image in pixels)
    with pytest.raises(ValueError, match="give shape"):
        load(content)
    np.testing.assert_array_equal(load(content, shape=(4, 5, 3))[0], pixels.transpose(0, 3, 1, 2))


@pytest.mark.skipif(not DATA, reason="set PYLENET_DATA to a folder that holds the sets")
@pytest.mark.parametrize(
    ("name", "header", "label"),
    [
        ("header-cr-line-ends.csv", 1, 0),
        ("no-header.csv", 0, 0),
        ("label-last.csv.gz", 0, -1),
        ("no-labels.csv", 1, None),
    ],
)
def test_real_files(name, header, label):
    path = Path(DATA, "csv", name)
    values = np.loadtxt(path, delimiter=",", skiprows=header)
    (x, y), _ = datasets.load(path)
    pixels = values if label is None else np.delete(values, label, 1)
    np.testing.assert_array_equal(x, pixels.reshape(-1, 28, 28))
    np.testing.assert_array_equal(y, None if label is None else values[:, label])
