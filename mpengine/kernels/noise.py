"""Counter-based randomness: the same key and counter give the same number on any back end."""

from typing import Any

import numpy as np

CONSTANTS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_STRIDE, _FIRST_MIX, _SECOND_MIX = map(np.uint64, CONSTANTS)


def splitmix(key: Any, counter: Any) -> Any:
    """Output number `counter` of SplitMix64 seeded with `key`, for uint64 scalars or arrays."""
    bits = key + (counter + np.uint64(1)) * _STRIDE
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return bits ^ (bits >> np.uint64(31))


def uniform(bits: Any) -> Any:
    """Random bits as a float64 strictly between 0 and 1."""
    return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52
