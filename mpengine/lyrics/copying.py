"""Never writing a long run of characters from given songs.

Only Han characters count, each in its simplified form, so that punctuation, line breaks and script
hide no copy. The songs are kept as one string, with an index of where each anchor stands in it. An
anchor is a few characters in a row: enough to leave few places to look at.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import HAN, han_only
from mpengine.lyrics.script import simplified_forms, variants
from mpengine.lyrics.songs import read_song
from mpengine.options import Form
from mpengine.options.form import SONG_BREAK

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

RUN_LENGTH = 7  # a whole line of the commonest length; shorter runs are mostly stock phrases

_ANCHOR = 3  # characters. Any gap of one leaves a run this many on one side
_HASH_MULTIPLIER = 0x9E3779B1  # odd, and 2**32 over the golden ratio
_PLACE_BITS = 32  # an index entry is an anchor's hash, and then its place
_BLOCK = 1 << 20  # characters indexed at a time, which bounds the temporary arrays
_MOST_ANCHORS_KEPT = 4096
_MOST_COLLECTIONS_KEPT = 4
_HAS_LABELS = re.compile(r"[\[［【(（:：]")
_NOT_KEPT = re.compile(f"[^{HAN}{SONG_BREAK}]+")


class CopiedRuns:
    """A text's state is its tail: the last characters that a run could go on from."""

    def __init__(self, collections: Sequence["_Collection"]) -> None:
        self._collections = collections
        self._runs_with = lru_cache(_MOST_ANCHORS_KEPT)(self._find_runs)

    def after(self, tail: str, text: str) -> str:
        return (tail + _fold(text))[1 - RUN_LENGTH :]

    def first_in(self, text: str) -> str | None:
        """The first copied run in a text, in simplified characters."""
        folded = _fold(text)
        runs = (folded[end - RUN_LENGTH : end] for end in range(RUN_LENGTH, len(folded) + 1))
        return next((run for run in runs if run in self._runs_with(run[:_ANCHOR], 0)), None)

    def next_characters(self, tail: str, fixed_after: str = "") -> frozenset[str]:
        """The characters that would complete a run, alone or with the text that must follow."""
        following = _fold(fixed_after)
        found = set()
        for place in range(max(RUN_LENGTH - 1 - len(following), 0), len(tail) + 1):
            before = tail[len(tail) - place :]
            after = following[: RUN_LENGTH - 1 - place]
            if place >= _ANCHOR:
                runs = self._runs_with(before[:_ANCHOR], 0)
            else:
                runs = self._runs_with(after[:_ANCHOR], place + 1)
            found |= {run[place] for run in runs if run.startswith(before) and run.endswith(after)}
        return frozenset(written for char in found for written in variants(char))

    def remainders(self, tail: str) -> Iterator[str]:
        """What would complete each run that has at least an anchor's length in the tail."""
        for size in range(_ANCHOR, len(tail) + 1):
            begun = tail[-size:]
            runs = self._runs_with(begun[:_ANCHOR], 0)
            yield from (run[size:] for run in runs if run.startswith(begun))

    def beginnings(self, ending: str) -> set[str]:
        """What stands before these characters in each run that they end."""
        size = RUN_LENGTH - len(ending)
        runs = self._find_runs(ending[:_ANCHOR], size)
        return {run[:size] for run in runs if run.endswith(ending)}

    def _find_runs(self, anchor: str, offset: int) -> frozenset[str]:
        return frozenset(run for songs in self._collections for run in songs.runs(anchor, offset))


class CopyGuard:
    """Tells which of many texts, such as a vocabulary's tokens, must not come next."""

    def __init__(self, runs: CopiedRuns, texts: Sequence[str]) -> None:
        self._runs = runs
        self._by_opening = _index_openings(tuple(texts))
        # A long text can complete a run after a tail that is too short to look up.
        self._by_short_tail: dict[str, list[int]] = defaultdict(list)
        for opening, indices in self._by_opening.items():
            if len(opening) >= RUN_LENGTH and runs.first_in(opening[-RUN_LENGTH:]):
                self._by_short_tail[""] += indices
            elif RUN_LENGTH - _ANCHOR < len(opening) < RUN_LENGTH:
                for tail in runs.beginnings(opening):
                    self._by_short_tail[tail] += indices

    def banned(self, tail: str) -> list[int]:
        """The indices of the texts that would complete a run after this tail, or that hold one."""
        banned: set[int] = set()
        for remainder in self._runs.remainders(tail):
            banned.update(self._by_opening.get(remainder, ()))
        for size in range(min(_ANCHOR, len(tail) + 1)):
            banned.update(self._by_short_tail.get(tail[len(tail) - size :], ()))
        return sorted(banned)


def copied_runs(form: Form) -> CopiedRuns | None:
    """Those of `avoid_copying` and of the song that the form imitates. None if it has neither."""
    if not form.avoid_copying and not form.like:
        return None
    return _runs_of(form.avoid_copying, form.like)


class _Collection:
    """Songs, at 10 bytes a character."""

    def __init__(self, songs: str) -> None:
        import numpy as np

        sung = SONG_BREAK.join(map(_sung_text, songs.split(SONG_BREAK)))
        self._text = _NOT_KEPT.sub("", sung).translate(_folding())
        count = max(len(self._text) - _ANCHOR + 1, 0)
        self._index = np.empty(count, np.uint64)
        for start in range(0, count, _BLOCK):
            hashes = _hash_anchors(self._text[start : start + _BLOCK + _ANCHOR - 1])
            places = np.arange(start, start + len(hashes), dtype=np.uint64)
            self._index[start : start + _BLOCK] = hashes.astype(np.uint64) << _PLACE_BITS | places
        self._index.sort()

    def runs(self, anchor: str, offset: int) -> set[str]:
        """The runs that have the anchor at this offset."""
        entry = self._index.dtype.type
        lowest = _hash_anchor(anchor) << _PLACE_BITS
        highest = lowest + 2**_PLACE_BITS - 1
        first = self._index.searchsorted(entry(lowest))
        last = self._index.searchsorted(entry(highest))
        starts = (found - lowest - offset for found in self._index[first:last].tolist())
        runs = {self._text[start : start + RUN_LENGTH] for start in starts if start >= 0}
        whole = (run for run in runs if len(run) == RUN_LENGTH and SONG_BREAK not in run)
        return {run for run in whole if run.startswith(anchor, offset)}  # hashes can collide


def _sung_text(song: str) -> str:
    """A heading or a singer's mark would part lines that are sung in a row."""
    if not _HAS_LABELS.search(song):
        return song
    return "".join(line.text for line in read_song(song).lines())


def _hash_anchor(anchor: str) -> int:
    value = 0
    for char in anchor:
        value = (value * _HASH_MULTIPLIER + ord(char)) % 2**32
    return value


def _hash_anchors(text: str) -> "NDArray[np.uint32]":
    """`_hash_anchor` at every place of the text."""
    import numpy as np

    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    hashes = np.zeros(len(codes) - _ANCHOR + 1, np.uint32)
    for offset in range(_ANCHOR):
        hashes *= np.uint32(_HASH_MULTIPLIER)
        hashes += codes[offset : offset + len(hashes)]
    return hashes


@build_once
def _folding() -> dict[int, str]:
    return str.maketrans(simplified_forms())


def _fold(text: str) -> str:
    return han_only(text).translate(_folding())


@lru_cache(2)
def _index_openings(texts: tuple[str, ...]) -> dict[str, list[int]]:
    """The indices of the texts that open with each string. All songs share this."""
    by_opening = defaultdict(list)
    for index, text in enumerate(texts):
        folded = _fold(text)
        for size in range(1, len(folded) + 1):
            by_opening[folded[:size]].append(index)
    return dict(by_opening)


def _join_collections(many_songs: str | None, one_song: str | None) -> CopiedRuns:
    """The many are indexed once, though each row of a batch may imitate another song."""
    collections = [_large_collection(many_songs)] if many_songs else []
    if one_song:
        collections.append(_Collection(one_song))
    return CopiedRuns(collections)


_large_collection = build_once(_Collection, _MOST_COLLECTIONS_KEPT)
_runs_of = build_once(_join_collections, _MOST_COLLECTIONS_KEPT)
