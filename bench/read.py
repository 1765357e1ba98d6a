"""Measures the readers: on generated test sets, and on the real pictures in $PYLENET_DATA.

Generated sets use MNIST's test digits, and fonts that the bundled weights never saw (Debian's
fonts-{lato,open-sans,roboto-unhinted,cantarell,crosextra-carlito,crosextra-caladea}). Every fourth
cheque is kept for measuring. PP-OCR is timed too if rapidocr is installed.
"""

import argparse
import os
import statistics
import string
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import pylenet
from pylenet.datasets.listing import read_listing
from pylenet.reading import THRESHOLD, Reader, annotate, build, train_reader
from pylenet.reading.glyphs import SIZE, Glyphs
from pylenet.reading.grammars import digits_of
from pylenet.reading.synthetic import Scribe, Written

UNSEEN_FONTS = "lato open-sans roboto cantarell crosextra"


def show(label: str, value: float, goal: str = "") -> None:
    print(f"  {label:<52}{value:7.1%}  {goal}", flush=True)


def share_right(read: Callable[[Any], str], pictures: Sequence[Any], texts: Sequence[str]) -> float:
    return statistics.mean(
        read(picture) == text for picture, text in zip(pictures, texts, strict=True)
    )


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


class Generated:
    def __init__(self, count: int) -> None:
        self.scribe = s = Scribe(
            Glyphs(pylenet.datasets.load("mnist")[1], build.fonts(UNSEEN_FONTS), 7)
        )
        self.count = count
        self.handwritten = [
            self.plain(self.digits(5), s.random.uniform(-0.03, 0.25)) for _ in range(count)
        ]
        self.printed = [
            s.line(self.digits(s.random.randint(2, 8)), "font", False) for _ in range(count)
        ]
        self.pens = [s.line(self.digits(5), "pen", False, 0.5) for _ in range(count)]
        self.marked = [
            s.line(text, kind, False, 0.2)
            for text in ("12.50", "-3,5")
            for kind in ["mnist", "font"] * (count // 8)
        ]
        self.mixed = [s.line(s.number()) for _ in range(count)]
        words = (
            "".join(s.random.choices(string.ascii_letters, k=s.random.randint(3, 7)))
            for _ in range(count // 2)
        )
        self.other = [s.line(word, "font", False).picture for word in words]
        self.other += [
            s.mess() if i % 2 else s.rng.integers(0, 256, (50, 150), np.uint8)
            for i in range(count // 2)
        ]

    def digits(self, count: int) -> str:
        return "".join(self.scribe.random.choices(string.digits, k=count))

    def plain(self, text: str, gap: float) -> Written:
        """MNIST's digits as they are, side by side on white."""
        glyphs, x = [self.scribe.glyphs.mnist(digit, 0) for digit in text], SIZE // 2
        ink, boxes = np.zeros((2 * SIZE, (len(text) + 1) * 2 * SIZE), np.uint8), []
        for glyph in glyphs:
            (height, width), y = glyph.shape, SIZE - len(glyph) // 2
            np.maximum(glyph, place := ink[y : y + height, x : x + width], out=place)
            boxes.append((x, y, x + width, y + height))
            x += width + round(gap * SIZE)
        return Written(255 - ink[:, : x + SIZE // 2], text, np.array(boxes))

    def page(self) -> tuple[np.ndarray, list[str]]:
        random = self.scribe.random
        lines = [self.plain(self.digits(random.randint(2, 7)), 0.15) for _ in range(10)]
        page = np.full((23 * SIZE, 18 * SIZE), 255, np.uint8)
        for i, line in enumerate(lines):
            x, y = random.randrange(2 * SIZE), SIZE + i * 2 * SIZE
            page[y : y + 2 * SIZE, x : x + line.picture.shape[1]] = line.picture
        return page, [line.text for line in lines]

    def measure(self, reader: Reader) -> None:
        def score(lines: list[Written], part: str = "digits", **rules: Any) -> float:
            pictures, texts, _ = zip(*lines, strict=True)
            return share_right(lambda p: getattr(reader.read(p, **rules), part), pictures, texts)

        show("five MNIST digits", score(self.handwritten), "96% sliding, 92% segmenting")
        show("  with length=5", score(self.handwritten, length=5))
        show(
            "  with a list of allowed strings",
            score(self.handwritten, allowed=[w.text for w in self.handwritten]),
        )
        show("printed numbers", score(self.printed), "99%")
        show("well-spaced pen strokes", score(self.pens))
        show("12.50 and -3,5, marks included", score(self.marked, "text"))
        pages = [
            (reader.read(page).lines, texts)
            for page, texts in (self.page() for _ in range(self.count // 10))
        ]
        show(
            "ten-line pages with ten lines found",
            statistics.mean(len(lines) == 10 for lines, _ in pages),
            "98%",
        )
        right = [
            line.digits == text
            for lines, texts in pages
            for line, text in zip(lines, texts, strict=False)
        ]
        show("  their lines read right", statistics.mean(right))
        held = [
            x <= (left + right) / 2 <= x + width and y <= (top + bottom) / 2 <= y + height
            for line in self.handwritten
            if len(boxes := reader.read(line.picture).boxes) == 5
            for (x, y, width, height), (left, top, right, bottom) in zip(
                boxes, line.boxes.tolist(), strict=True
            )
        ]
        show("boxes that hold their digit's centre", statistics.mean(held), "95%")
        show(
            "noise and letters under the threshold",
            statistics.mean(reader.read(p).confidence < THRESHOLD for p in self.other),
            "95%",
        )
        for name, lines in ("five digits", self.handwritten), ("every kind, messy", self.mixed):
            readings = [reader.read(line.picture) for line in lines]
            right = np.array(
                [r.digits == digits_of(w.text) for r, w in zip(readings, lines, strict=True)]
            )
            show(
                f"calibration error: {name}",
                calibration_error(np.array([r.confidence for r in readings]), right),
                "under 5%",
            )


def on_cheques(reader: Reader, cheques: dict[Path, str], goal: str) -> None:
    readings = [reader.read(path) for path in cheques]
    right = np.array(
        [r.digits == label for r, label in zip(readings, cheques.values(), strict=True)]
    )
    confidence = np.array([reading.confidence for reading in readings])
    accepted = np.argsort(confidence)[round(0.17 * len(right)) :]
    show(f"{len(right)} cheques right", right.mean(), goal)
    show("  wrong, of all, with 17% rejected", (~right[accepted]).sum() / len(right))
    show("  calibration error", calibration_error(confidence, right))


def speed(reader: Reader, cheques: dict[Path, str]) -> None:
    contenders: dict[str, Callable[[Path], str]] = {
        "pylenet": lambda path: reader.read(path).digits
    }
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        from rapidocr import RapidOCR
    except ModuleNotFoundError:
        print("  rapidocr is not installed, so PP-OCR is not timed")
    else:
        threads = {"EngineConfig.onnxruntime.intra_op_num_threads": pylenet.get_num_threads()}
        ocr = RapidOCR(params={"Global.log_level": "critical", **threads})
        contenders["PP-OCR"] = lambda path: digits_of(
            ocr(str(path), use_det=False, use_cls=False).txts[0]
        )
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3):
        for name, read in contenders.items():
            time.sleep(0.2)
            start = time.perf_counter()
            share_right(read, [*cheques], [*cheques.values()])
            times[name].append((time.perf_counter() - start) / len(cheques))
    ours = statistics.median(times["pylenet"])
    for name, samples in times.items():
        seconds = statistics.median(samples)
        print(f"  {name}: {seconds * 1e3:.2f} ms a cheque, {seconds / ours:.1f}x")
    line = cv2.imread(str(next(iter(cheques))), cv2.IMREAD_GRAYSCALE)
    for copies in 4, 40, 400:
        wide, start = np.tile(line, copies), time.perf_counter()
        reader.read(wide)
        each = (time.perf_counter() - start) / copies
        print(f"  a line of {copies} cheques: {each * 1e3:.2f} ms each")


def draw_example(generated: Generated, path: Path) -> None:
    """The README's picture: MNIST test digits and drawn marks, on generated paper."""
    scribe, page = generated.scribe, np.zeros((6 * SIZE, 11 * SIZE), np.uint8)
    for i, text in enumerate(["0047193", "12.50", "-3,865"]):
        ink = scribe.sheet(text, "mnist", 0.12)[0][:, SIZE + SIZE // 2 :][:, : page.shape[1]]
        place = page[i * 7 * SIZE // 4 :][: 5 * SIZE // 2, : ink.shape[1]]
        np.maximum(place, ink[SIZE // 2 :], out=place)
    light = np.linspace(1, 0.7, 8 * SIZE)[None, :, None] * [245, 238, 215]
    picture = (light * (1 - page[:, : 8 * SIZE, None] / 255 * [0.9, 0.85, 0.5])).astype(np.uint8)
    annotate(picture, Reader.load().read(picture)).save(path)


def main() -> None:
    sections = ["digits", "sliding", "segmenting", "speed", "tuning"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--count", type=int, default=1000, help="pictures in each generated set")
    parser.add_argument(
        "--example", type=Path, metavar="PNG", help="only draw the README's picture"
    )
    arguments = parser.parse_args()
    if not os.environ.get("PYLENET_DATA"):
        parser.error("set PYLENET_DATA to the folder that holds mnist/, cheques/ and digits/")
    if arguments.example:
        return draw_example(Generated(0), arguments.example)
    data = Path(os.environ["PYLENET_DATA"])
    cheques = read_listing(data / "cheques/labels.csv", None)
    kept = dict([*cheques.items()][::4])
    generated = Generated(arguments.count)

    for section in arguments.only:
        print(f"== {section}")
        if section == "digits":
            for name, goal in ("drawn", "98%"), ("historical", "80%"):
                labels = read_listing(data / "digits" / name / "labels.csv", None)
                show(
                    name,
                    share_right(
                        lambda p: pylenet.read_digit(p).text, [*labels], [*labels.values()]
                    ),
                    goal,
                )
        elif section == "speed":
            speed(Reader.load(), kept)
        elif section == "tuning":
            rest, start = (
                {p: text for p, text in cheques.items() if p not in kept},
                time.perf_counter(),
            )
            reader, _ = train_reader([*rest], [*rest.values()])
            print(f"  fine-tuned on {len(rest)} cheques in {time.perf_counter() - start:.0f} s")
            on_cheques(reader, kept, "93%, and 1% with 17% rejected")
            generated.measure(reader)
        else:
            on_cheques(reader := Reader.load(method=section), kept, "80%")
            generated.measure(reader)


if __name__ == "__main__":
    main()
