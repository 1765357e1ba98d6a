"""Reads digits and numbers from real images. It needs the extra `read`."""

from .._extras import require

for _module in "cv2", "PIL":
    require(_module, "read")

from .annotation import annotate  # noqa: E402
from .digit import Digit, read_digit  # noqa: E402
from .learning import train_reader  # noqa: E402
from .reader import Reader  # noqa: E402
from .results import THRESHOLD, Reading  # noqa: E402

__all__ = ["THRESHOLD", "Digit", "Reader", "Reading", "annotate", "read_digit", "train_reader"]
