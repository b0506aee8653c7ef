"""Sets of tokens, as one bit for each: how they travel to the ranks and into the kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Token t is bit t % 8 of byte t // 8, counting from the lowest bit.
type TokenMask = NDArray[np.uint8]
_BITS = np.array([1 << bit for bit in range(8)], np.uint8)


def pack_mask(flags: NDArray[np.bool_]) -> TokenMask:
    """From a flag for each token."""
    return np.packbits(flags, bitorder="little")


def unpack_mask(mask: TokenMask, vocab_size: int) -> NDArray[np.bool_]:
    return np.unpackbits(mask, count=vocab_size, bitorder="little").view(np.bool_)


def mask_holds(mask: TokenMask, tokens: Any) -> Any:
    """1 if the mask holds the token and 0 if not, for one id or for each in an array."""
    return (mask[tokens >> 3] >> (tokens & 7)) & 1


def add_to_mask(mask: TokenMask, tokens: NDArray[np.int64]) -> None:
    np.bitwise_or.at(mask, tokens >> 3, _BITS[tokens & 7])


def remove_from_mask(mask: TokenMask, tokens: NDArray[np.int64]) -> None:
    np.bitwise_and.at(mask, tokens >> 3, ~_BITS[tokens & 7])
