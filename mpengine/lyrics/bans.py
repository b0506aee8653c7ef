"""Keeping words and worn-out lines out of a text, however it is cut into pieces."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, Self

_REMEMBERED_LINES = 512
_LONGEST_LINE_BYTES = 600
_LINE_END = re.compile(b"|".join(re.escape(mark.encode()) for mark in "\n，。；？！,;?!"))


class Pieces:
    """The byte strings that a text is made of, searchable by what they start with or hold."""

    def __init__(self, spellings: Sequence[bytes]) -> None:
        self.spellings = spellings
        self._order = sorted(range(len(spellings)), key=spellings.__getitem__)
        self._joined = b"\xff".join(spellings)  # a byte that no UTF-8 has
        self._ends = list(accumulate(len(spelling) + 1 for spelling in spellings))
        self.holding = lru_cache(4096)(self._holding)

    def starting(self, opening: bytes) -> list[int]:
        key = self.spellings.__getitem__
        first, end = (
            bisect_left(self._order, bound, key=key) for bound in (opening, opening + b"\xff")
        )
        return self._order[first:end]

    def _holding(self, word: bytes) -> list[int]:
        return [
            bisect_right(self._ends, hit.start())
            for hit in re.finditer(re.escape(word), self._joined)
        ]


class BannedWords:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = [word.encode() for word in words]
        self.longest = max(map(len, self.words), default=0)
        self._rests: defaultdict[bytes, list[bytes]] = defaultdict(list)
        self._stems: defaultdict[bytes, list[bytes]] = defaultdict(list)
        for word in self.words:
            for cut in range(1, len(word)):
                self._rests[word[:cut]].append(word[cut:])
                self._stems[word[cut:]].append(word[:cut])

    def inside(self, pieces: Pieces) -> list[int]:
        return [index for word in self.words for index in pieces.holding(word)]

    def rests_after(self, text: bytes) -> Iterator[bytes]:
        """What must not come next."""
        for size in range(1, min(len(text), self.longest) + 1):
            yield from self._rests.get(text[-size:], ())

    def stems_before(self, text: bytes) -> Iterator[bytes]:
        """What must not come just before."""
        for size in range(1, min(len(text), self.longest) + 1):
            yield from self._stems.get(text[:size], ())


class LineMemory(NamedTuple):
    """The latest lines of a text, and those of them that may not come again. Immutable."""

    most_repeats: int | None
    current: bytes = b""
    recent: tuple[bytes, ...] = ()
    worn: tuple[bytes, ...] = ()

    def after(self, text: bytes) -> Self:
        if self.most_repeats is None:
            return self
        *ended, current = _LINE_END.split(self.current + text)
        recent, worn = self.recent, self.worn
        if lines := [line for line in map(bytes.strip, ended) if line]:
            recent = (*recent, *lines)[-_REMEMBERED_LINES:]
            worn = tuple(
                line for line, count in Counter(recent).items() if count > self.most_repeats
            )
        return self._replace(
            current=current.lstrip()[-_LONGEST_LINE_BYTES:], recent=recent, worn=worn
        )

    def rests(self) -> list[bytes]:
        """What would complete a worn-out line."""
        size = len(self.current)
        return [
            line[size:] for line in self.worn if len(line) > size and line.startswith(self.current)
        ]
