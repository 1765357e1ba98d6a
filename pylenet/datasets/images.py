"""Turns image files into upright 8-bit pixels, with Pillow."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .. import _extras
from .._types import Array, Shape
from .splits import check_size, checked_shape
from .unpack import errors_at

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# The last three are not read. They count as images so that they are named, not passed over.
SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "png jpg jpeg jfif bmp gif tif tiff webp pbm pgm ppm pnm heic heif avif".split()  # noqa: SIM905
)
MAX_PIXELS = 64_000_000  # in one file
KEPT_SIDE = 256  # a set of larger images is resized, even if they are all alike
COMMON_SIZE = (28, 28)


def read_image(path: str | os.PathLike[str], shape: Shape | None = None) -> Array:
    """One image as uint8 (C, H, W): as it is, or converted and resized to `shape`, (C, H, W).

    Raises ValueError for a file that is not a readable image, OSError for one that cannot be had.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a file name, not {path!r}")
    return _pixels(decode(Path(path)), shape if shape is None else _channels_first(shape))


def read_images(paths: list[Path], shape: Shape | None) -> Array:
    """(N, H, W) or (N, 3, H, W). Without `shape`, the set is in colour if any image is."""
    shape = _channels_first(shape) if shape else None
    size = shape[1:] if shape else None
    images: list[Array] = []
    channels = 1
    for path in paths:
        image = decode(path)
        own = image.size[::-1]
        if not size and (max(own) > KEPT_SIDE or (images and own != images[0].shape[1:])):
            size = COMMON_SIZE
            images = [_resized(earlier, size) for earlier in images]
        images.append(_pixels(image, shape or (len(image.mode), *(size or own))))
        channels = max(channels, len(images[-1]))
        with errors_at(f"{path.parent}: without a smaller shape, the set"):
            check_size(len(paths) * channels * images[-1][0].size, len(paths))
    x = np.empty((len(images), channels, *images[0].shape[1:]), np.uint8)
    for place, pixels in zip(x, images, strict=True):
        place[:] = pixels
    return x[:, 0] if channels == 1 else x


def _channels_first(shape: Shape) -> Shape:
    if (shape := checked_shape(shape))[0] not in (1, 3):
        raise ValueError(f"for image files, shape must be (1, H, W) or (3, H, W), not {shape}")
    return shape


def _pillow(module: str = "Image") -> Any:
    return _extras.require(f"PIL.{module}", "images")


def _resized(pixels: Array, size: Shape) -> Array:
    image = _pillow().fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return _pixels(image, (len(pixels), *size))


def _pixels(image: Any, shape: Shape | None) -> Array:
    if shape:
        image = image.convert("L" if shape[0] == 1 else "RGB")
        image = image.resize((shape[2], shape[1]), _pillow().Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()


def decode(path: Path) -> Any:
    """The upright, opaque image, in mode L or RGB."""
    pillow = _pillow()
    if path.exists() and not path.is_file():
        raise OSError(f"{path}: not a regular file")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pillow.DecompressionBombWarning)  # our limit is lower
        try:
            image = pillow.open(file, formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise pillow.DecompressionBombError
            image.load()
            return upright(image)
        except pillow.DecompressionBombError:
            cause = f"it is over the limit of {MAX_PIXELS:,} pixels"
        except pillow.UnidentifiedImageError:
            cause = f"it is damaged, or none of {', '.join(FORMATS)}"
        except Exception as error:  # Pillow's decoders raise many types
            cause = str(error) or type(error).__name__
    raise ValueError(f"{path}: cannot read this image: {cause}")


def upright(image: Any) -> Any:
    """Turns the image, in place, as its EXIF data says. Returns it opaque, in mode L or RGB."""
    _pillow("ImageOps").exif_transpose(image, in_place=True)
    return _opaque(_eight_bit(image))


def _eight_bit(image: Any) -> Any:
    """Pillow's own conversion clips deep greys at 255, so they are scaled here."""
    if image.mode[0] not in "IF":
        return image
    values, white = np.array(image, np.float32), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are outside 0 to {white}")
    values *= 255 / white
    return _pillow().fromarray(np.rint(values, out=values).astype(np.uint8))


def _opaque(image: Any) -> Any:
    """Where the ground is transparent, dark ink goes on white and light ink on black."""
    if image.mode in ("P", "PA"):
        colours = np.reshape(image.getpalette(), (-1, 3))
        used = colours[np.flatnonzero(image.histogram()[: len(colours)])]
        grey = (used == used[:, :1]).all()
    else:
        grey = image.mode in ("1", "L", "LA")
    mode = "L" if grey else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    counts = np.array(image.convert("L").histogram(alpha))
    light = counts @ np.arange(256) > 127.5 * counts.sum()
    ground = _pillow().new("RGB", image.size, "black" if light else "white")
    ground.paste(image, mask=alpha)
    return ground.convert(mode)
