"""How a model prepares its images, and how it notices images on the wrong scale."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from . import _arrays
from ._backend import Backend, Images
from ._settings import Setting, real, two
from ._types import Shape


@dataclass(frozen=True)
class Input(Setting):
    """A model's input preparation.

    Integer pixels are first divided by 255, and floats are taken as they are. The network then
    sees value * scale + offset. `range` is where the values are expected to lie before that; the
    first `fit` sets it from the data. None turns the check off.
    """

    scale: float = 1.0
    offset: float = 0.0
    range: tuple[float, float] | None = (0.0, 1.0)

    def __post_init__(self) -> None:
        self._set(scale=real("scale", self.scale), offset=real("offset", self.offset))
        if self.range is not None:
            low, high = (real("range", bound) for bound in two("range", self.range))
            if low >= high:
                raise ValueError(f"range must be (low, high), not {self.range}")
            self._set(range=(low, high))

    def _prepare(self, x: Any, shape: Shape, backend: Backend, trained: bool) -> Images:
        """Checks a batch and puts it on the device."""
        pixels = backend.to_device(_arrays.pixels(x, shape))
        self._check(pixels, *backend.extent(pixels), trained)
        return Images(pixels, self.scale / 255 if pixels.itemsize == 1 else self.scale, self.offset)

    def _check(self, pixels: Any, low: float, high: float, trained: bool) -> None:
        """Raises ValueError unless pixels that run from `low` to `high` suit the model."""
        unit = 1 / 255 if pixels.itemsize == 1 else 1.0
        if self.range == (0.0, 1.0) and low >= 0.0 and 0.01 < high * unit <= 1.0:
            return
        if math.isnan(low):
            rows = pixels.reshape(len(pixels), -1)
            first = int((abs(rows) < math.inf).all(1).argmin())
            raise ValueError(f"image {first} has pixels that are NaN or infinite")
        if self.range and (fix := self._misfit(pixels, low * unit, high * unit, unit, trained)):
            seen = f"{low:g} to {high:g}" + " (integers, read as value / 255)" * (unit != 1)
            raise ValueError(
                f"the images are on the wrong scale: they run from {seen}, but the model expects "
                f"{self.range[0]:g} to {self.range[1]:g}; {fix}. If they are right, turn this "
                "check off with model.input = dataclasses.replace(model.input, range=None)"
            )

    def _misfit(self, pixels: Any, low: float, high: float, unit: float, trained: bool) -> str:
        """The fix, if the values are plainly on another scale. Noise and faint images pass."""
        assert self.range
        least, most = self.range
        size = max(-low, high) / max(-least, most)
        if size > (8 if trained else 32):
            return "divide floats from 0 to 255 by 255, or pass them as uint8"
        if 0 < size < 1.5 / 255:
            return "multiply them by 255" if unit == 1 else "pass pixels from 0 to 255, or floats"
        if not trained:
            return ""  # any moderate scale will do to start from
        margin = (most - least) / 4
        shifted = low == 0 < high <= 1 and least < -margin / 4
        if low < least - margin or high > most + margin:
            outside = (pixels < (least - margin) / unit) | (pixels > (most + margin) / unit)
            shifted |= bool(outside.mean() > 0.6)
        return "normalise them as the training images were" if shifted else ""

    def _fitted(self, images: Images, backend: Backend) -> "Input":
        """This preparation, expecting from now on what it is first trained on."""
        low, high = (0.0, 1.0) if images.pixels.itemsize == 1 else backend.extent(images.pixels)
        return dataclasses.replace(self, range=(low, high)) if self.range and low < high else self
