"""Training a reader from string labels alone, with the paper's discriminative forward loss."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from .. import datasets, graphs, ops, optim
from .._backend import Images
from .._settings import real, whole
from .._types import Array
from ..inputs import Input
from ..rejection import RejectionCurve
from ..training import DivergenceError, progress_bar
from . import grammars
from .glyphs import Glyphs
from .grammars import ALPHABET, BLANK, CLASSES, digits_of
from .ink import evened, ink_map
from .lines import Region, cut_out, find_lines, measure
from .pictures import open_picture
from .reader import Reader, calibrated
from .recognisers import Places, Recogniser
from .synthetic import Scribe

BATCH = 32


class Example(NamedTuple):
    pixels: Array  # a cut-out line
    text: str
    free_marks: bool = False  # the label may have left marks out
    centres: Array | None = None  # each character's column, where that is known


def string_loss(
    recogniser: Recogniser, outputs: Array, places: Places, example: Example, dout: Array
) -> float:
    """The forward penalty of the paths that spell the label, less that of all paths. Its gradient
    goes into the line's rows of `dout`. It is infinite, with no gradient, if no path spells it."""
    keep = None
    if example.centres is not None:  # a character must then be found where it is
        near = np.abs(places.spans.mean(1)[:, None] - example.centres) <= 4.5
        keep = near @ np.eye(CLASSES, dtype=bool)[[ALPHABET.index(c) for c in example.text]]
        keep[:, BLANK] = True
        keep[:, ALPHABET.index("-")] |= "-" in example.text and not recogniser.merges_repeats
    every, arcs = allowed, _ = places.graph(outputs)
    if keep is not None:
        allowed, arcs = places.graph(outputs, keep)
    label = graphs.compose(
        grammars.spelling(recogniser.merges_repeats),
        grammars.exactly(example.text, example.free_marks),
    )
    right = graphs.compose(allowed, label)
    constrained, passing = graphs.forward(right)
    if constrained < math.inf:
        free, posteriors = graphs.forward(every)
        posteriors -= np.bincount(arcs[right.origins], passing, len(posteriors))
        dout[places.rows] = posteriors.reshape(-1, CLASSES)  # a penalty is minus an output
        return constrained - free
    return math.inf


def fit(
    recogniser: Recogniser, batches: Iterator[list[Example]], steps: int, lr: float, verbose: bool
) -> list[float]:
    """AdamW, with the rate falling to zero. Returns each step's mean loss."""
    params, state = recogniser.weights.params, None
    rates = lr * optim.Linear(warmup=0.04).factors(np.arange(steps), steps, 1)
    history = []
    with progress_bar("training", steps * BATCH, verbose) as show:
        for step, examples in zip(range(steps), batches, strict=False):
            pixels, places = recogniser.batch([example.pixels for example in examples])
            images = Images(
                pixels, 1 / 255, warp=Input()._warp(pixels.shape[1:], recogniser.distortion)
            )
            outputs = recogniser.forward(images, step)
            if not np.isfinite(outputs).all():
                raise DivergenceError("training the reader diverged; try a lower learning rate")
            dout = np.zeros_like(outputs)
            losses = [
                string_loss(recogniser, outputs, *pair, dout)
                for pair in zip(places, examples, strict=True)
            ]
            gradient = recogniser.backward(images, step, dout / len(examples))
            optimizer = optim.AdamW(float(rates[step]), betas=(0.9, 0.98), weight_decay=0.03)
            params[...], state = ops.update(optimizer, params, gradient, state, step)
            history.append(sum(loss for loss in losses if loss < math.inf) / len(examples))
            show((step + 1) * BATCH)
    return history


def batched(draw: Callable[[], Example], rng: np.random.Generator) -> Iterator[list[Example]]:
    """Batches of lines of about one width, so that little of each is padding."""
    while True:
        pool = sorted(
            (draw() for _ in range(8 * BATCH)), key=lambda example: example.pixels.shape[1]
        )
        for i in rng.permutation(8):
            yield pool[i * BATCH : (i + 1) * BATCH]


def jittered(line: Region, rng: np.random.Generator, amount: float) -> tuple[Region, float]:
    """The line as it might as well have been measured, and a stretch."""
    zoom, lift, tilt, stretch, slide = rng.normal(0, amount, 5)
    tilt *= 0.2 * line.band / max(line.right - line.left, line.band)
    middle = line.middle + 0.4 * lift * line.band - tilt * (line.right - line.left) / 2
    left = line.left - abs(slide) * line.band
    return Region(
        left, line.right, middle, line.band * math.exp(zoom), line.slope + tilt
    ), math.exp(1.5 * stretch)


def generated(scribe: Scribe) -> Example:
    """A generated picture, cut out just as a real one would be."""
    while True:
        written = None if scribe.chance(0.015) else scribe.line()
        ink = ink_map(written.picture if written else scribe.mess())
        if ink is None or not (line := measure(ink)):
            continue
        pixels, to_picture = cut_out(ink, *jittered(line, scribe.rng, 0.05))
        if pixels.shape[1] > 240:
            continue
        if not written:
            return Example(pixels, "?")
        heights = np.diff(written.boxes[:, 1::2])
        if not 0.6 < line.band / heights.max() < 1.45:
            continue  # the paper's pattern was taken for the writing
        centres = (written.boxes[:, ::2].mean(1) - to_picture[0, 2]) / to_picture[0, 0]
        if centres.min() > 0 and centres.max() < pixels.shape[1]:
            return Example(pixels, written.text, centres=centres)


def calibrate(
    reader: Reader, pictures: Sequence[Any], labels: Sequence[str]
) -> tuple[Reader, Array, Array]:
    """The reader with its confidence fitted to these pictures; each one's confidence; and whether
    its digits are right."""
    raw = Reader(reader._recogniser)
    readings = [raw.read(picture) for picture in pictures]
    right = np.array(
        [r.digits == digits_of(label) for r, label in zip(readings, labels, strict=True)]
    )
    said = np.array([reading.confidence for reading in readings])

    def cost(line: tuple[float, float]) -> float:
        p = np.clip(calibrated(said, *line), 1e-4, 1 - 1e-4)
        prior = (
            4 * math.log(line[0]) ** 2 + line[1] ** 2
        )  # which keeps a small sample from deciding
        return float(prior - np.log(np.where(right, p, 1 - p)).sum())

    best = min(((a / 20, b / 10) for a in range(6, 41) for b in range(-25, 26)), key=cost)
    return Reader(reader._recogniser, best), calibrated(said, *best), right


class Report(NamedTuple):
    """How a new reader did on the pictures that were held out."""

    trained: int
    held_out: int
    accuracy_before: float
    accuracy: float
    curve: RejectionCurve


def train_reader(
    images: Sequence[Any],
    labels: Sequence[str],
    start: Reader | None = None,
    *,
    steps: int | None = None,
    held_out: float = 0.12,
    seed: int = 0,
    verbose: bool = True,
) -> tuple[Reader, Report]:
    """Fine-tunes a copy of `start`, or of the bundled reader, on pictures of one line each.

    A label with no marks leaves them optional. Generated lines are mixed in, so that what the
    pictures do not show is not forgotten. A share is `held_out` to calibrate and to report on.
    """
    if len(images) != len(labels):
        raise ValueError(f"there are {len(images)} images but {len(labels)} labels")
    for image, label in zip(images, labels, strict=True):
        grammars.checked_text(label, f"the label of {_name(image)}")
    start, rng = start or Reader.load(), np.random.default_rng(whole("seed", seed, 0))
    order = rng.permutation(len(labels)).tolist()
    count = max(round(len(order) * real("held_out", held_out, 0, 1)), 1)
    if len(order) - count < 1:
        raise ValueError(f"{len(order)} images are too few to train on some and hold out others")
    found = [_line_of(*pair) for pair in zip(images, labels, strict=True)]
    if bad := [
        f"{_name(image)} ({label})"
        for image, label, line in zip(images, labels, found, strict=True)
        if not line
    ]:
        raise ValueError(
            f"{len(bad)} pictures have no writing, or too little to spell their labels: "
            f"{', '.join(bad[:20])}"
        )
    held = [images[i] for i in order[:count]], [labels[i] for i in order[:count]]
    lines = [line for i in order[count:] if (line := found[i])]
    steps = min(400 + 4 * len(lines), 20_000) if steps is None else whole("steps", steps, 1)

    scribe = Scribe(Glyphs(datasets.load("sample")[0], [], seed))
    made: list[Example] = []

    def draw() -> Example:
        if rng.random() < 0.35:
            if len(made) < 12_000:
                made.append(generated(scribe))
                return made[-1]
            return made[rng.integers(len(made))]
        ink, line, label = lines[rng.integers(len(lines))]
        pixels = cut_out(ink, *jittered(line, rng, 0.11), rng.normal(0, 0.18)).pixels
        if (pen := rng.integers(4)) == 0:
            pixels = cv2.dilate(pixels, np.ones((1, 2), np.uint8))
        elif pen == 1:
            pixels = cv2.multiply(pixels, pixels, scale=1 / 255)
        return Example(pixels, label, label.isdigit())

    old = start._recogniser
    recogniser = type(old)(old.layers, old.state_dict())
    fit(recogniser, batched(draw, rng), steps, 1.5e-3, verbose)
    reader, confidence, right = calibrate(Reader(recogniser), *held)
    before = float(calibrate(start, *held)[2].mean())
    return reader, Report(
        len(lines), count, before, float(right.mean()), RejectionCurve.of(confidence, right)
    )


def _name(image: Any) -> str:
    return "an image" if isinstance(image, np.ndarray) else str(image)


def _line_of(image: Any, label: str) -> tuple[Array, Region, str] | None:
    """The largest line in a picture, shrunk if it is far larger than the network needs. None if it
    has no room for the label."""
    ink = ink_map(open_picture(image).grey)
    if ink is None or not (lines := find_lines(ink := evened(ink))):
        return None
    line = max(lines, key=lambda line: line.band * (line.right - line.left))
    pixels = cut_out(ink, line).pixels
    if 4 * len(label) > pixels.shape[1]:
        return None
    return (pixels, measure(pixels) or line, label) if ink.size > 100_000 else (ink, line, label)
