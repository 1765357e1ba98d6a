"""float64, and the random numbers of csrc/common/random.h."""

from typing import Any

import numpy as np


def f64(a: Any) -> Any:
    return a.astype(np.float64, copy=False) if hasattr(a, "astype") else np.asarray(a, np.float64)


def mix(x: int) -> int:
    """The SplitMix64 step."""
    x = (int(x) + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def stream_key(seed: int, step: int, stream: int) -> int:
    return mix(mix(mix(seed) + step) + stream)


def _scramble(x: Any) -> Any:
    """MurmurHash3's finaliser."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def random_bits(key: int, places: Any) -> Any:
    """24 bits for each of `places`, which are uint32."""
    high, low = divmod(key, 2**32)
    return _scramble(_scramble(places ^ np.uint32(low)) + np.uint32(high)) >> 8


def uniform(like: Any, seed: int, step: int, stream: int) -> Any:
    """A number in [0, 1) for each value of `like`."""
    places = np.arange(like.size, dtype=np.uint32, like=like).reshape(like.shape)
    return random_bits(stream_key(seed, step, stream), places) / 2**24
