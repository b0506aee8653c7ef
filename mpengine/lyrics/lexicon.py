"""A vocabulary as a form sees it. Built once for each tokenizer.

A form is filled with units: single Han characters, and the longer Han words that are tokens. A
character is written by a token of its own, or in a byte-level vocabulary by fragments. Tokens that
mix Han with anything else, or that straddle two characters, are never used inside a form.
"""

import re
from bisect import bisect_left
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from mpengine.kernels.interface import Flags
from mpengine.lyrics.bans import Pieces
from mpengine.lyrics.rhyme import CLASSES, sure_rhymes
from mpengine.lyrics.songs import HAN
from mpengine.text.tokenizer import Tokenizer

LONGEST_UNIT = 8
_COMMON_HAN = range(0x4E00, 0x9FA6)  # what a byte-level vocabulary may spell unasked
_is_fragment = re.compile(  # of a Han character in UTF-8
    rb"[\xe3-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2}|[\x80-\xbf]{1,3}"
).fullmatch
_MARKS = ("，", "。", "、", "？", "！")


class Lexicon:
    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        self.tokenizer, self.vocab_size = tokenizer, vocab_size
        unusable = {*tokenizer.forbidden_ids(vocab_size), *tokenizer.end_ids}
        spellings = [b"\xff" if id in unusable else tokenizer.piece(id) for id in range(vocab_size)]
        self.tokens = Pieces(spellings)
        # CPM's word start.
        self.silent = [id for id, spelling in enumerate(spellings) if not spelling]
        self._fragments = {id: part for id, part in enumerate(spellings) if _is_fragment(part)}
        needed = {bytes([byte]) for byte in (*range(0x80, 0xC0), *range(0xE4, 0xEA))}
        self.spells_bytes = needed.issubset(self._fragments.values())

        is_unit = re.compile(f"[{HAN}]{{1,{LONGEST_UNIT}}}").fullmatch
        texts = [spelling.decode(errors="replace") for spelling in spellings]
        whole = {text for text in texts if is_unit(text)}
        self.units = sorted(whole.union(map(chr, _COMMON_HAN) if self.spells_bytes else ()))
        self.index = {unit: index for index, unit in enumerate(self.units)}
        # Tokens that are no unit point one past the last.
        self._unit_of_token = np.array([self.index.get(text, len(self.units)) for text in texts])
        self.characters = (
            np.array(self.units, f"U{LONGEST_UNIT}").view(np.uint32).reshape(-1, LONGEST_UNIT)
        )
        self.lengths = np.count_nonzero(self.characters, axis=1)
        self.last = self.characters[np.arange(len(self.units)), self.lengths - 1]
        self.longest = int(self.lengths.max(initial=1))
        self.fitting = lru_cache(512)(self._fitting)
        self._fragment_ranges = lru_cache(None)(self._find_fragment_ranges)

    @cached_property
    def unit_pieces(self) -> Pieces:
        return Pieces([unit.encode() for unit in self.units])

    @cached_property
    def classes(self) -> NDArray[np.int8]:
        """The rhyme class of each unit's last character, or -1."""
        numbers, rhymes = {name: i for i, name in enumerate(CLASSES)}, sure_rhymes()
        return np.array([numbers.get(rhymes.get(unit[-1], ""), -1) for unit in self.units], np.int8)

    def can_write(self, char: str) -> bool:
        return char in self.index or (self.spells_bytes and bool(self.fragments_of(char, b"")))

    def fragments_of(self, char: str, begun: bytes) -> list[int]:
        """For a character outside the units."""
        return [
            id for id, part in self._fragments.items() if char.encode().startswith(begun + part)
        ]

    def _fitting(self, slots: str) -> Flags:
        """The units that can open these slots. Do not change the result."""
        flags = self.lengths <= len(slots)
        for offset, char in enumerate(slots):
            if char != "_":
                flags &= (self.lengths <= offset) | (self.characters[:, offset] == ord(char))
        return flags

    def tokens_for(self, units: Flags, begun: bytes) -> Flags:
        """The tokens that write one of the units, or go on with a character that is `begun`."""
        flags = (
            np.zeros(self.vocab_size, bool)
            if begun
            else np.append(units, False)[self._unit_of_token]
        )
        if self.spells_bytes:
            ids, firsts, ends = self._fragment_ranges(begun)
            before = np.concatenate([[0], np.cumsum(units & (self.lengths == 1))])
            flags[ids] = before[ends] > before[firsts]
        return flags

    def _find_fragment_ranges(self, begun: bytes) -> NDArray[np.int64]:
        """The units that open with some bytes stand together, since UTF-8 sorts as text does."""
        spellings = self.unit_pieces.spellings
        rows = [
            (
                id,
                bisect_left(spellings, begun + part),
                bisect_left(spellings, begun + part + b"\xff"),
            )
            for id, part in self._fragments.items()
        ]
        return np.array(rows).T

    def spell(self, text: str) -> tuple[int, ...]:
        """The tokens for a text, less word starts and what the vocabulary lacks."""
        ids, unknown = self.tokenizer.encode_checked(text)
        if unknown:
            ids = self.tokenizer.encode("".join(char for char in text if char not in unknown))
        return tuple(id for id in ids if self.tokens.spellings[id] not in (b"", b"\xff"))

    def line_ends(self, line_id: int | None) -> set[tuple[int, ...]]:
        """The ways to end a line: a mark, a break, or both. In the lines format, its token."""
        if line_id is not None:
            return {(line_id,)}
        newline, spelled = self.spell("\n"), [self.spell(mark) for mark in _MARKS]
        return {ending for mark in (*spelled, ()) for ending in (mark, mark + newline) if ending}
