"""Reading pictures: one digit, lines and pages, constraints, and learning from strings."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, numeric_gradient

import pylenet
from pylenet import cli, reference
from pylenet._backend import Images
from pylenet.datasets.listing import read_listing

cv2 = pytest.importorskip("cv2")
pytest.importorskip("interegular")
from PIL import Image, ImageDraw, ImageFont  # noqa: E402

from pylenet.reading import THRESHOLD, Reader, annotate, learning, reader, train_reader  # noqa: E402
from pylenet.reading.recognisers import METHODS, Sliding  # noqa: E402

FOUR = [[(55, 15), (25, 60), (75, 60)], [(60, 30), (58, 90)]]


def printed(text, size=40):
    font = ImageFont.load_default(size)
    lines = text.split("\n")
    width = int(max(map(font.getlength, lines)))
    image = Image.new("L", (width + size, (3 * len(lines) + 1) * size // 2), 255)
    for i, line in enumerate(lines):
        ImageDraw.Draw(image).text((size // 2, size // 3 + i * 3 * size // 2), line, 0, font)
    return image


def drawn(size=(100, 100), scale=1, pen=3, at=(0, 0)):
    image = Image.new("L", size, 255)
    for stroke in FOUR:
        ImageDraw.Draw(image).line(
            [(at[0] + x * scale, at[1] + y * scale) for x, y in stroke], 0, pen
        )
    return image


def transparent(image, ink):
    clear = Image.new("RGBA", image.size, ink)
    clear.putalpha(Image.fromarray(255 - np.asarray(image)))
    return clear


def photographed(image):
    """Large, noisy, unevenly lit and half in a hard shadow."""
    pixels = np.asarray(image, np.float32) * 0.6 + 60
    pixels *= np.linspace(0.7, 1, image.width, dtype=np.float32)
    pixels[: image.height // 2] *= 0.6
    pixels += 3 * np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    return Image.fromarray(pixels.astype(np.uint8)).convert("RGB")


def sideways(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(path, exif=exif)


SAVERS = {
    "colour.bmp": lambda image, path: image.convert("RGB").save(path),
    "palette.png": lambda image, path: image.convert("P").save(path),
    "bilevel.tif": lambda image, path: image.convert("1", dither=0).save(path),
    "deep.tif": lambda image, path: Image.fromarray(np.asarray(image, np.uint16) * 257).save(path),
    "light.png": lambda image, path: Image.fromarray(255 - np.asarray(image)).save(path),
    "black-on-clear.png": lambda image, path: transparent(image, "black").save(path),
    "white-on-clear.png": lambda image, path: transparent(image, "white").save(path),
    "sideways.jpg": sideways,
}


@pytest.fixture(scope="module")
def bundled():
    return Reader.load()


@pytest.mark.parametrize("name", SAVERS)
def test_any_form_of_picture(bundled, tmp_path, name):
    SAVERS[name](drawn(), tmp_path / name)
    digit = pylenet.read_digit(tmp_path / name)
    assert (digit.text, digit.image.shape) == ("4", (32, 32))
    assert digit.confidence > 0.9
    SAVERS[name](printed("0072"), tmp_path / name)
    assert (
        bundled.read(tmp_path / name).text
        == bundled.read(Image.open(tmp_path / name)).text
        == "0072"
    )


def test_arrays_on_any_scale():
    pixels = np.asarray(drawn())
    for form in (
        pixels,
        pixels / 255,
        pixels > 99,
        pixels * 257.0,
        np.stack([pixels] * 3),
        pixels / 127.5 - 1,
    ):
        assert pylenet.read_digit(form).text == "4"


def test_a_thin_pen_in_a_twelve_megapixel_photo(bundled):
    photo = photographed(drawn((4000, 3000), scale=9, pen=7, at=(600, 1000)))
    assert pylenet.read_digit(photo).text == "4"
    [(x, y, width, height)] = bundled.read(photo).boxes
    assert_close([x, y, width, height], np.array([825, 1135, 450, 675]), 0.06)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("text", ["007", "12.50", "-3,5", "1100", "9876543210"])
def test_zeros_marks_and_boxes(method, text):
    reading, font = Reader.load(method=method).read(printed(text)), ImageFont.load_default(40)
    assert (reading.text, reading.digits) == (text, "".join(filter(str.isdigit, text)))
    assert reading.confidence > THRESHOLD
    centres = [
        20 + font.getlength(text[:i]) + font.getlength(c) / 2
        for i, c in enumerate(text)
        if c.isdigit()
    ]
    for (x, y, width, height), centre in zip(reading.boxes, centres, strict=True):
        assert x < centre < x + width
        assert y < 38 < y + height


@pytest.mark.parametrize("angle", [0, 4])
def test_a_page_comes_back_line_by_line(bundled, angle):
    text = "4711\n0.25\n31415926535\n8\n-40"
    page = printed(text).rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=255)
    reading = bundled.read(page)
    assert reading.text == text
    assert [line.digits for line in reading.lines] == reading.digits.split("\n")
    assert annotate(page, reading).width > page.width


def pasted(size, *parts):
    """White paper with (text, font size, x, y, ink) on it."""
    page = Image.new("L", size, 255)
    for text, height, x, y, ink in parts:
        ImageDraw.Draw(page).text((x, y), text, ink, ImageFont.load_default(height))
    return page


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([("40725", 110, 50, 20, 0), ("3816", 36, 50, 250, 0)], "40725\n3816"),
        ([("52", 170, 50, 0, 0), *(("3816", 36, 50, y, 0) for y in (220, 300))], "52\n3816\n3816"),
        ([("40725", 50, 20, 30, 0), ("3816", 50, 20, 200, 170)], "40725\n3816"),
        ([("12", 50, 20, 30, 0), ("34", 50, 600, 30, 0)], "12\n34"),
        ([("-", 50, 100, 150, 0), ("40725", 50, 215, 150, 0)], "-40725"),
    ],
)
def test_nothing_on_a_page_is_dropped_or_joined(bundled, parts, text):
    assert bundled.read(pasted((700, 400), *parts)).text == text


@pytest.mark.parametrize("border", [10, 50, 150, 500])
def test_a_table_edge_and_ruled_lines_are_not_writing(bundled, border):
    for text, read in ("4", pylenet.read_digit), ("40725", bundled.read):
        page = np.array(pasted((800, 600), (text, 120, 250, 220, 0)))
        page[::47] = page[:, ::47] = 150 if border < 200 else 255
        assert read(np.pad(page, border, constant_values=50)).text == text


def test_the_answer_does_not_depend_on_scale_margin_or_polarity(sample):
    x, y = (array[:100] for array in sample[1])
    for zoom, margin, flip in (4, 0, 255), (8, 80, 255), (10, 0, 0):
        large = (cv2.resize(image, None, fx=zoom, fy=zoom) for image in x)
        texts = [pylenet.read_digit(np.pad(image, margin) ^ flip).text for image in large]
        assert (np.array(texts) == y.astype(str)).mean() >= 0.96


def test_several_digits_are_not_one():
    assert pylenet.read_digit(printed("40725")).confidence == 0


def test_a_very_long_line(bundled):
    assert bundled.read(printed("2718281828" * 40, 24)).text == "2718281828" * 40


def test_blank_pictures_give_nothing(bundled):
    paper = Image.new("L", (300, 200), 255)
    for picture in paper, np.zeros((1, 1)), photographed(paper):
        assert bundled.read(picture) == pylenet.reading.Reading()
        assert pylenet.read_digit(picture).text == ""


def test_other_things_get_a_low_confidence(bundled):
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 256, (n, 2 * n), np.uint8) for n in (28, 60, 200)]
    for picture in *noise, cv2.resize(noise[0], (900, 400)), printed("Wxyk"), printed("M"):
        assert bundled.read(picture).confidence < THRESHOLD
        assert pylenet.read_digit(picture).confidence < THRESHOLD


def test_an_equals_sign_is_no_minus(bundled):
    assert not bundled.read(printed("=35")).text.startswith("-")


def test_constraints_decide_between_readings(bundled):
    blend = Image.blend(printed("1 3 0"), printed("1 8 0"), 0.3)
    for text in "130", "180":
        assert bundled.read(blend, allowed=[text, "555"]).digits == text
        assert bundled.read(blend, pattern=rf"\d{text[1]}\d").text == text
    assert bundled.read(printed("12.50"), length=4, allowed=["1250"]).text == "12.50"
    for broken in {"length": 3}, {"allowed": ["9999"]}, {"pattern": r"-\d+"}:
        assert bundled.read(printed("1250"), **broken).confidence < THRESHOLD


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.read(printed("1"), length=0), "length"),
        (lambda r: r.read(printed("1"), pattern="(1"), "pattern"),
        (lambda r: r.read(printed("1"), pattern="[a-z]+"), "no string of digits"),
        (lambda r: r.read(printed("1"), allowed="12"), "list of strings"),
        (lambda r: r.read(printed("1"), allowed=[7]), "must be text"),
        (lambda r: r.read(printed("1"), allowed=[[1]]), "must be text"),
        (lambda r: r.read(printed("1"), pattern=r"\d{3,1}"), "pattern"),
        (lambda r: train_reader([printed("1")] * 2, ["1" * 80] * 2), "2 pictures"),
        (lambda r: r.read(np.full((9, 9), np.nan)), "NaN"),
        (lambda r: r.read(np.zeros((9, 9, 9))), "shape"),
        (lambda r: r.read(Image.new("1", (9000, 9000))), "64,000,000"),
        (lambda r: Reader.load(reader.WEIGHTS / "digit.safetensors"), "not a reader"),
        (lambda r: pylenet.load(reader.WEIGHTS / "sliding.safetensors"), "Reader.load"),
        (lambda r: train_reader([printed("1")] * 2, ["1", "one"]), "not 'one'"),
        (lambda r: train_reader([np.ones((9, 9))] * 2, ["1", "1"]), "no writing"),
    ],
)
def test_bad_input_is_named(bundled, call, message):
    with pytest.raises(ValueError, match=message):
        call(bundled)


def test_sliding_equals_running_on_each_window(isa):
    sliding = Sliding.untrained(0)
    line = np.random.default_rng(0).integers(0, 256, (32, 57), np.uint8)
    images, [places] = sliding.batch([line])
    windows = np.stack([images[0, :, :, x : x + 44] for x in places.spans[:, 0]]) / 255
    expected = reference.Network(sliding.layers, sliding.state_dict()).logits(windows)
    assert_close(sliding.forward(Images(images, 1 / 255)), expected)


@pytest.mark.parametrize("method", METHODS)
def test_the_string_loss_passes_finite_differences(method):
    recogniser, rng = METHODS[method].untrained(0), np.random.default_rng(0)
    example = learning.Example(255 - np.asarray(printed("11", 16)), "11", free_marks=True)
    [places] = recogniser.batch([example.pixels])[1]
    outputs = rng.standard_normal((len(places.rows), 15)) / 1000
    dout, spare = np.zeros((2, *outputs.shape))

    def loss():  # in thousandths, so that float32 penalties feel the step
        return learning.string_loss(recogniser, outputs * 1e3, places, example, spare)

    assert 0 < learning.string_loss(recogniser, outputs * 1e3, places, example, dout) < np.inf
    assert_close(dout * 1e3, numeric_gradient(loss, outputs), 2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_reader_learns_a_new_sign_from_strings_and_keeps_its_marks(method, tmp_path, capsys):
    """These documents write 7 as K, and their labels leave the dot out."""
    rng, rows = np.random.default_rng(0), ["file,label"]
    for i in range(40):
        text = "".join(rng.choice(list("0077123456789"), 4))
        printed(f"{text[:2]}.{text[2:]}".replace("7", "K"), 24).save(tmp_path / f"{i}.png")
        rows.append(f"{i}.png,{text}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    output = tmp_path / "reader.safetensors"
    options = ["-o", str(output), "--steps", "120", "--method", method, "--json"]
    assert cli.main(["train-reader", str(tmp_path / "labels.csv"), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["accuracy"] > report["accuracy_before"]
    tuned = Reader.load(output)
    assert [tuned.read(printed(text)).text for text in ("00.K5", "-3,5")] == ["00.75", "-3,5"]


def test_the_commands_name_a_bad_file_and_read_the_rest(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.png", "bad.png", "a.bmp")]
    printed("4").save(paths[0])
    Path(paths[1]).write_text("no picture")
    printed("8").save(paths[2])
    for command, option, key in (
        ("read", "--annotate", "readings"),
        ("predict", "--seen", "predictions"),
    ):
        assert cli.main([command, *paths, option, str(tmp_path / command), "--json"]) == 1
        out, err = capsys.readouterr()
        assert [row.get("text") or row["label"] for row in json.loads(out)[key]] == ["4", "8"]
        assert err.count("\n") == 1
        assert "bad.png" in err
        assert sorted(os.listdir(tmp_path / command)) == ["a-read-2.png", "a-read.png"]
    assert cli.main(["read", paths[0], "--allowed", "123"]) == 0
    assert capsys.readouterr().out.endswith("\trejected\n")


def test_the_bundled_weights_are_small():
    assert sum(path.stat().st_size for path in reader.WEIGHTS.glob("*.safetensors")) < 2_000_000


@pytest.mark.parametrize(
    ("folder", "least"), [("digits/drawn", 0.98), ("digits/historical", 0.8), ("cheques", 0.8)]
)
def test_real_handwriting(bundled, folder, least):
    listing = Path(os.environ.get("PYLENET_DATA", "absent"), folder, "labels.csv")
    if not listing.exists():
        pytest.skip("PYLENET_DATA has no real handwriting")
    read = (
        (lambda p: bundled.read(p).digits)
        if folder == "cheques"
        else lambda p: pylenet.read_digit(p).text
    )
    assert (
        np.mean([read(path) == label for path, label in read_listing(listing, None).items()])
        >= least
    )
