"""A text with no lines to fill: its banned words, repeated lines, copied runs and script."""

import codecs
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from mpengine.kernels.masks import TokenMask, pack_mask
from mpengine.lyrics.bans import BannedWords
from mpengine.lyrics.characters import han_only
from mpengine.lyrics.conversion import release_converted
from mpengine.lyrics.copying import CopiedRuns, CopyGuard
from mpengine.lyrics.masks import MOST_MASKS_KEPT, without_tokens
from mpengine.lyrics.repeats import LineHistory
from mpengine.lyrics.script import Script
from mpengine.lyrics.spellings import SpellingIndex

_MOST_COMPLETIONS_KEPT = 2048  # every remembered line, with and without a space before it
_LATER_BYTES = range(0x80, 0xC0)  # of a character in UTF-8


class FreeTextMasks:
    """The masks for one list of banned words. They are shared, so nobody may change them."""

    def __init__(
        self, bans: BannedWords, tokens: SpellingIndex, vocab_size: int, adds_spaces: bool
    ) -> None:
        self.bans = bans
        self._tokens = tokens
        self._adds_spaces = adds_spaces
        everything = pack_mask(np.ones(vocab_size, bool))
        self._without_whole_words = without_tokens(everything, bans.found_in(tokens))
        self._tokens_writing = lru_cache(_MOST_COMPLETIONS_KEPT)(self._find_tokens_writing)
        self.after_partial_match = lru_cache(MOST_MASKS_KEPT)(self._after_partial_match)

    def _after_partial_match(self, partial_match: bytes) -> TokenMask:
        return self.without(self._without_whole_words, self.bans.completions(partial_match))

    def without(self, mask: TokenMask, texts: Iterable[bytes]) -> TokenMask:
        """The mask, less the tokens that would write any of the texts."""
        return without_tokens(mask, [t for text in texts for t in self._tokens_writing(text)])

    def _find_tokens_writing(self, text: bytes) -> list[int]:
        tokens = self._tokens.starting_with(text)
        if self._adds_spaces and text.startswith(b" ") and text != b" ":
            return tokens + self._tokens.starting_with(text[1:])  # decoding will add the space
        return tokens


class CopyingTokens:
    """The tokens of one vocabulary that would complete a run of the songs not to copy."""

    def __init__(self, runs: CopiedRuns, spellings: list[bytes], index: SpellingIndex) -> None:
        self.runs = runs
        self._index = index
        texts = [spelling.decode(errors="ignore") for spelling in spellings]
        self._guard = CopyGuard(runs, texts)
        self._straddlers = {  # which end one character, and hold more
            token: spelling
            for token, spelling in enumerate(spellings)
            if spelling[:1] and spelling[0] in _LATER_BYTES and han_only(texts[token])
        }

    def after(self, tail: str, begun: bytes) -> list[int]:
        """`begun` holds the bytes of a character that is partly written."""
        tokens = self._guard.banned(tail)
        if not begun:
            return tokens
        for char in map(str.encode, self.runs.next_characters(tail)):
            if char.startswith(begun):
                tokens += self._index.starting_with(char.removeprefix(begun))
        for token, spelling in self._straddlers.items():
            if self.runs.first_in(tail + (begun + spelling).decode(errors="ignore")):
                tokens.append(token)
        return tokens


class FreeTextConstraint(NamedTuple):
    """A `Constraint` with no lines to fill, so it never finishes the text."""

    masks: FreeTextMasks
    history: LineHistory
    copying: CopyingTokens | None = None
    script: Script | None = None  # of the output. None leaves it to the model
    partial_match: bytes = b""  # of a banned word
    tail: str = ""  # the last characters, which a copied run could go on from
    begun: bytes = b""  # of a character that is partly written, while copying is avoided
    unconverted: bytes = b""

    @property
    def is_finished(self) -> bool:
        return False

    @property
    def lines_written(self) -> int:
        return 0

    @property
    def has_choice(self) -> bool:
        return True

    @property
    def is_prompting(self) -> bool:
        return False

    @property
    def forced_token(self) -> int | None:
        return None

    @property
    def held_text(self) -> bytes:
        if not self.script:
            return b""
        return release_converted(self.unconverted, self.script, is_last=True)[0]

    def for_candidate(self, number: int) -> Self:
        return self

    def last_line_cost(self) -> float:
        return 0.0

    def allowed(self) -> TokenMask:
        completions = self.history.completions()
        if not self.history.current:  # a line is the same line after a space
            completions += [b" " + line for line in completions]
        mask = self.masks.without(self.masks.after_partial_match(self.partial_match), completions)
        if self.copying:
            return without_tokens(mask, self.copying.after(self.tail, self.begun))
        return mask

    def after(self, token: int, piece: bytes) -> tuple[Self, bytes]:
        following = self._replace(
            history=self.history.after(piece),
            partial_match=self.masks.bans.partial_match(self.partial_match + piece),
        )
        if self.copying:
            pending = self.begun + piece
            text, size = codecs.utf_8_decode(pending, "ignore", False)
            tail = self.copying.runs.after(self.tail, text)
            following = following._replace(tail=tail, begun=pending[size:])
        if self.script:
            piece, held = release_converted(self.unconverted + piece, self.script, is_last=False)
            following = following._replace(unconverted=held)
        return following, piece
