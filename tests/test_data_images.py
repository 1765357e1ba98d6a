"""Image files, folders of classes, and labels.csv."""

import numpy as np
import pytest

from pylenet import datasets
from pylenet.datasets import images

Image = pytest.importorskip("PIL.Image")

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = COLOUR[..., 0]


def save(path, pixels=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def test_deep_palette_and_rotated_images(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).convert("P").save(tmp_path / "palette.png")
    for path in (
        save(tmp_path / "deep.png", GREY.astype(np.uint16) * 257),
        save(tmp_path / "turned.png", np.rot90(GREY), exif=exif),
        tmp_path / "palette.png",
    ):
        np.testing.assert_array_equal(datasets.read_image(path), GREY[None], strict=True)


@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_a_transparent_ground_is_kept(tmp_path, ink):
    path = save(tmp_path / "a.png", np.dstack([np.full_like(COLOUR, ink), GREY]))
    np.testing.assert_array_equal(datasets.read_image(path, (1, 6, 8))[0], GREY if ink else ~GREY)


def test_class_folders_with_a_split_and_stray_files(tmp_path):
    for name in ("train/dog/a.png", "train/007/b.PNG", "train/.cache/c.png"):
        save(tmp_path / name)
    save(tmp_path / "test/dog/a.png", COLOUR)
    for name in (".DS_Store", "train/dog/Thumbs.db", "train/dog/._a.png"):
        (tmp_path / name).write_text("stray")
    (x, y), (x_test, y_test) = datasets.load(tmp_path)
    assert (y.tolist(), y_test.tolist()) == (["007", "dog"], ["dog"])
    assert x.shape == (2, 3, 6, 8) and (x == GREY).all()
    np.testing.assert_array_equal(x_test[0], COLOUR.transpose(2, 0, 1))


def test_train_can_be_a_class_and_sizes_can_differ(tmp_path):
    first = save(tmp_path / "bus/a.png")
    save(tmp_path / "train/a.png", GREY.T)
    (x, y), test = datasets.load(tmp_path)
    assert (x.shape, y.tolist(), test) == ((2, 28, 28), ["bus", "train"], None)
    np.testing.assert_array_equal(x[:1], datasets.read_image(first, (1, 28, 28)))
    assert datasets.load(tmp_path, shape=(3, 5, 7))[0][0].shape == (2, 3, 5, 7)


def test_bad_images_are_named(tmp_path, monkeypatch):
    path = save(tmp_path / "a.png")
    assert datasets.load(tmp_path)[0][1] is None
    (tmp_path / "b.png").write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"b\.png: cannot read"):
        datasets.load(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 47)
    with pytest.raises(ValueError, match=r"a\.png: .*over the limit"):
        datasets.read_image(path)


@pytest.fixture
def listed(tmp_path):
    save(tmp_path / "a.png")
    save(tmp_path / "images/b.png", ~GREY)

    def load(content):
        (tmp_path / "labels.csv").write_bytes(content.encode())
        return datasets.load(tmp_path)[0]

    return load


@pytest.mark.parametrize(
    "content",
    [
        "b.png,007\na.png,1",
        "\ufeffMy set;\r\n\r\nKlasse;Datei\r\n007;images\\b.png\r\n;\r\n1;a.png\r\n",
        'file,boxes,label\rb.png,"[1, 2]",007\ra.png,,1\r',
    ],
)
def test_labels_csv(listed, content):
    x, y = listed(content)
    assert y.tolist() == ["007", "1"] and np.array_equal(x, [~GREY, GREY])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.png,1\nc.png,2", "line 2: there is no image 'c.png'"),
        ("b.pgn,1\na.png,2", "line 1: there is no image"),
        ("a.png,1\nb.png", "line 2: has no label"),
        ("a.png,1\na.png,2", "line 2: .* but '1' above"),
        ("a.png,1\nb.png,2,5", "line 2: has 3 values"),
        ("../a.png,1", "line 1: .* outside the folder"),
        ("a.png,1,2", "label_column"),
    ],
)
def test_bad_labels_csv(listed, content, cause):
    with pytest.raises(ValueError, match=f"labels.csv: .*{cause}"):
        listed(content)
