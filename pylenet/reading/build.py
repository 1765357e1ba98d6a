"""Rebuilds the bundled weights from MNIST and generated pictures: python -m pylenet.reading.build

The fonts are those of Debian's packages fonts-{dejavu-core,dejavu-extra,liberation,freefont-ttf,
urw-base35,ocr-b,ebgaramond,inconsolata,comic-neue,dkg-handwriting,breip,humor-sans,dancingscript,
ecolier-court,rufscript,sjfonts,bwht,tomsontalks,kristi}.
"""

import argparse
import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .. import Distortion, Input, Recipe, Sequential, datasets, get_num_threads, optim
from . import digit, learning
from .glyphs import Glyphs
from .ink import ink_map
from .lines import HEIGHT, cut_out
from .reader import WEIGHTS, Reader
from .recognisers import METHODS
from .synthetic import Scribe

_FAMILIES = (
    "dejavu liberation freefont urw-base35 ocr-b ebgaramond inconsolata comic-neue fifthhorseman "
    "breip humor-sans dancingscript ecolier-court rufscript sjfonts bwht tomsontalks kristi"
)
_NOT_TEXT = re.compile("Symbol|D050000L|Initials|Math|OCRB[EFLSX]")
_CHUNK = 5000


def fonts(families: str = _FAMILIES, root: Path = Path("/usr/share/fonts")) -> list[Path]:
    found = []
    for family in families.split():
        files = sorted(
            f for f in root.glob(f"*type/{family}/**/*.[ot]tf") if not _NOT_TEXT.search(f.name)
        )
        if not files:
            raise OSError(f"there are no {family} fonts in {root}; see {__file__}")
        found += files * max(1, 4 // len(files))
    return found


def _scribe(seed: int) -> Scribe:
    cv2.setNumThreads(1)
    return Scribe(Glyphs(datasets.load("mnist")[0], fonts(), seed))


def _lines(seed: int) -> list[learning.Example]:
    scribe = _scribe(seed)
    return [learning.generated(scribe) for _ in range(_CHUNK)]


def _digits(seed: int) -> list[tuple[Any, str]]:
    scribe, made = _scribe(seed), list[tuple[Any, str]]()
    while len(made) < _CHUNK:
        picture, text = (scribe.mess(), "?") if scribe.chance(0.02) else scribe.digit()[:2]
        if (ink := ink_map(picture)) is not None and (place := digit.locate(ink)):
            made.append((cut_out(ink, place, width=HEIGHT).pixels, text))
    return made


def _generate(make: Callable[[int], list[Any]], count: int) -> list[Any]:
    with multiprocessing.Pool(get_num_threads()) as pool:
        return [item for chunk in pool.map(make, range(-(-count // _CHUNK))) for item in chunk]


def build_digit(count: int, epochs: int) -> Sequential:
    images, labels = zip(*_generate(_digits, count), strict=True)
    recipe = Recipe(
        optimizer=optim.AdamW(0.003, (0.9, 0.98), weight_decay=0.05),
        schedule=optim.Linear(warmup=0.03),
        distortion=Distortion(1.5, 0.12, 0.1, 0.15, 8, 0.5),
    )
    options: dict[str, Any] = {"seed": 0, "input": Input(range=None), "classes": digit.CLASSES}
    model = Sequential(digit.LAYERS, (1, HEIGHT, HEIGHT), init="lecun", recipe=recipe, **options)
    model.fit(np.stack(images), labels, epochs)
    model.load_state_dict(model.state_dict())  # drops the optimiser's state
    return model


def build_reader(method: str, examples: list[learning.Example], steps: int) -> Reader:
    recogniser, rng = METHODS[method].untrained(0), np.random.default_rng(0)
    batches = learning.batched(lambda: examples[rng.integers(len(examples))], rng)
    losses = learning.fit(recogniser, batches, steps, 0.003, True)
    print(method, "loss by tenths:", *(f"{part.mean():.3f}" for part in np.array_split(losses, 10)))
    return calibrated(Reader(recogniser))


def calibrated(reader: Reader) -> Reader:
    scribe = _scribe(10**6)
    written = [scribe.line(scribe.number()) for _ in range(2000)]
    reader, _, right = learning.calibrate(
        reader, [w.picture for w in written], [w.text for w in written]
    )
    print(f"{reader.method} reads {right.mean():.1%} of new generated lines")
    return reader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["digit", *METHODS])
    parser.add_argument("--folder", type=Path, default=WEIGHTS)
    parser.add_argument(
        "--effort", type=float, default=1.0, help="scales the data and the training"
    )
    arguments = parser.parse_args()
    effort, examples = arguments.effort, list[learning.Example]()
    for name in arguments.names:
        model: Reader | Sequential
        if name == "digit":
            model = build_digit(int(250_000 * effort), 12)
        else:
            examples = examples or _generate(_lines, int(300_000 * effort))
            model = build_reader(
                name, examples, int({"sliding": 32_000, "segmenting": 10_000}[name] * effort)
            )
        model.save(arguments.folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
