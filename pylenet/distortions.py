"""Random distortions of the training images, drawn afresh for each image at each step."""

from dataclasses import dataclass

from ._settings import Setting, real


@dataclass(frozen=True)
class Distortion(Setting):
    """Each affine change is uniform between minus and plus its value, about the image's centre.

    Attributes:
        shift: pixels, each way.
        scale: a share of the size.
        squeeze: narrower and taller by this share, or the reverse.
        shear: pixels across for each pixel down.
        rotation: degrees.
        elastic: the root mean square of a smooth random displacement, in pixels each way.
        smoothness: over how many pixels that is smoothed, as a Gaussian's deviation.
    """

    shift: float = 0.0
    scale: float = 0.0
    squeeze: float = 0.0
    shear: float = 0.0
    rotation: float = 0.0
    elastic: float = 0.0
    smoothness: float = 4.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            below = 1 if name in ("scale", "squeeze") else 1e4
            self._set(**{name: real(name, value, int(name == "smoothness"), below)})

    def __bool__(self) -> bool:
        return any(value for name, value in vars(self).items() if name != "smoothness")
