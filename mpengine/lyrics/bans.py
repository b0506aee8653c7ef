"""Banned words, matched on UTF-8 bytes so that it does not matter how tokens cut them."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

from mpengine.lyrics.characters import han_only
from mpengine.lyrics.script import to_simplified, to_traditional, variants
from mpengine.lyrics.spellings import SpellingIndex, prefix_range

# A word is banned in every mixture of the two scripts, or past this many in each script alone.
_MOST_MIXTURES = 32


class BannedWords:
    """Holds each word twice: sorted for its beginnings, and reversed for its endings."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = sorted({each.encode() for word in words for each in _spellings(word)})
        self._reversed = sorted(word[::-1] for word in self._words)
        self._longest = max(map(len, self._words), default=0)

    def __bool__(self) -> bool:
        return bool(self._words)

    def characters(self) -> set[str]:
        return set(b"".join(self._words).decode())

    def found_in(self, index: SpellingIndex) -> list[int]:
        """The entries of the index that contain a whole banned word."""
        return [position for word in self._words for position in index.containing(word)]

    def partial_match(self, text: bytes) -> bytes:
        """The longest end of the text that begins a banned word. Nothing before it matters."""
        for start in range(max(len(text) - self._longest, 0), len(text)):
            words = prefix_range(self._words, text[start:])
            if words.start < words.stop:
                return text[start:]
        return b""

    def completions(self, text: bytes) -> Iterator[bytes]:
        """What must not come right after the text."""
        return _remainders(self._words, text)

    def beginnings(self, text: bytes) -> Iterator[bytes]:
        """What must not come right before the text."""
        backwards = text[: self._longest][::-1]
        return (remainder[::-1] for remainder in _remainders(self._reversed, backwards))


def _spellings(word: str) -> Iterable[str]:
    if not han_only(word):
        return [word]
    choices = [variants(char) for char in word]
    if math.prod(map(len, choices)) > _MOST_MIXTURES:
        return [word, to_simplified(word), to_traditional(word)]
    return map("".join, product(*choices))


def _remainders(ordered: list[bytes], text: bytes) -> Iterator[bytes]:
    """For each end of the text that begins one of the words, the rest of that word."""
    for start in range(len(text)):
        matched = text[start:]
        for word in ordered[prefix_range(ordered, matched)]:
            if word != matched:
                yield word[len(matched) :]
