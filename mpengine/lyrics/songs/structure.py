"""Gathering the sung rows of a file into stanzas, with their headings, singers and repeats."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from mpengine.lyrics.characters import HAN
from mpengine.lyrics.songs import labels
from mpengine.lyrics.songs.labels import CHORD, REPEAT_SIGNS, TIMES, TONE_MARKS
from mpengine.lyrics.songs.singers import Singers
from mpengine.lyrics.songs.song import Line, Stanza, TimedWord
from mpengine.lyrics.songs.timing import RepeatAllowance, Row

_SIGNS = tuple(REPEAT_SIGNS)
_SIGN = f"[{re.escape(REPEAT_SIGNS)}]"
_REPEAT_WORD = "(?:重[复複覆唱]|反[复複覆]|再唱|repeat)"
_REPEAT_REQUEST = re.compile(
    rf"(?P<before>.{{0,12}}?) ?{_REPEAT_WORD}[ :：]*(?P<after>.{{0,30}}?)"
    rf" ?(?:一[遍次]|[(（]?{TIMES}[)）]?)?",
    re.IGNORECASE,
)
# A count at the end of a line or below a stanza: ×2, (x3), （两遍）, （重复）.
_COUNT = re.compile(
    rf"(?:(?P<bracket>[(（\[]){_REPEAT_WORD}? ?|(?<![A-Za-z\d])(?=[x×*＊]))"
    rf"(?:{TIMES}|(?<=[复複覆唱t]))(?(bracket)[)）\]])$",
    re.IGNORECASE,
)
_MOST_COUNT_CHARACTERS = 16
_NUMBER_WORDS = {"两": 2, "兩": 2, "二": 2, "三": 3, "四": 4}

_LEADING_BRACKETS = re.compile(
    r"([\[［【(（<〈〔])([^\]］】)）>〉〕]{1,40})[\]］】)）>〉〕][:：]? ?"
)
_LIST_NUMBER = re.compile(r"[(（]?\d{1,3}(?:[.．、](?! ?\d)|[)）]) ?")
# Three English words or more, in brackets after a Chinese line.
_INLINE_TRANSLATION = re.compile(
    rf"(?<=[{HAN}]) ?[(（]((?:[A-Za-z'’,.!?-]{{1,20}} ){{2,30}}[A-Za-z'’,.!?-]{{1,20}})[)）]$"
)
_BOLD = re.compile(r"\*\*(.{1,200})\*\*([:：]?)")
# Help for a performer within a line: a chord, or a character's reading.
_ANNOTATION = re.compile(
    rf"\[{CHORD}\]|(?<=[{HAN}]) ?[(（][a-zü]{{0,5}}[{TONE_MARKS}][a-zü]{{0,4}}[)）]"
)


@dataclass
class _Section:
    """A stanza while it is being read."""

    heading: str | None = None
    lines: list[Line] = field(default_factory=list)
    times: int = 1  # that it is sung


def gather_stanzas(rows: list[Row], singers: Singers, file_size: int) -> tuple[Stanza, ...]:
    reader = _StanzaReader(singers, RepeatAllowance(file_size))
    sung = [row for row in rows if not row.unsung]
    # With a blank row after every line, as web pages and end times give, blanks mean nothing.
    is_double_spaced = not any(above.text and below.text for above, below in pairwise(sung))
    for row in sung:
        if row.text:
            reader.read(row)
        else:
            reader.end_line_at(row.start)
            if not is_double_spaced:
                reader.break_stanza()
    return reader.finish()


class _StanzaReader:
    def __init__(self, singers: Singers, allowance: RepeatAllowance) -> None:
        self._singers = singers
        self._allowance = allowance
        self._stanzas: list[Stanza] = []
        self._section = _Section()
        self._singer: str | None = None
        self._passages: dict[str, list[Line]] = {}  # by repeat sign or heading
        self._open_sign: str | None = None  # of the passage that new lines belong to

    def read(self, row: Row) -> None:
        text = _ANNOTATION.sub("", row.text)
        if bold := _BOLD.fullmatch(text):
            text = bold[1] + bold[2]
        if self._read_repeat_request(text, row):
            return
        singer, text = self._singers.split(self._read_heading(text))
        self._singer = singer or self._singer

        text, times = _split_count(text)
        if text.startswith(_SIGNS) and text[0] != self._open_sign:
            self._open_sign = text[0]
            self._passages[passage_key(text[0])] = []
            text = text[1:]
        self._read_lyric(" ".join(text.strip(REPEAT_SIGNS).split()), times, row)
        if text.endswith(_SIGNS):
            self._open_sign = None

    def _read_lyric(self, text: str, times: int, row: Row) -> None:
        """For what is left of a row without its labels and repeat marks."""
        if number := _LIST_NUMBER.match(text):
            text = text[number.end() :]
        translation = row.translation
        if inline := _INLINE_TRANSLATION.search(text):
            text = text[: inline.start()]
            translation = inline[1]

        if any(map(str.isalnum, text)):
            words = _words_within(text, row)
            self._add(Line(text, row.start, row.end, words, self._singer, translation))
            self._repeat(self._section.lines[-1:], times - 1)
        elif times > 1:  # a count on a row of its own
            self._repeat(self._latest_lines(), times - 1)
        elif text:  # a rule, such as -----
            self.break_stanza()

    def end_line_at(self, time: int | None) -> None:
        """A time tag with no text is when the line above it ends."""
        lines = self._section.lines
        if lines and lines[-1].start is not None and lines[-1].end is None:
            lines[-1] = lines[-1]._replace(end=time)

    def break_stanza(self) -> None:
        if self._section.lines:  # a heading stays with the lines after a blank row
            self._close_section()

    def finish(self) -> tuple[Stanza, ...]:
        self._close_section()
        return tuple(self._stanzas)

    def _add(self, line: Line) -> None:
        self._section.lines.append(line)
        if self._open_sign:
            self._passages[passage_key(self._open_sign)].append(line)

    def _repeat(self, lines: list[Line], times: int) -> None:
        """The copies have no times, since the file gives none for them."""
        self._allowance.spend([line.text for line in lines], times)
        for line in lines * times:
            self._add(Line(line.text, singer=line.singer, translation=line.translation))

    def _latest_lines(self) -> list[Line]:
        if self._section.lines or not self._stanzas:
            return self._section.lines
        return list(self._stanzas[-1].lines)

    def _close_section(self) -> None:
        section = self._section
        self._open_sign = None
        if section.heading and section.lines:
            self._passages[passage_key(section.heading)] = section.lines.copy()
            self._repeat(section.lines, section.times - 1)
        elif section.heading:  # with no lines of its own, it is sung as it was before
            self._repeat(self._passages.get(passage_key(section.heading), []), section.times)
        if section.heading or section.lines:
            self._stanzas.append(Stanza(section.heading, tuple(section.lines)))
        self._section = _Section()

    def _read_heading(self, text: str) -> str:
        """Starts a stanza if the text opens with a heading, and returns the rest of the text."""
        heading, rest = _split_heading(text)
        if heading is None or self._singers.split(text)[0]:
            return text
        self._close_section()
        alone = heading_of_row(text)
        name, times = alone or _split_count(heading)
        self._section = _Section(name, times=times)
        return "" if alone else rest

    def _read_repeat_request(self, text: str, row: Row) -> bool:
        """Sings again what a row such as （重复＊）, Repeat *# or 重复副歌 asks for."""
        inner = labels.unbracket(text)
        request = _REPEAT_REQUEST.fullmatch(inner)
        if request:
            wanted = labels.unbracket(request["before"] + request["after"])
            times = _times_in(request) or 1
        elif inner in _SIGNS and passage_key(inner) in self._passages and not self._open_sign:
            wanted = inner  # a sign alone asks for its passage again
            times = 1
        else:
            return False
        is_heading = labels.is_heading(wanted)
        if not is_heading and not re.fullmatch(f"(?:{_SIGN}[ ,，、/]*)+", wanted):
            return False

        self.break_stanza()
        for name in [wanted] if is_heading else re.findall(_SIGN, wanted):
            lines = self._passages.get(passage_key(name))
            if not lines:
                row.unsung = "note"
                continue
            self._section.heading = self._section.heading or (name if is_heading else None)
            self._repeat(lines, times)
            self._stanzas.append(Stanza(self._section.heading, tuple(self._section.lines)))
            self._section = _Section()
        return True


def heading_of_row(text: str) -> tuple[str, int] | None:
    """If the row is only a heading, its name and how often it is sung, as in [副歌] ×2."""
    heading, rest = _split_heading(text)
    if heading is None or any(map(str.isalnum, _split_count(rest)[0])):
        return None
    return _split_count(f"{heading} {rest}".strip())


def _split_heading(text: str) -> tuple[str | None, str]:
    """Square brackets make any words a heading. Without them it must be a section's name."""
    if re.match("#{1,6} ", text) and _split_heading(text.lstrip("# "))[0]:
        text = text.lstrip("# ")
    if bracketed := _LEADING_BRACKETS.match(text):
        name = bracketed[2].strip()
        if bracketed[1] in "[［【" or labels.is_heading(name):
            return name, text[bracketed.end() :]
    name, rest = labels.split_label(text) or (text, "")
    is_verse_number = not rest and name.isdigit() and len(name) == 1
    return (name, rest) if labels.is_heading(name) or is_verse_number else (None, text)


def _split_count(text: str) -> tuple[str, int]:
    """The text without a closing count, and how many times it is sung."""
    count = _COUNT.search(text, max(len(text) - _MOST_COUNT_CHARACTERS, 0))
    if not count:
        return text, 1
    return text[: count.start()].strip(), _times_in(count) or 2


def _times_in(match: re.Match[str]) -> int | None:
    number = match["times"] or match["times_in_words"]
    return (_NUMBER_WORDS.get(number) or int(number)) if number else None


def passage_key(name: str) -> str:
    """People mix ＊ with *, and Chorus with CHORUS."""
    return name.translate(str.maketrans("＊＃＠", "*#@", " ")).lower()


def _words_within(text: str, row: Row) -> tuple[TimedWord, ...]:
    """The row's timed words, less those of a label that was taken off its front."""
    label_size = len(row.text[: max(row.text.rfind(text), 0)].replace(" ", ""))
    words = []
    for word in row.words:
        sung = word.text[label_size:]
        label_size = max(label_size - len(word.text), 0)
        if sung:
            words.append(word._replace(text=sung.strip()))
    return tuple(words)
