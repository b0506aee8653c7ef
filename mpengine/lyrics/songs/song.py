"""A song as it was read. Times are in milliseconds, with the file's offset applied."""

from typing import Literal, NamedTuple

from mpengine.lyrics.songs.syllables import Phrase, split_phrases

# Why a row of the file is not a line of the song. A note is a notice, a link, chords or the like.
type Unsung = Literal["title", "credit", "translation", "note"]


class TimedWord(NamedTuple):
    text: str
    start: int
    end: int | None


class Line(NamedTuple):
    """One sung line. A line that is sung twice is there twice."""

    text: str  # without tags, labels or repeat marks
    start: int | None = None
    end: int | None = None
    words: tuple[TimedWord, ...] = ()  # if the file times each word
    singer: str | None = None  # in a duet
    translation: str | None = None

    def phrases(self) -> list[Phrase]:
        """The parts between the line's pauses. Each is one line of a form."""
        return split_phrases(self.text)


class Stanza(NamedTuple):
    heading: str | None  # such as 副歌 or Verse 1, without its brackets
    lines: tuple[Line, ...]  # none, if the heading stands alone


class Credit(NamedTuple):
    role: str
    name: str


class Song(NamedTuple):
    title: str | None
    credits: tuple[Credit, ...]
    stanzas: tuple[Stanza, ...]
    tags: dict[str, str]  # LRC's header, such as ti, ar and offset
    passed_over: tuple[tuple[Unsung, str], ...]  # each row that is not sung: why, and its text

    def lines(self) -> list[Line]:
        """In the order sung."""
        return [line for stanza in self.stanzas for line in stanza.lines]

    def phrases(self) -> list[Phrase]:
        return [phrase for line in self.lines() for phrase in line.phrases()]
