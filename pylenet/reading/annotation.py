"""A picture with what was read drawn on it."""

from typing import Any

from PIL import ImageDraw, ImageFont, ImageOps

from .pictures import as_image
from .results import THRESHOLD, Reading

_ACCEPTED, _REJECTED = "#0a7d33", "#c62828"


def annotate(image: Any, reading: Reading, threshold: float = THRESHOLD) -> Any:
    """A Pillow image with a box round each digit, and each line's text and confidence beside it.
    A line below the threshold is red."""
    picture = as_image(image).convert("RGB")
    heights = [height for _, _, _, height in reading.boxes] or [picture.height]
    zoom = max(1, min(48 // max(heights), 2000 // max(picture.size)))  # so that text is legible
    picture = picture.resize((picture.width * zoom, picture.height * zoom))
    size = min(max(zoom * sorted(heights)[len(heights) // 2] * 2 // 3, 12), 200)
    font = ImageFont.load_default(size)
    captions = [f" {line.text[:40]}  {line.confidence:.0%} " for line in reading.lines]
    margin = int(max(map(font.getlength, captions), default=0))
    canvas = ImageOps.expand(picture, (0, 0, margin, 0), "white")
    draw, level = ImageDraw.Draw(canvas), -size / 2
    for line, caption in zip(reading.lines, captions, strict=True):
        colour = _ACCEPTED if line.confidence >= threshold else _REJECTED
        level += size
        for x, y, width, height in ([n * zoom for n in box] for box in line.boxes):
            draw.rectangle((x, y, x + width, y + height), outline=colour, width=1 + size // 20)
            level = y + height / 2
        draw.text((picture.width, level), caption, colour, font, anchor="lm")
    return canvas
