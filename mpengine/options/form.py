"""The options of a lyric form."""

import base64
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from mpengine.options.base import COMPOSED, Options, Typed, option

MOST_FORM_LINES = 1000
MOST_LINE_CHARACTERS = 200
MOST_SONG_CHARACTERS = 100_000
MOST_MELODY_CHARACTERS = 8_000_000  # MusicXML as text, and anything else in base64
MOST_AVOIDED_CHARACTERS = 50_000_000
SONG_BREAK = "\f"  # between the songs of avoid_copying
_MOST_WORD_CHARACTERS = 50

_LIST_SEPARATOR = re.compile(r"[\s,，、;；/]+")
# A space separates words, except after an ASCII character: an English ban may be several words.
_WORD_SEPARATOR = re.compile(r"[,，、;；\n]|(?<![ -~]) +")
_TITLE_AFTER_TUNE = re.compile(r"[·・•‧]\s*(\w[^》]*)")


def _split(value: Any, separator: re.Pattern[str]) -> list[str]:
    """The entries of a list, which may have been typed as one string."""
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    items = value if is_list else [value]
    parts = (part.strip() for item in items for part in separator.split(str(item)))
    return [part for part in parts if part]


def _parse_lengths(value: Any) -> list[str]:
    """NFKC turns full-width digits into plain ones, which pydantic then reads as numbers."""
    return [unicodedata.normalize("NFKC", part) for part in _split(value, _LIST_SEPARATOR)]


def _parse_words(value: Any) -> list[str]:
    return _split(value, _WORD_SEPARATOR)


def _parse_scheme(value: Any) -> str:
    """Capital letters for the rhymes, and a small x for a free line."""
    letters = unicodedata.normalize("NFKC", "".join(_split(value, _LIST_SEPARATOR)))
    if not re.fullmatch("[A-Za-z]+", letters):
        raise ValueError(f"rhyme_scheme must be letters such as AABA, not {value!r:.40}")
    if len(letters) > MOST_FORM_LINES:
        raise ValueError(f"rhyme_scheme may have {MOST_FORM_LINES} letters, not {len(letters)}")
    return letters.upper().replace("X", "x")


def _parse_melody(value: Any) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _parse_songs(value: Any) -> Any:
    """One string, which `replace` passes on as it is, so that its hash is computed once."""
    if isinstance(value, list | tuple) and all(isinstance(song, str) for song in value):
        value = SONG_BREAK.join(value)
    if isinstance(value, str) and len(value) > MOST_AVOIDED_CHARACTERS:
        raise ValueError(f"avoid_copying may have {MOST_AVOIDED_CHARACTERS:,} characters")
    return value


if TYPE_CHECKING:

    class Parsed[Given, Stored]:
        """Tells a type checker that a field takes one type and then holds another."""

        def __set__(self, instance: object, value: Given) -> None: ...

        def __get__(self, instance: object, owner: object) -> Stored: ...

    type Lengths = Parsed[Sequence[int] | int | str | None, tuple[int, ...]]
    type Words = Parsed[Sequence[str] | str | None, tuple[str, ...]]
    type Melody = Parsed[bytes | str | None, str | None]
    type Songs = Parsed[Sequence[str] | str | None, str | None]
else:
    Length = Annotated[int, Field(ge=1, le=MOST_LINE_CHARACTERS)]
    Lengths = Annotated[tuple[Length, ...], BeforeValidator(_parse_lengths)]
    Word = Annotated[str, Field(max_length=_MOST_WORD_CHARACTERS), COMPOSED]
    Words = Annotated[tuple[Word, ...], BeforeValidator(_parse_words)]
    MelodyText = Annotated[str, Field(max_length=MOST_MELODY_CHARACTERS)]
    Melody = Annotated[MelodyText | None, BeforeValidator(_parse_melody)]
    Songs = Annotated[str | None, BeforeValidator(_parse_songs)]

Scheme = Annotated[str, BeforeValidator(_parse_scheme)]


class Form(Options):
    """The lyric form. A line is one phrase, and its length counts Han characters."""

    HEADINGS: ClassVar = {
        "structure": "Songs and melodies",
        "line_lengths": "Lines and rhymes",
        "acrostic": "Your own words",
    }

    theme: Typed | None = option(None, "what it is about, such as 故乡", max_length=200)
    tune: Typed | None = option(
        None, "a 词牌, or 五绝, 七绝, 五律 or 七律; `mpengine tunes` lists them", max_length=50
    )
    couplet: Typed | None = option(
        None, "a first line (上联), to write the second for", max_length=400
    )
    tones: Typed | None = option(
        None, "a pattern such as 中仄平平仄，or 0243 in Cantonese", max_length=MOST_SONG_CHARACTERS
    )
    script: Literal["simplified", "traditional"] | None = option(
        None, "of the output (default: the input's)"
    )
    line_candidates: int = option(8, "lines drawn for each that is kept", ge=1, le=64)

    structure: Typed | None = option(
        None, "a usual shape of a song: pop, ballad, folk, gufeng or short", max_length=50
    )
    like: Typed | None = option(
        None,
        "a song, as text or LRC, whose lines, rhymes and repeats to take",
        max_length=MOST_SONG_CHARACTERS,
    )
    melody: Melody = option(None, "a MIDI or MusicXML file whose notes the words fit")
    melody_track: Typed | None = option(
        None, "the track or part to sing, by number or name (default: found)", max_length=100
    )
    language: Literal["mandarin", "cantonese"] = option("mandarin", "for rhymes and a melody")

    line_lengths: Lengths = option((), "such as 7,7,5,5", max_length=MOST_FORM_LINES)
    rhyme_scheme: Scheme | None = option(None, "such as AABA; x is a free line")
    rhyme: Typed | None = option(
        None, "the first rhyme: a class (江阳), a final (ang) or a character"
    )
    rhyme_book: Typed | None = option(
        None, "十三辙, 平水韵, 词林正韵 or 中华新韵 (default: the form's own)", max_length=50
    )
    rhyme_depth: int = option(1, "syllables that rhyme at the end of a line; 2 is 双押", ge=1, le=2)
    max_line_repeats: int | None = option(None, "times that a line may come back", ge=0)

    acrostic: Typed | None = option(
        None, "each line's first character (藏头)", max_length=MOST_FORM_LINES
    )
    template: Typed | None = option(
        None, "a text with _ for each character to fill", max_length=MOST_SONG_CHARACTERS
    )
    include_words: Words = option((), "words that must appear", max_length=100)
    ban_words: Words = option((), "words that must not", max_length=2000)
    avoid_copying: Songs = option(
        None, "songs never to copy 7 characters in a row from: a file or folder; may be repeated"
    )

    @model_validator(mode="before")
    @classmethod
    def _take_theme_from_title(cls, values: Any) -> Any:
        """A 词 is headed with its tune and its subject, as in 水调歌头·中秋."""
        if not isinstance(values, dict) or "theme" in values:
            return values
        title = _TITLE_AFTER_TUNE.search(str(values.get("tune")))
        return values | {"theme": title[1].strip()} if title else values

    @property
    def has_lines(self) -> bool:
        """The form shapes lines. Bans and a limit on repeats do not: they work on any text."""
        shaping = (
            self.line_lengths,
            self.rhyme_scheme,
            self.rhyme,
            self.acrostic,
            self.include_words,
            self.rhyme_depth > 1,
        )
        texts = (self.tune, self.couplet, self.tones, self.structure, self.melody)
        return any(shaping) or any(texts) or self.template is not None or self.like is not None

    @property
    def asks_for_song(self) -> bool:
        """The model must be told of the form. Bans alone need no telling."""
        return self.has_lines or bool(self.theme)
