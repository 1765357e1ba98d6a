"""The reader's alphabet, and graphs for the strings that it may read."""

import functools
import re
from collections.abc import Iterable

import numpy as np

from .._extras import require
from .._settings import whole
from ..graphs import ARC, EPSILON, Graph

DIGITS, MARKS = "0123456789", ".,-"
ALPHABET = DIGITS + MARKS + "?"  # "?" is ink that is none of the others
BLANK = len(ALPHABET)  # the class of a place where no character is
CLASSES = BLANK + 1
_ALLOWED = "each allowed string"
_MOST_STATES = 10**6
_MARK_CODES = [ALPHABET.index(mark) for mark in MARKS]


def digits_of(text: str) -> str:
    return "".join(character for character in text if character in DIGITS)


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str) or not text or text.strip(DIGITS + MARKS):
        raise ValueError(f"{what} must be text made of digits and {' '.join(MARKS)}, not {text!r}")
    return text


def _acceptor(arcs: Iterable[tuple[int, int, int]], ends: Iterable[int], nodes: int) -> Graph:
    penalties = np.full(nodes, np.inf, np.float32)
    penalties[list(ends)] = 0
    return Graph._trusted(np.array([(a, b, code, code, 0) for a, b, code in arcs], ARC), penalties)


def _free_marks(nodes: int) -> list[tuple[int, int, int]]:
    return [(node, node, code) for node in range(nodes) for code in _MARK_CODES]


@functools.cache
def spelling(merge_repeats: bool) -> Graph:
    """Turns classes into characters. Blanks go, and so may a class's immediate repeats."""
    if not merge_repeats:
        return Graph([(0, 0, c, EPSILON if c == BLANK else c, 0) for c in range(CLASSES)], [0])
    arcs = [  # node 0 follows a blank, and node c + 1 follows class c
        (node, (c + 1) % CLASSES, c, EPSILON if c in (BLANK, node - 1) else c, 0)
        for node in range(CLASSES)
        for c in range(CLASSES)
    ]
    return Graph(arcs, range(CLASSES))


def exactly(text: str, free_marks: bool) -> Graph:
    """One string. With `free_marks`, marks may also stand anywhere in it."""
    nodes = len(text) + 1
    arcs = [(i, i + 1, ALPHABET.index(character)) for i, character in enumerate(text)]
    arcs += [(i + 1, i + 1, code) for i, _, code in arcs if ALPHABET[code] in "-?"]  # long ones
    return _acceptor({*arcs, *_free_marks(nodes * free_marks)}, [len(text)], nodes)


def of_length(length: int) -> Graph:
    """So many digits, with marks anywhere."""
    length = whole("length", length, 1, 100)
    arcs = [(i, i + 1, digit) for i in range(length) for digit in range(10)]
    return _acceptor(arcs + _free_marks(length + 1), [length], length + 1)


def one_of(allowed: Iterable[str]) -> Graph:
    """A tree of the strings. If none has a mark, marks may stand anywhere."""
    return _tree(
        tuple(text if type(text) is str else checked_text(text, _ALLOWED) for text in allowed)
    )


@functools.lru_cache(8)
def _tree(allowed: tuple[str, ...]) -> Graph:
    children: dict[tuple[int, int], int] = {}
    ends = []
    for text in allowed:
        node = 0
        for character in checked_text(text, _ALLOWED):
            node = children.setdefault((node, ALPHABET.index(character)), len(children) + 1)
        ends.append(node)
        if len(children) > _MOST_STATES:
            raise ValueError(f"the allowed strings pass the limit of {_MOST_STATES:,} characters")
    if not ends:
        raise ValueError("the list of allowed strings is empty")
    nodes, plain = len(children) + 1, all(code < 10 for _, code in children)
    arcs = [(node, child, code) for (node, code), child in children.items()]
    return _acceptor(arcs + _free_marks(nodes * plain), ends, nodes)


@functools.lru_cache(8)
def matching(pattern: str) -> Graph:
    """The texts, marks included, that a regular expression matches whole."""
    interegular = require("interegular", "read")
    try:
        re.compile(pattern)
        machine = interegular.parse_pattern(pattern.removeprefix("^").removesuffix("$")).to_fsm()
    except (
        interegular.InvalidSyntax,
        interegular.Unsupported,
        re.error,
        TypeError,
        AttributeError,
    ) as error:
        raise ValueError(
            f"cannot use the pattern {pattern!r}: it is not a plain regular expression ({error!r})"
        ) from None
    nodes = {
        state: i
        for i, state in enumerate(sorted(machine.states, key=lambda s: s != machine.initial))
    }
    arcs = [
        (nodes[state], nodes[moves[key]], code)
        for state, moves in machine.map.items()
        for code, character in enumerate(DIGITS + MARKS)
        if (key := machine.alphabet[character]) in moves
    ]
    if not arcs:
        raise ValueError(f"the pattern {pattern!r} matches no string of digits and marks")
    return _acceptor(arcs, [nodes[state] for state in machine.finals], len(nodes))
