"""Tables of layers, as `Sequential.summary` and `profile` print them."""

from ._plan import Plan
from ._types import Shape


class _Table(str):
    """Shows as the table itself at a prompt."""

    __repr__ = str.__str__


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape))


def summary(plan: Plan, input_shape: Shape) -> str:
    rows = [["", "Layer", "Output", "Parameters", "Connections"]]
    rows.append(["", "Input", _size(input_shape), "", ""])
    if input_shape != plan.shapes[0]:
        rows.append(["", "Prepared", _size(plan.shapes[0]), "", ""])
    counts = plan.counts()
    for i, layer in enumerate(plan.layers):
        figures = (f"{count:,}" if count else "" for count in counts[i])
        rows.append([str(i), type(layer).__name__, _size(plan.shapes[i + 1]), *figures])
    rows.append(["", "Total", "", *(f"{sum(column):,}" for column in zip(*counts, strict=True))])
    return _Table(aligned(rows, "><<>>"))


def aligned(rows: list[list[str]], sides: str) -> str:
    """`sides` has a "<" or a ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(line.format(*row).rstrip() for row in rows)
