"""`Reader`: from a picture to the numbers written in it."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from .. import _files, graphs
from .._backend import Images
from .._settings import choice, real, two
from .._types import Array
from . import grammars
from .grammars import ALPHABET, CLASSES
from .ink import evened, ink_map
from .lines import BAND, Cutout, Region, cut_out, find_lines
from .pictures import Picture, open_picture
from .recognisers import METHODS, Places, Recogniser
from .results import Box, Reading

WEIGHTS = Path(__file__).with_name("weights")

# (stretch, slant, zoom out). A line that is doubtful in the first view is read in the others too.
_VIEWS = [(1.0, 0.0, 1.0)], [(0.92, 0.17, 1.0), (0.92, -0.22, 1.0), (1.05, 0.0, 1.12)]
_SURE = 0.8
_BEAM = 8
_FLOORS = 1e-3, 1e-5, 1e-8  # arcs less likely than a floor are pruned
_LONG_SIGNS = re.compile(r"(?<=-)-+|(?<=\?)\?+")  # a long dash may be read as several
_LETTERS = ALPHABET.encode().ljust(256)
_WITHOUT_MARKS = str.maketrans("", "", grammars.MARKS)
_GRAMMAR_DOUBT = 0.02  # the chance that what is written breaks the user's constraint


class _Guess(NamedTuple):
    probability: float
    cutout: Cutout
    places: Places
    arcs: Array  # place * CLASSES + class, along its best path


class Reader:
    """Reads handwritten and printed numbers. `Reader.load()` gives the bundled one."""

    def __init__(
        self, recogniser: Recogniser, calibration: tuple[float, float] = (1.0, 0.0)
    ) -> None:
        self._recogniser = recogniser
        self._calibration = tuple(real("calibration", n) for n in two("calibration", calibration))

    @property
    def method(self) -> str:
        """ "sliding" or "segmenting"."""
        return self._recogniser.name

    @classmethod
    def load(cls, path: _files.PathLike | None = None, method: str = "sliding") -> "Reader":
        """Opens a reader's file or, without one, the bundled reader that uses `method`."""
        path = (
            WEIGHTS / f"{choice('method', method, METHODS)}.safetensors" if path is None else path
        )
        with _files.naming_errors(path):
            description, tensors = _files.read(path)
            if "reader" not in description:
                raise ValueError("it is a model for single images, not a reader; use pylenet.load")
            kind = METHODS[choice("its method", description["reader"], METHODS)]
            return cls(kind(description["layers"], tensors), description["calibration"])

    def save(self, path: _files.PathLike) -> None:
        description = {
            "reader": self.method,
            "layers": self._recogniser.layers,
            "calibration": self._calibration,
        }
        _files.write(path, description, self._recogniser.state_dict())

    def read(
        self,
        image: Any,
        *,
        length: int | None = None,
        pattern: str | None = None,
        allowed: Iterable[str] | None = None,
    ) -> Reading:
        """Reads a file, a Pillow image or an array.

        Each line may be held to a number of digits, a regular expression, or a list of strings.
        """
        if isinstance(allowed, str) or not isinstance(allowed, Iterable | None):
            raise ValueError(f"allowed must be a list of strings, not {allowed!r}")
        constraints = [] if length is None else [grammars.of_length(length)]
        constraints += [] if pattern is None else [grammars.matching(pattern)]
        constraints += [] if allowed is None else [grammars.one_of(allowed)]
        picture = open_picture(image)
        ink = ink_map(picture.grey)
        if ink is None:
            return Reading()
        ink = evened(ink)
        readings = (self._read_line(picture, ink, line, constraints) for line in find_lines(ink))
        lines = tuple(reading for reading in readings if reading.text.strip(grammars.MARKS))
        if len(lines) < 2:
            return dataclasses.replace(lines[0], lines=lines) if lines else Reading()
        return Reading(
            "\n".join(line.text for line in lines),
            math.prod(line.confidence for line in lines),
            boxes=tuple(box for line in lines for box in line.boxes),
            lines=lines,
        )

    def _read_line(
        self, picture: Picture, ink: Array, line: Region, constraints: list[graphs.Graph]
    ) -> Reading:
        texts, guesses = self._weigh(ink, line, constraints)
        if not texts:  # nothing that the constraints allow is there
            return Reading("?") if self._weigh(ink, line, [])[0].get("", 0) < 0.5 else Reading()
        best, confidence = most_likely(texts)
        others = sorted(
            ((t, p) for t, p in texts.items() if t != best and p > 1e-4), key=lambda o: -o[1]
        )
        boxes = _boxes(guesses[best], picture, self._recogniser.merges_repeats)
        return Reading(best, calibrated(confidence, *self._calibration), tuple(others[:5]), boxes)

    def _weigh(
        self, ink: Array, line: Region, constraints: list[graphs.Graph]
    ) -> tuple[dict[str, float], dict[str, _Guess]]:
        """Each likely text's probability, averaged over the views, and its best guess."""
        totals: dict[str, float] = defaultdict(float)
        best: dict[str, _Guess] = {}
        tried = 0
        for views in _VIEWS:
            cutouts = [
                cut_out(ink, line._replace(band=line.band * zoom), stretch, slant)
                for stretch, slant, zoom in views
            ]
            images, places = self._recogniser.batch([cutout.pixels for cutout in cutouts])
            outputs = self._recogniser.forward(Images(images, 1 / 255))
            for view in zip(cutouts, places, strict=True):
                for text, guess in self._guesses(*view, outputs, constraints):
                    totals[text] += guess.probability
                    if text not in best or guess.probability > best[text].probability:
                        best[text] = guess
            tried += len(views)
            if totals and most_likely(totals)[1] > _SURE:
                break
        return {text: total / tried for text, total in totals.items()}, best

    def _guesses(
        self, cutout: Cutout, places: Places, outputs: Array, constraints: list[graphs.Graph]
    ) -> Iterable[tuple[str, _Guess]]:
        every, candidates = places.graph(outputs)
        free, posteriors = graphs.forward(every)
        for floor in _FLOORS:
            arcs = candidates[posteriors > floor]
            graph = graphs.Graph._trusted(every.arcs[arcs], every.ends)
            for rule in grammars.spelling(self._recogniser.merges_repeats), *constraints:
                graph = graphs.compose(graph, rule)
                arcs = arcs[graph.origins]
            fitting = math.exp(free - graphs.forward(graph)[0]) if constraints else 1.0
            if fitting > 30 * floor:  # no path that was left out could rival those that fit
                break
        evidence = fitting + _GRAMMAR_DOUBT * (1 - fitting)
        paths = graphs.n_best(graph, _BEAM, merge=True)
        for path in (path for path in paths if path.penalty < paths[0].penalty + 8):
            text = bytes(path.outputs).translate(_LETTERS).decode()
            guess = _Guess(
                math.exp(free - path.penalty) / evidence, cutout, places, arcs[path.arcs]
            )
            yield text if constraints else _LONG_SIGNS.sub("", text), guess


def most_likely(texts: dict[str, float]) -> tuple[str, float]:
    """The likeliest text among those with the likeliest digits, and those digits' probability."""
    groups: dict[str, list[str]] = defaultdict(list)
    for text in texts:
        groups[text.translate(_WITHOUT_MARKS)].append(text)
    odds = {key: sum(texts[text] for text in members) for key, members in groups.items()}
    # A doubtful number says more than a "?" does.
    key = max(odds, key=lambda key: odds[key] * (1 if key.isdigit() else 0.1))
    return max(groups[key], key=texts.__getitem__), min(odds[key], 1.0) * key.isdigit()


def calibrated(probability: Any, slope: float, shift: float) -> Any:
    """Platt scaling: a straight line between log odds."""
    odds = (probability / (1.0001 - probability)) ** slope * math.exp(shift)
    return odds / (1 + odds)


def _boxes(guess: _Guess, picture: Picture, merged: bool) -> tuple[Box, ...]:
    """Each digit's box: the ink between it and its neighbours."""
    characters: list[list[int]] = []  # class, left, right
    previous = grammars.BLANK
    places, classes = np.divmod(guess.arcs, CLASSES)
    for label, (left, right) in zip(
        classes.tolist(), guess.places.spans[places].tolist(), strict=True
    ):
        if merged and label == previous != grammars.BLANK:
            characters[-1][2] = right
        elif label != grammars.BLANK:
            characters.append([label, left, right])
        previous = label
    centres = [-math.inf, *((left + right) / 2 for _, left, right in characters), math.inf]
    inked, (to_x, to_y) = (
        guess.cutout.pixels > 90,
        (guess.cutout.to_picture * picture.scale).tolist(),
    )
    boxes = []
    for i, (label, _, _) in enumerate(characters):
        if label >= 10:
            continue
        before, centre, after = centres[i : i + 3]
        start = int(max((before + centre) / 2, centre - 0.65 * BAND, 0))
        stop = int(min((centre + after) / 2, centre + 0.65 * BAND)) + 1
        x, y, width, height = _bounds(inked[:, start:stop])
        x, middle = x + start - 0.5, x + start + width / 2
        left, top = (
            to_x[0] * x + to_x[1] * (y + height / 2) + to_x[2],
            to_y[0] * middle + to_y[1] * (y - 0.5) + to_y[2],
        )
        boxes.append(picture.box(left, top, left + to_x[0] * width, top + to_y[1] * height))
    return tuple(boxes)


def _bounds(inked: Array) -> Any:
    box = cv2.boundingRect(inked.view(np.uint8))
    return box if box[2] else (0, 0, *inked.shape[::-1])
