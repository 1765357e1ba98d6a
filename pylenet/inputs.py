"""How a model prepares its images, and how it notices images on the wrong scale."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from . import _arrays
from ._backend import CPU, Backend, Images, Warp, on_gpu
from ._plan import checked_shape
from ._settings import Setting, pair, real, two, whole
from ._types import Pair, Shape
from .distortions import Distortion


@dataclass(frozen=True)
class Input(Setting):
    """A model's input preparation.

    Integer pixels are first divided by 255, and floats are taken as they are. The network then
    sees value * scale + offset. `range` is where the values are expected to lie before that; None
    turns the check off. Until the range is `known`, any moderate scale will do; the first `fit`
    then takes it from the data.

    Before the scaling, `crop` pixels come off each side, the rest is resized bilinearly to
    `resize`, and `pad` pixels of background, which is zero, go on each side.
    """

    scale: float = 1.0
    offset: float = 0.0
    range: tuple[float, float] | None = (0.0, 1.0)
    known: bool = False
    crop: int = 0
    resize: Pair | None = None
    pad: int = 0

    def __post_init__(self) -> None:
        self._set(scale=real("scale", self.scale), offset=real("offset", self.offset))
        self._set(
            known=bool(self.known), crop=whole("crop", self.crop, 0), pad=whole("pad", self.pad, 0)
        )
        if self.resize is not None:
            self._set(resize=pair("resize", self.resize, 1))
        if self.range is not None:
            low, high = (real("range", bound) for bound in two("range", self.range))
            if low >= high:
                raise ValueError(f"range must be (low, high), not {self.range}")
            self._set(range=(low, high))

    def _warp(self, shape: Shape, distortion: Distortion | None = None) -> Warp | None:
        """How images of this shape are reshaped, if they are."""
        if not (self.crop or self.resize or self.pad or distortion):
            return None
        if len(shape) != 3 or min(shape[1:]) <= 2 * self.crop:
            raise ValueError(
                f"cropping by {self.crop}, resizing, padding and distorting need images with "
                f"pixels to spare, not shape {shape}"
            )
        resized = self.resize or tuple(n - 2 * self.crop for n in shape[1:])
        return Warp(shape, self.crop, resized, self.pad, distortion or None)

    def _prepared_shape(self, shape: Shape) -> Shape:
        warp = self._warp(checked_shape(shape))
        return (shape[0], *(n + 2 * self.pad for n in warp.resized)) if warp else shape

    def _prepare(self, x: Any, shape: Shape, backend: Backend) -> Images:
        """Checks a batch and puts it on the device."""
        if backend is CPU and on_gpu(x):
            raise ValueError(
                'the images are on the GPU but the model is not; call model.to("cuda")'
            )
        pixels = backend.to_device(_arrays.pixels(x, shape))
        self._check(pixels, *backend.extent(pixels))
        scale = self.scale / 255 if pixels.itemsize == 1 else self.scale
        return Images(pixels, scale, self.offset, self._warp(shape))

    def _check(self, pixels: Any, low: float, high: float) -> None:
        """Raises ValueError unless pixels that run from `low` to `high` suit the model."""
        unit = 1 / 255 if pixels.itemsize == 1 else 1.0
        if self.range == (0.0, 1.0) and low >= 0.0 and 0.125 < high * unit <= 1.0:
            return
        if math.isnan(low):
            rows = pixels.reshape(len(pixels), -1)
            first = int((abs(rows) < math.inf).all(1).argmin())
            raise ValueError(f"image {first} has pixels that are NaN or infinite")
        if self.range and (fix := self._misfit(pixels, low * unit, high * unit, unit)):
            seen = f"{low:g} to {high:g}" + " (integers, read as value / 255)" * (unit != 1)
            raise ValueError(
                f"the images are on the wrong scale: they run from {seen}, but the model expects "
                f"{self.range[0]:g} to {self.range[1]:g}; {fix}. If they are right, turn this "
                "check off with model.input = dataclasses.replace(model.input, range=None)"
            )

    def _misfit(self, pixels: Any, low: float, high: float, unit: float) -> str:
        """The fix, if the values are plainly on another scale. Noise or a faint image passes."""
        assert self.range
        least, most = self.range
        many = self.known and len(pixels) >= 8
        size = max(-low, high) / max(-least, most)
        if size > (8 if self.known else 32):
            return "divide floats from 0 to 255 by 255, or pass them as uint8"
        if 0 < size < (1 / 8 if many else 1.5 / 255):
            return "multiply them up to that scale"
        if not self.known:
            return ""
        margin = (most - least) / 4
        plain = low >= 0 and 0 < high <= 1 and (many or unit != 1 or low < 0.02)
        shifted = plain and least < -margin / 4
        if low < least - margin or high > most + margin:
            outside = (pixels < (least - margin) / unit) | (pixels > (most + margin) / unit)
            shifted |= bool(outside.mean() > 0.6)
        return "normalise them as the training images were" if shifted else ""

    def _fitted(self, images: Images, backend: Backend) -> "Input":
        """This preparation, expecting from now on what it is first trained on."""
        if self.known or not self.range:
            return self
        low, high = backend.extent(images.pixels)
        if images.pixels.itemsize == 1:
            low, high = 0.0, 1.0 if high > 127 else high / 255
        return dataclasses.replace(self, range=(low, high), known=True) if low < high else self
