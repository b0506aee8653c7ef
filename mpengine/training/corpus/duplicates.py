"""Finding texts that are nearly the same, in time linear in their length.

A text is folded to its words, so that punctuation, line breaks, headings, case and script make no
difference, and is then taken as its set of shingles: runs of a few characters. So a chorus that is
written out once more makes none either. MinHash (Broder, 1997) picks the pairs worth comparing.
"""

import math
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from mpengine.lyrics.script import simplified_forms

LEAST_SHARED = 0.75  # of the longer text's shingles. One other character in a 五绝 leaves 0.83

_HASHED_SHINGLE = 5  # characters. Unrelated texts seldom share this many in a row
_HASHES = 12  # for each text
_LEAST_EQUAL_HASHES = 2  # two 五绝 that differ by a character have fewer once in 500 times
_MIXER = np.uint32(0x9E3779B1)  # odd, and 2**32 over the golden ratio
_BLOCK_CHARACTERS = 1 << 17  # hashed at a time, so that the arrays stay in the processor's cache
_LEAST_COMPARED_SHINGLE = 3
_ROOM_FOR_SHINGLES = 100  # possible shingles for each that a text has, so that few match by chance

_HEADING = re.compile(r"^\[[^\n\]]{1,40}\]$", re.MULTILINE)
_LATIN_WORD = re.compile("[A-Za-z]+")
# Each Latin word is folded to one code of this private plane, so that it counts as a character.
_WORD_CODES = range(0xF0000, 0x100000)
_FOLDED_CODES = range(0x20000)  # the later planes hold only Han characters and private codes
_DROPPED = 0
_END = 1  # follows each text, as often as a shingle needs. No folded text holds it
_ENDING = chr(_END) * (_HASHED_SHINGLE - 1)

Codes = NDArray[np.uint32]


def find_duplicates(texts: Sequence[str]) -> dict[int, int]:
    """For each text that nearly repeats an earlier one, its index and the earlier one's."""
    signatures = np.concatenate([_signatures(block) for block in _blocks(texts)], axis=1)
    originals: dict[int, int] = {}
    for earlier, later in _likely_pairs(signatures):
        if later not in originals and _are_alike(texts[earlier], texts[later]):
            originals[later] = originals.get(earlier, earlier)
    return originals


def _blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text)
        if size >= _BLOCK_CHARACTERS or end == len(texts):
            yield texts[start:end]
            start = end
            size = 0


@cache
def _folding() -> Codes:
    """For each code point, the one that it counts as, or _DROPPED if it is no part of a word."""
    table = np.arange(sys.maxunicode + 1, dtype=np.uint32)
    for code in _FOLDED_CODES:
        plain = unicodedata.normalize("NFKC", chr(code)).lower()[0]
        table[code] = ord(plain) if chr(code).isalnum() else _DROPPED
    for char, simplified in simplified_forms().items():
        table[ord(char)] = ord(simplified)
    table[_END] = _END
    return table


def _word_code(word: re.Match[str]) -> str:
    return chr(_WORD_CODES[zlib.crc32(word[0].lower().encode()) % len(_WORD_CODES)])


def _fold(texts: Sequence[str]) -> Codes:
    """For each text: the digit 0, so that none is empty, then its words, and then its ending."""
    sung = (_HEADING.sub("", text) if "[" in text else text for text in texts)
    joined = "".join(f"0{text.replace(chr(_END), '')}{_ENDING}" for text in sung)
    codes = np.frombuffer(_LATIN_WORD.sub(_word_code, joined).encode("utf-32-le"), np.uint32)
    folded = _folding().take(codes)
    return folded[folded != _DROPPED]


def _signatures(texts: Sequence[str]) -> Codes:
    """[hashes, texts]: the least value that each hash function gives to a text's shingles."""
    codes = _fold(texts)
    count = len(codes) - len(_ENDING)
    hashes = np.zeros(count, np.uint32)
    for offset in range(_HASHED_SHINGLE):
        hashes *= _MIXER
        hashes += codes[offset : offset + count]
    hashes = hashes[codes[:count] != _END]  # a shingle starts within a text, and may run past it

    ends = np.flatnonzero(codes == _END)[:: len(_ENDING)] - len(_ENDING) * np.arange(len(texts))
    starts = np.concatenate([[0], ends[:-1]])
    signatures = np.empty((_HASHES, len(texts)), np.uint32)
    for signature in signatures:
        hashes ^= hashes >> 15
        hashes *= _MIXER
        np.minimum.reduceat(hashes, starts, out=signature)
    return signatures


def _likely_pairs(signatures: Codes) -> list[tuple[int, int]]:
    """Texts that are neighbours when sorted by two of the hashes, and that agree in enough."""
    pairs: set[tuple[int, int]] = set()
    for first, second in zip(signatures, np.roll(signatures, 1, axis=0), strict=True):
        # Sorting only the texts that share the first hash is far quicker.
        order = np.argsort(first)
        is_shared = first[order[1:]] == first[order[:-1]]
        sharing = np.union1d(order[1:][is_shared], order[:-1][is_shared])
        order = sharing[np.lexsort((second[sharing], first[sharing]))]
        neighbours = np.sort([order[:-1], order[1:]], axis=0)
        equal = (signatures[:, neighbours[0]] == signatures[:, neighbours[1]]).sum(axis=0)
        earlier, later = neighbours[:, equal >= _LEAST_EQUAL_HASHES].tolist()
        pairs.update(zip(earlier, later, strict=True))
    return sorted(pairs)


def _are_alike(one: str, other: str) -> bool:
    if one == other:
        return True
    first, second = (_fold([text]).tobytes().decode("utf-32-le") for text in (one, other))
    # A long text in few characters holds nearly every short shingle.
    alphabet = len(set(first))
    needed = math.ceil(math.log(_ROOM_FOR_SHINGLES * len(first), alphabet))
    size = max(needed, _LEAST_COMPARED_SHINGLE)
    ours = _shingles(first, size)
    theirs = _shingles(second, size)
    return len(ours & theirs) >= LEAST_SHARED * max(len(ours), len(theirs))


def _shingles(folded: str, size: int) -> set[str]:
    words = folded[1 : -len(_ENDING)]
    return {words[start : start + size] for start in range(max(len(words) - size, 0) + 1)}
