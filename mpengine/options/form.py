"""The options of a lyric form."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
)

from mpengine.options.base import COMPOSED, Options, Typed, option

MOST_FORM_LINES = 1000
MOST_LINE_CHARACTERS = 200
MOST_SONG_CHARACTERS = 100_000

_SEPARATOR = re.compile(r"[\s,，、;；/]+")
_WORD_SEPARATOR = re.compile(r"[,，、;；\n]|(?<![ -~]) +")  # a space may lie within an English ban


def _split(value: Any, separator: re.Pattern[str]) -> list[str]:
    """A list may be typed as one string."""
    items = value if isinstance(value, list | tuple) else [value]
    return [part.strip() for item in items for part in separator.split(str(item)) if part.strip()]


def _lengths(value: Any) -> list[str]:
    return [unicodedata.normalize("NFKC", part) for part in _split(value, _SEPARATOR)]


def _scheme(value: Any) -> str:
    letters = unicodedata.normalize("NFKC", "".join(_split(value, _SEPARATOR)))
    if not re.fullmatch("[A-Za-z]+", letters):
        raise ValueError(f"rhyme_scheme must be letters such as AABA, not {value!r:.40}")
    return letters.upper().replace("X", "x")


Length = Annotated[int, Field(ge=1, le=MOST_LINE_CHARACTERS)]
Lengths = Annotated[tuple[Length, ...], BeforeValidator(_lengths)]
Word = Annotated[str, Field(max_length=50), COMPOSED]
Words = Annotated[tuple[Word, ...], BeforeValidator(lambda value: _split(value, _WORD_SEPARATOR))]


class Form(Options):
    """The lyric form. A line is one phrase, and its length counts Han characters."""

    line_lengths: Lengths = option((), "such as 7,7,5,5", max_length=MOST_FORM_LINES)
    rhyme_scheme: Annotated[str, BeforeValidator(_scheme)] | None = option(
        None, "such as AABA; x is a free line"
    )
    rhyme: Typed | None = option(
        None, "the first rhyme: a class (江阳), a final (ang) or a character"
    )
    acrostic: Typed | None = option(None, "each line's first character", max_length=MOST_FORM_LINES)
    template: Typed | None = option(
        None, "a text with _ for each character to fill", max_length=MOST_SONG_CHARACTERS
    )
    like: Typed | None = option(
        None, "a song whose line lengths and rhyme pattern to take", max_length=MOST_SONG_CHARACTERS
    )
    include_words: Words = option((), "words that must appear", max_length=100)
    ban_words: Words = option((), "words that must not", max_length=2000)
    line_candidates: int = option(8, "lines drawn for each that is kept", ge=1, le=64)
    max_line_repeats: int | None = option(None, "times that a line may come back", ge=0)

    @property
    def has_lines(self) -> bool:
        """Bans and a limit on repeats also work on a text of any shape."""
        shaping = (
            self.line_lengths,
            self.rhyme_scheme,
            self.rhyme,
            self.acrostic,
            self.include_words,
        )
        return any(shaping) or self.template is not None or self.like is not None
