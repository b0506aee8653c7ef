"""Counter-based randomness: the same key and counter give the same number on any back end."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

SPLITMIX_CONSTANTS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_STRIDE, _FIRST_MIX, _SECOND_MIX = map(np.uint64, SPLITMIX_CONSTANTS)


def splitmix(key: Any, counter: Any) -> Any:
    """Output number `counter` of SplitMix64 seeded with `key`, for uint64 scalars or arrays."""
    bits = key + (counter + np.uint64(1)) * _STRIDE
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return bits ^ (bits >> np.uint64(31))


def uniform(bits: Any) -> Any:
    """Random bits as a float64 strictly between 0 and 1."""
    return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52


def gumbel(noise_key: int, ids: ArrayLike) -> NDArray[np.float64]:
    """The noise of each of these tokens."""
    chances = uniform(splitmix(np.uint64(noise_key), np.asarray(ids, np.uint64)))
    return -np.log(-np.log1p(-chances))


def draw(
    scores: NDArray[np.float64], ids: NDArray[Any], top_p: float, min_p: float, noise_key: int
) -> int:
    """The definition of a draw: Gumbel-max, with each token's noise made from the key and its id.

    The scores descend, and are already divided by the temperature. Returns the winner's index.
    """
    weights = np.exp(scores - scores[0])
    is_kept = weights >= min_p
    if top_p < 1:
        running_total = weights.cumsum()
        last_in_nucleus = running_total.searchsorted(top_p * running_total[-1])
        is_kept &= scores >= scores[last_in_nucleus]
    kept = np.count_nonzero(is_kept)
    return int((scores[:kept] + gumbel(noise_key, ids[:kept])).argmax())
