"""What a reader returns."""

from dataclasses import dataclass

from .grammars import digits_of

THRESHOLD = 0.5  # the default for rejection

Box = tuple[int, int, int, int]  # x, y, width, height, in the upright picture's pixels


@dataclass(frozen=True)
class Reading:
    """One line, or a page of them.

    Attributes:
        text: digits and the marks . , - as written, with "?" for other ink. A page's lines are
            joined by newlines. It is empty for a blank picture.
        confidence: the probability that the digits are all right, and nothing else is there.
        alternatives: other texts with their probabilities, likeliest first.
        boxes: one for each digit.
        lines: each line's own reading, from top to bottom.
    """

    text: str = ""
    confidence: float = 0.0
    alternatives: tuple[tuple[str, float], ...] = ()
    boxes: tuple[Box, ...] = ()
    lines: tuple["Reading", ...] = ()

    @property
    def digits(self) -> str:
        """The digits alone, with a page's lines still apart."""
        return "\n".join(map(digits_of, self.text.split("\n")))
