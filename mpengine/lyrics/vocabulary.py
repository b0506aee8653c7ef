"""The tokens of a vocabulary that can fill a form's slots. Built once for each tokenizer.

Slots are filled with words: single Han characters, and the longer Han texts that are one token.

| Kind of token | Spells                                       | In Qwen's vocabulary    |
|---------------|----------------------------------------------|-------------------------|
| Word          | a word                                       | 月, 明月                |
| Fragment      | some of one character's bytes                | E6 9C                   |
| Straddler     | part of one character, and some of another   | A0 除, or 选 E6 8B      |
| Led word      | a separator's last token, and then a word    | ，在, or " 的"          |
"""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpengine.kernels.interface import Flags
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import BLANK, HAN
from mpengine.lyrics.spellings import SpellingIndex, prefix_range

MOST_CHARACTER_TOKENS = 4  # one for each byte
_LONGEST_WORD = 8
# A byte-level vocabulary can spell anything. In a blank it may write these, which every font has.
_COMMON_HAN = range(0x4E00, 0x9FA6)
_COMMON_HAN_SIZE = 3  # in bytes
_COMMON_HAN_BYTES = [*range(0xE4, 0xEA), *range(0x80, 0xC0)]  # their first bytes, and later ones
_FIRST_FRAGMENT = re.compile(rb"[\xe4-\xe9][\x80-\xbf]?")
_LATER_FRAGMENT = re.compile(rb"[\x80-\xbf]{1,2}")
_STRADDLER = re.compile(
    rb"([\x80-\xbf]{0,2})((?:[\xe4-\xe9][\x80-\xbf]{2}){0,7})([\xe4-\xe9][\x80-\xbf]?)?"
)
# A vocabulary with fewer Han words than this was not made for Chinese, and its straddlers are no
# natural way to write it: GPT-2 has 39 words, and straddlers that are scraps of a few names.
_LEAST_WORDS_FOR_STRADDLERS = 500
_MOST_PATTERNS_KEPT = 256

Indices = NDArray[np.intp]


class Straddler(NamedTuple):
    token: int
    head: bytes  # ends a character that earlier tokens began
    characters: str  # the whole ones
    tail: bytes  # begins one more


class WordTokens(NamedTuple):
    """Tokens, and the word that each one writes."""

    tokens: Indices
    words: Indices


class _Fragments(NamedTuple):
    tokens: Indices
    bounds: Indices  # for each token in turn, where the characters that it leads to start and end


class HanVocabulary:
    """Sets of words are `Flags`, with one for each entry of `words`."""

    def __init__(self, spellings: list[bytes]) -> None:
        self.spellings = spellings
        self.token_of = {spelling: token for token, spelling in enumerate(spellings)}
        self.spells_bytes = all(bytes([byte]) in self.token_of for byte in _COMMON_HAN_BYTES)
        self.word_start = self.token_of.get(b"")  # CPM's, which writes nothing

        self._straddlers: dict[int, list[Straddler]] = defaultdict(list)  # by the size of the head
        self.lead_of: dict[int, int] = {}  # for a led word's token, the token that spells its lead
        self._first_fragments: list[int] = []  # which begin a character
        self._later_fragments: list[int] = []
        word_of_token = self._sort_tokens()
        if len(word_of_token) < _LEAST_WORDS_FOR_STRADDLERS:
            self._straddlers.clear()

        characters = map(chr, _COMMON_HAN) if self.spells_bytes else ()
        plain_words = (word for token, word in word_of_token.items() if token not in self.lead_of)
        self.words = sorted({*characters, *plain_words})
        self.index_of = {word: index for index, word in enumerate(self.words)}
        self.word_tokens = self._group_by_lead(word_of_token)

        padded = np.array(self.words, f"U{_LONGEST_WORD}").view(np.uint32)
        code_points = padded.reshape(-1, _LONGEST_WORD).T  # [offset in the word, word]
        self.lengths = np.count_nonzero(code_points, axis=0).astype(np.uint8)
        self.is_character = self.lengths == 1
        self.longest_word = int(self.lengths.max(initial=1))
        self.code_points = np.ascontiguousarray(code_points[: self.longest_word])
        self.reach = self.longest_word  # the most slots that one token can touch
        for straddler in chain.from_iterable(self._straddlers.values()):
            touched = bool(straddler.head) + len(straddler.characters) + bool(straddler.tail)
            self.reach = max(self.reach, touched)

        self._encoded_words = [word.encode() for word in self.words]  # UTF-8 sorts as text does
        self._ending_with = defaultdict(list)
        for index, word in enumerate(self.words):
            self._ending_with[word[-1]].append(index)

        self.word_index = build_once(lambda: SpellingIndex(self._encoded_words))
        self.fitting = lru_cache(_MOST_PATTERNS_KEPT)(self._find_fitting)
        self._fragments_after = lru_cache(None)(self._find_fragments)  # a few hundred keys at most

    def _sort_tokens(self) -> dict[int, str]:
        """Notes the fragments, straddlers and leads, and returns the word in each other token."""
        han = f"{chr(_COMMON_HAN[0])}-{chr(_COMMON_HAN[-1])}" if self.spells_bytes else HAN
        lead_and_word = re.compile(f"([^{HAN}]*)([{han}]{{1,{_LONGEST_WORD}}})")
        word_of_token = {}
        for token, spelling in enumerate(self.spellings):
            if spelling.isascii():
                continue
            try:
                match = lead_and_word.fullmatch(spelling.decode())
            except UnicodeDecodeError:
                self._note_partial(token, spelling)
                continue
            if not match:
                continue
            lead = match[1].encode()
            if not lead:
                word_of_token[token] = match[2]
            elif lead in self.token_of:
                word_of_token[token] = match[2]
                self.lead_of[token] = self.token_of[lead]
        return word_of_token

    def _note_partial(self, token: int, spelling: bytes) -> None:
        """For a token that holds part of a character."""
        if not self.spells_bytes:
            return
        if _FIRST_FRAGMENT.fullmatch(spelling):
            self._first_fragments.append(token)
        elif _LATER_FRAGMENT.fullmatch(spelling):
            self._later_fragments.append(token)
        elif parts := _STRADDLER.fullmatch(spelling):
            head, characters, tail = parts.groups(b"")
            self._straddlers[len(head)].append(Straddler(token, head, characters.decode(), tail))

    def _group_by_lead(self, word_of_token: dict[int, str]) -> dict[int | None, WordTokens]:
        """The tokens with no lead are under None."""
        pairs: dict[int | None, list[tuple[int, int]]] = {None: []}
        for token, word in word_of_token.items():
            if word in self.index_of:
                pairs.setdefault(self.lead_of.get(token), []).append((token, self.index_of[word]))
        return {
            lead: WordTokens(*np.array(rows, np.intp).reshape(-1, 2).T.copy())
            for lead, rows in pairs.items()
        }

    def _find_fitting(self, slots: str) -> Flags:
        """The words that can fill the first of these slots."""
        flags = self.lengths <= len(slots)
        for offset, slot in enumerate(slots[: self.longest_word]):
            if slot != BLANK:
                flags &= (self.lengths <= offset) | (self.code_points[offset] == ord(slot))
        return flags

    def starting_with(self, prefix: bytes) -> slice:
        return prefix_range(self._encoded_words, prefix)

    def ending_with(self, char: str) -> list[int]:
        return self._ending_with.get(char, [])

    def can_write(self, char: str) -> bool:
        return char in self.index_of or (self.spells_bytes and bool(self.tokens_towards(char, b"")))

    def can_go_on(self, words: Flags, begun: bytes) -> bool:
        """One of the words can come next, when the bytes `begun` of a character are written."""
        if not begun:
            return bool(words.any())
        reachable = self.starting_with(begun)
        return bool((words[reachable] & self.is_character[reachable]).any())

    def tokens_towards(self, char: str, begun: bytes) -> list[int]:
        """The tokens that go on with one character, of which the bytes `begun` are written."""
        rest = char.encode()[len(begun) :]
        parts = (rest[:size] for size in range(1, len(rest) + 1))
        return [self.token_of[part] for part in parts if part in self.token_of]

    def straddlers_after(self, begun: bytes) -> list[Straddler]:
        """Those whose head ends the character of which the bytes `begun` are written."""
        missing_bytes = _COMMON_HAN_SIZE - len(begun) if begun else 0
        return self._straddlers.get(missing_bytes, [])

    def fragments_towards(self, words: Flags, begun: bytes) -> Indices:
        """The fragments that go on from the bytes `begun` towards a character among the words."""
        fragments = self._fragments_after(begun)
        # reduceat reads the place at which a range ends, so the last word needs one after it.
        characters = np.append(words & self.is_character, False)
        is_open = np.logical_or.reduceat(characters, fragments.bounds)[::2]
        return fragments.tokens[is_open]

    def _find_fragments(self, begun: bytes) -> _Fragments:
        rows = []
        for token in self._later_fragments if begun else self._first_fragments:
            words = self.starting_with(begun + self.spellings[token])
            if words.start < words.stop:
                rows.append((words.start, words.stop, token))
        table = np.array(sorted(rows), np.intp).reshape(-1, 3)  # reduceat also scans between ranges
        return _Fragments(tokens=table[:, 2], bounds=table[:, :2].ravel())
