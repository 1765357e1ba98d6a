"""Pictures of a model and of its training. Each function returns a matplotlib `Figure`.

The figures do not use pyplot, so they need no display and leave nothing to close: call `savefig`.
"""

import functools
import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _extras
from ._backend import to_host
from ._settings import whole
from ._types import Array
from ._weights import checked, layer_of, renamed
from .layers import Conv2d, Dense, Dropout, Flatten
from .model import Sequential, _softmax

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["confusion", "filters", "learning_curves", "maps", "mistakes", "predictions"]

_MOST_CLASSES = 1000  # in a confusion matrix
_MOST_IMAGES = 400  # in a grid
_MOST_MAPS = 64  # or filters, of one layer
_RIGHT, _WRONG = "#1b6e3c", "#c62828"
_SIGNED = "RdBu_r"
_VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}  # for labels, which may hold a $


def learning_curves(history: Mapping[str, Sequence[float]]) -> "Figure":
    """Loss and accuracy by epoch, from what `fit` returned."""
    keys = ("loss", "accuracy", "val_loss", "val_accuracy")
    try:
        curves = {key: np.asarray(history[key], float) for key in keys if key in history}
    except (TypeError, ValueError):
        curves = {}
    if not curves.keys() >= {*keys[:2]} or any(c.ndim != 1 or not c.size for c in curves.values()):
        raise ValueError("a history has lists of numbers for loss and accuracy, as fit returns")
    figure, ticker = _figure(8, 3.2), _extras.require("matplotlib.ticker", "plot")
    for axes, name in zip(figure.subplots(1, 2), keys[:2], strict=True):
        for key, label in ((name, "training"), (f"val_{name}", "validation")):
            if (curve := curves.get(key)) is not None:
                marker = "o" if len(curve) <= 30 else None
                axes.plot(np.arange(len(curve)) + 1, curve, marker=marker, ms=4, label=label)
        axes.set(title=name.capitalize(), xlabel="epoch")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


def filters(
    model: Sequential,
    before: Sequential | Mapping[str, Any] | None = None,
    layer: int | None = None,
) -> "Figure":
    """A layer's filters, by default the first's, under those of an earlier model or state_dict."""
    states = {"Filters": model.state_dict()}
    if before is not None:
        earlier = before.state_dict() if isinstance(before, Sequential) else before
        earlier = checked(model._plan, renamed(model._plan, earlier))
        states = {"Before training": earlier, "After training": states["Filters"]}
    choices = [i for i, kind in enumerate(model.layers) if isinstance(kind, Conv2d | Dense)]
    if layer is None and choices:
        layer = choices[0]
    if layer not in choices:
        raise ValueError(f"the layers with filters are {choices}, not {layer!r}")
    first = layer == min(map(layer_of, model.state_dict()))
    bands = []
    for title, state in states.items():
        weights = state[f"{layer}.weight"]
        note = _count(len(weights), "unit" if weights.ndim == 2 else "filter")
        weights = weights[:_MOST_MAPS]
        if weights.ndim == 2:  # a dense unit is drawn in the shape of what was flattened for it
            seen = [s for s in model.shapes[: layer + 1] if math.prod(s) == weights.shape[1]]
            weights = _as_images(weights.reshape(-1, *seen[0]))
        limit, (count, channels) = float(np.abs(weights).max()) or 1.0, weights.shape[:2]
        columns = count if count <= 8 else 8 if count <= 16 else 16
        if first and channels == 3:
            picture = _mosaic(weights / (2 * limit) + 0.5, columns)
        elif channels == 1:
            picture = _mosaic(weights, columns)
        else:
            by_input = weights.swapaxes(0, 1)[:_MOST_MAPS]
            picture = _mosaic(by_input.reshape(-1, 1, *weights.shape[2:]), count)
            note += f", a row for each of {_count(channels, 'input map')}"
        bands.append((f"{title}: layer {layer}, {note}, within ±{limit:.2g}", picture, limit))
    return _stack(bands, tallest=6)


def maps(model: Sequential, image: Any) -> "Figure":
    """What each layer makes of one image, and then the probabilities."""
    if len(pixels := model._images(image).pixels) != 1:
        raise ValueError(f"maps takes one image, not {len(pixels)}")
    prepared, *outputs = (values[0] for values in model.activations(image))
    bands: list[tuple[str, Array, float | None]] = [("Input", _shown(prepared[None])[0], None)]
    for i, (layer, values) in enumerate(zip(model.layers[:-1], outputs, strict=False)):
        if isinstance(layer, Flatten | Dropout):
            continue  # they show nothing new
        if values.ndim == 3:
            note = f"{_count(len(values), 'map')} of {values.shape[1]}x{values.shape[2]}"
            picture = _mosaic(values[:_MOST_MAPS, None], min(max(len(values), 10), 16))
        else:
            note, width = f"{len(values):,} units", max(128, math.isqrt(8 * len(values)))
            picture = np.pad(values, (0, -len(values) % width), constant_values=np.nan)
            picture = picture.reshape(-1, width)
        limit = float(np.abs(values).max()) or 1.0
        bands.append((f"{i}  {type(layer).__name__}: {note}", picture, limit))
    figure = _stack(bands, tallest=3, first=0.8, spare=0.9)
    chances, names = _softmax(outputs[-1].reshape(1, -1))[0], _names(model)
    best, axes = np.sort(np.argsort(-chances)[:10]), figure.axes[-1]
    axes.bar(range(len(best)), chances[best], color="#b2182b")
    axes.set_xticks(range(len(best)), [names[i] for i in best], fontsize=8, **_VERBATIM)
    axes.set(ylim=(0, 1), yticks=[])
    axes.spines[["top", "right", "left"]].set_visible(False)
    verdict = f"predicts {names[chances.argmax()]}, with probability {chances.max():.0%}"
    title = f"{len(outputs) - 1}  {type(model.layers[-1]).__name__}: {verdict}"
    axes.set_title(title, loc="left", fontsize=9, **_VERBATIM)
    return figure


def predictions(model: Sequential, x: Any, y: Any, per_class: int = 2) -> "Figure":
    """The first images of each class, each with its label and the model's prediction."""
    per_class, test = whole("per_class", per_class, 1, _MOST_IMAGES), _Test.of(model, x, y)
    present = np.unique(test.labels)
    groups = [np.flatnonzero(test.labels == c)[:per_class] for c in present[:_MOST_IMAGES]]
    chosen = np.concatenate(groups)
    title = "Label → prediction"
    if len(chosen) > _MOST_IMAGES:
        title += f" (the first {_MOST_IMAGES} images)"
    return _grid(test, chosen[:_MOST_IMAGES], title)


def mistakes(model: Sequential, x: Any, y: Any, count: int = 30) -> "Figure":
    """The wrong answers that the model was surest of."""
    count, test = whole("count", count, 1, _MOST_IMAGES), _Test.of(model, x, y)
    wrong, total = np.flatnonzero(test.guesses != test.labels), len(test.labels)
    chosen = wrong[np.argsort(-test.chances[wrong], kind="stable")[:count]]
    title = f"The worst {len(chosen)} of {len(wrong):,} mistakes in {total:,}: label → prediction"
    return _grid(test, chosen, title if len(wrong) else f"No mistakes in {total:,}")


def confusion(model: Sequential, x: Any, y: Any) -> "Figure":
    """How often each label, by row, got each prediction. Right is green and wrong is red."""
    if (n := model.shapes[-1][0]) > _MOST_CLASSES:
        raise ValueError(f"a confusion matrix takes up to {_MOST_CLASSES:,} classes, not {n:,}")
    test, diagonal = _Test.of(model, x, y), np.eye(n, dtype=bool)
    counts = np.bincount(test.labels * n + test.guesses, minlength=n * n).reshape(n, n)
    side = min(max(0.42 * n, 2.6), 11) + 0.8 + 0.06 * max(map(len, test.names))
    figure = _figure(side, side)
    axes = figure.subplots()
    # Errors have a scale of their own, or a good model's would all be white.
    errors = counts / counts.max(where=~diagonal, initial=1)
    shades = np.where(diagonal, counts / np.maximum(counts.sum(1), 1), -errors)
    colours = _extras.require("matplotlib.colors", "plot").LinearSegmentedColormap
    palette = colours.from_list("confusion", [_WRONG, "white", _RIGHT], N=255)
    axes.imshow(shades, cmap=palette, vmin=-1, vmax=1, interpolation="nearest")
    for row, column in np.argwhere(counts) if n <= 30 else ():
        ink = "white" if abs(shades[row, column]) > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", size=8, color=ink)
    ticks = range(0, n, -(-n // 100))
    names, size = [test.names[i] for i in ticks], 9 if n <= 50 else 6
    turn = 90 * (max(map(len, names)) > (3 if n <= 30 else 1))
    axes.set_xticks(ticks, names, fontsize=size, rotation=turn, **_VERBATIM)
    axes.set_yticks(ticks, names, fontsize=size, **_VERBATIM)
    axes.tick_params(length=0)
    axes.spines[:].set_color("0.8")
    axes.set(xlabel="prediction", ylabel="label")
    axes.set_title(f"{counts.trace() / counts.sum():.2%} right of {counts.sum():,}", fontsize=11)
    return figure


class _Test(NamedTuple):
    """Labelled images and a model's answers. Labels and guesses are places in `names`."""

    images: Array
    labels: Array
    guesses: Array
    chances: Array  # of the guesses
    names: list[str]

    @classmethod
    def of(cls, model: Sequential, x: Any, y: Any) -> "_Test":
        images, labels = model._examples(x, y)
        chances = _softmax(to_host(model._logits(images)).astype(np.float64))
        pixels = to_host(images.pixels).reshape(-1, *model.input_shape)
        return cls(pixels, to_host(labels), chances.argmax(1), chances.max(1), _names(model))


def _names(model: Sequential) -> list[str]:
    """Each class on one short line. A long name keeps both ends, since either may tell it apart."""
    names = (" ".join(str(name).split()) for name in model.classes or range(model.shapes[-1][0]))
    return [name if len(name) <= 16 else f"{name[:8]}…{name[-7:]}" for name in names]


def _count(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'s' * (n != 1)}" + f" (the first {_MOST_MAPS})" * (n > _MOST_MAPS)


def _figure(width: float, height: float) -> "Figure":
    make = _extras.require("matplotlib.figure", "plot").Figure
    figure: Figure = make(figsize=(width, height), layout="constrained")
    vars(figure)["_repr_png_"] = functools.partial(_rendered, figure, "png")  # for notebooks
    return figure


def _rendered(figure: "Figure", format: str) -> bytes:
    figure.savefig(file := io.BytesIO(), format=format)
    return file.getvalue()


def _as_images(values: Array) -> Array:
    """(N, C, H, W). Flat rows are folded into squares, as nearly as their length allows."""
    if values.ndim == 4:
        return values
    size = values.shape[1]
    height = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    return values.reshape(-1, 1, height, size // height)


def _shown(images: Array) -> Array:
    """A batch as grey (N, H, W) or colour (N, H, W, 3), from 0 to 1."""
    low, high = (0, 255) if images.dtype == np.uint8 else (images.min(), images.max())
    images = (_as_images(images) - low) / (high - low or 1)
    return images.transpose(0, 2, 3, 1) if images.shape[1] == 3 else np.asarray(images.mean(1))


def _mosaic(tiles: Array, columns: int) -> Array:
    """Lays (N, C, H, W) out as one picture, with NaN in the gaps, or white if it has colour."""
    count, channels, height, width = tiles.shape
    zoom, blank = -(-20 // max(height, width)), 1.0 if channels == 3 else np.nan
    tiles = tiles.repeat(zoom, 2).repeat(zoom, 3)
    gaps = (0, -count % columns), (0, 0), (0, 2), (0, 2)
    tiles = np.pad(tiles, gaps, constant_values=blank)
    rows = tiles.reshape(-1, columns, *tiles.shape[1:]).transpose(0, 3, 1, 4, 2)
    picture = rows.reshape(-1, columns * tiles.shape[3], channels)[:-2, :-2]
    return picture if channels == 3 else picture[..., 0]


def _draw(axes: "Axes", picture: Array, limit: float | None = None, **where: Any) -> None:
    """Values within ±`limit` run from blue to red. With no limit, 0 is black and 1 is white."""
    palette, low, high = (_SIGNED, -limit, limit) if limit else ("gray", 0, 1)
    axes.imshow(picture, cmap=palette, vmin=low, vmax=high, interpolation="nearest", **where)
    axes.set_axis_off()


def _stack(
    bands: Sequence[tuple[str, Array, float | None]],
    tallest: float,
    first: float | None = None,
    spare: float = 0,
) -> "Figure":
    """Titled pictures, one under another, then empty axes if there is `spare` height, in inches."""
    width, title, margin = 7.0, 0.32, 0.15
    heights = [min(max(width * p.shape[0] / p.shape[1], 0.16), tallest) for _, p, _ in bands]
    heights[0] = first or heights[0]
    top = total = sum(heights) + title * len(bands) + (spare and spare + 2 * title) + margin
    figure = _figure(whole_width := width + 2 * margin, total)
    figure.set_layout_engine("none")
    for height, band in zip([*heights, spare], [*bands, None], strict=True):
        top -= title + height
        box = margin / whole_width, top / total, width / whole_width, height / total
        if band:
            axes = figure.add_axes(box, anchor="W")
            _draw(axes, *band[1:], aspect="auto" if height == 0.16 else "equal")
            axes.set_title(band[0], loc="left", fontsize=9, pad=4)
        elif spare:
            figure.add_axes(box)
    return figure


def _grid(test: _Test, chosen: Array, title: str) -> "Figure":
    """Captioned images. They share one set of axes, because hundreds are slow to draw."""
    pairs = [(test.names[test.labels[i]], test.names[test.guesses[i]]) for i in chosen]
    longest = max((len(name) for pair in pairs for name in pair), default=0)
    lines, cell = (2 if longest <= 3 else 3), max(0.75, 0.068 * (longest + 2))
    columns = max(min(len(chosen), 10 if len(chosen) <= 100 else 20), 1)
    pitch = 0.95 + 0.15 * lines / cell  # of the rows, in cells
    across, down = max(columns, 6 / cell), max(-(-len(chosen) // columns) * pitch, 0.2)
    figure = _figure(across * cell + 0.1, down * cell + 0.45)
    axes = figure.subplots()
    pictures = _shown(test.images[chosen]) if len(chosen) else ()
    for place, (i, (label, guess), picture) in enumerate(zip(chosen, pairs, pictures, strict=True)):
        x, y = place % columns + (across - columns + 1) / 2, place // columns * pitch
        height, width = 0.9 * np.array(picture.shape[:2]) / max(picture.shape[:2])
        _draw(axes, picture, extent=(x - width / 2, x + width / 2, y + 0.9, y + 0.9 - height))
        gap, right = " " if lines == 2 else "\n", test.labels[i] == test.guesses[i]
        caption = f"{label}{gap}→ {guess}\n{test.chances[i]:.0%}"
        style: dict[str, Any] = {"color": _RIGHT} if right else {"color": _WRONG, "weight": "bold"}
        axes.text(x, y + 0.95, caption, ha="center", va="top", size=8, **style, **_VERBATIM)
    axes.set(xlim=(0, across), ylim=(down, 0))
    axes.set_axis_off()
    axes.set_title(title, fontsize=11)
    return figure
