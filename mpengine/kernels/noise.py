"""Counter-based randomness: the same key and counter give the same number on any back end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def draw(ranked: NDArray[np.float64], ids: NDArray[Any], top_p: float, key: int) -> int:
    """The definition of a draw: Gumbel-max over descending scores, within the nucleus."""
    if top_p < 1:
        weights = np.exp(ranked - ranked[0])
        running = weights.cumsum()
        ranked = ranked[ranked >= ranked[running.searchsorted(top_p * running[-1])]]
    waits = -np.log1p(-uniform(splitmix(np.uint64(key), ids[: len(ranked)].astype(np.uint64))))
    return int((ranked - np.log(waits)).argmax())
