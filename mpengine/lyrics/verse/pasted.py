"""Patterns as the manuals print them: 中仄平平仄，平平仄仄平（韵）。 or ⊙●○○●，○○●●△。"""

import re
from collections.abc import Iterator

from mpengine.errors import InputError
from mpengine.lyrics.characters import han_only
from mpengine.lyrics.pattern import Echo
from mpengine.lyrics.rhyme import LEVEL, OBLIQUE
from mpengine.lyrics.script import to_simplified
from mpengine.lyrics.verse.metre import (
    FREE,
    Metre,
    Phrase,
    laid_out,
    rhyme_letter,
    settle_repeated_tones,
)
from mpengine.lyrics.verse.table import TUNE_BOOK
from mpengine.options import MOST_FORM_LINES, MOST_LINE_CHARACTERS

# The strokes are 龙榆生's signs. 上, 去 and 入 are the oblique tones.
_TONE_OF_MARK = {
    **dict.fromkeys("平○〇◯－-—", LEVEL),
    **dict.fromkeys("仄上去入●│｜|丨", OBLIQUE),
    **dict.fromkeys("中⊙◎☉◉◐◑＋+", FREE),
}
_TONE_OF_RHYME_MARK = {"△": LEVEL, "▲": OBLIQUE}
_NOTE_WORDS = "韵句读豆逗叠叶协换"
_COUNTS = "一二三四五六七八九"
_NOTATION = set("".join([*_TONE_OF_MARK, *_TONE_OF_RHYME_MARK, _NOTE_WORDS]))

_STANZA_LABEL = re.compile(r"[上下前后][阕阙片段][:：]?")
_TOKEN = re.compile(
    rf"""
    (?P<free>[（(][平仄][)）])                        # as 王力 marks a place that may have either
    | [（(\[【〔](?P<note>[^)）\]】〕\n]{{,20}})[)）\]】〕]
    | (?P<words>[二三四]?(?:[换叶协叠][平仄](?=\W|$|[韵叶])|叠[{_COUNTS}]字|[{_NOTE_WORDS}])+)
    | (?P<stanza>\n\s*\n|[/‖#]+)
    | (?P<mark>[，,、。.；;？?！!\n])
    | (?P<space>[^\S\n]+)
    | (?P<sign>.)
    """,
    re.VERBOSE,
)
_STOPS = "。.？?！!"


class _Reader:
    """Takes a pattern's tokens in order. A phrase stays open for notes until the next place."""

    def __init__(self) -> None:
        self.phrases: list[Phrase] = []
        self._tones = ""
        self._letter_of_tone: dict[str | None, str] = {}
        self._letters: list[str] = []

    def add_place(self, tone: str) -> None:
        self._tones += tone

    def end_phrase(self, mark: str = "") -> None:
        if self._tones:
            self.phrases.append(Phrase(self._tones, "，", may_borrow_rhyme=True))
            self._tones = ""
        if mark and self.phrases and not self.phrases[-1].separator.endswith("\n"):
            self._change(separator=mark)

    def add_note(self, note: str) -> None:
        # 叠句 rhymes if the phrase that it repeats does.
        if re.search("[韵叶协换叠]", note):
            self.end_phrase("。")
            if "叠" in note:
                self._repeat(note)
            if "叠句" not in note or self.phrases[-2].letter:
                self._rhyme(note)
        elif re.search("[句读豆逗]", note):
            self.end_phrase("，" if "句" in note else "、")

    def _change(self, **fields: object) -> None:
        self.phrases[-1] = self.phrases[-1]._replace(**fields)  # type: ignore[arg-type]

    def _rhyme(self, note: str) -> None:
        """韵 keeps to the last rhyme on its side, 换 starts one, and 叶 may cross sides."""
        if not self.phrases:
            raise InputError(f"tones: {note} comes before any tone")
        tone = self.phrases[-1].last_tone
        letter = self._letter_of_tone.get(tone)
        if named := re.search("[A-Z]", note):
            letter = named[0]
        elif re.search("[叶协叠]", note) and self._letters:
            letter = letter or self._letters[-1]
        elif letter is None or "换" in note:
            letter = rhyme_letter(len(set(self._letters)))
        self._letter_of_tone[tone] = letter
        self._letters.append(letter)
        self._change(letter=letter)

    def _repeat(self, note: str) -> None:
        """叠 repeats the end of the phrase before. 叠韵 between equal phrases is only the rhyme."""
        if len(self.phrases) < 2:
            raise InputError("tones: 叠 has no phrase before it to repeat")
        before = self.phrases[-2].length
        own = self.phrases[-1].length
        length = min(before, own)
        if counted := re.search(f"([{_COUNTS}])字", note):
            length = min(length, _COUNTS.index(counted[1]) + 1)
        elif "叠韵" in note and own >= max(before, 3):
            length = 1
        self._change(echoes=(Echo(own - length, length, len(self.phrases) - 2, before - length),))


def _pattern_lines(text: str) -> Iterator[str]:
    """Without a title, or the lines of an example, which people paste along with the pattern."""
    for line in _STANZA_LABEL.sub("\n\n", to_simplified(text)).splitlines():
        if 2 * sum(char in _NOTATION for char in line) <= len(han_only(line)) > 0:
            continue
        # Spaces end phrases only where nothing else does, and not between every two signs.
        is_spaced_out = not re.search(r"\S\S", line) or re.search("[，,、。；;]", line)
        yield re.sub(r"\s", "", line) if is_spaced_out else line


def pasted_metre(text: str, names: tuple[str, ...] = ()) -> Metre:
    reader = _Reader()
    previous = ""
    for token in _TOKEN.finditer("\n".join(_pattern_lines(text))):
        sign = token["sign"]
        if token["free"]:
            reader.add_place(FREE)
        elif sign in _TONE_OF_MARK:
            reader.add_place(_TONE_OF_MARK[sign])
        elif sign in _TONE_OF_RHYME_MARK:
            if previous not in (LEVEL, OBLIQUE):  # among circles it is a place, after words a mark
                reader.add_place(_TONE_OF_RHYME_MARK[sign])
            reader.add_note("韵")
        elif sign:
            if sign.isprintable() and sign not in "{}｛｝":  # braces only mark parallel phrases
                raise InputError(f"tones has {sign!r}, which is no tone, mark or note of a pattern")
        elif token["stanza"]:
            reader.end_phrase("。\n\n")
        elif token["mark"] and token[0] != "\n":
            reader.end_phrase("。" if token[0] in _STOPS else "、" if token[0] == "、" else "，")
        else:
            reader.add_note(token["note"] or token["words"] or "")
            if token["note"] is None:
                reader.end_phrase()
        previous = token[0]
    reader.end_phrase()

    phrases = reader.phrases
    if not phrases:
        raise InputError(f"tones {text!r:.40} is no pattern, such as 中仄平平仄，平平仄仄平（韵）")
    if (
        len(phrases) > MOST_FORM_LINES
        or max(each.length for each in phrases) > MOST_LINE_CHARACTERS
    ):
        raise InputError(
            f"tones may have {MOST_FORM_LINES} phrases of {MOST_LINE_CHARACTERS} characters"
        )
    return Metre(laid_out(settle_repeated_tones(phrases)), TUNE_BOOK, names)


def spell_metre(metre: Metre) -> str:
    """In a notation that `pasted_metre` reads, with the letter of each rhyme in its note."""
    text = ""
    for phrase in metre.phrases:
        repeated = sum(echo.length for echo in phrase.echoes)
        note = "" if not phrase.letter else "韵" if phrase.rhyme_is_required else "宜韵"
        if repeated:
            note = "叠" if repeated == phrase.length else f"叠{_COUNTS[repeated - 1]}字"
        note += phrase.letter or ("句" if repeated else "")
        text += phrase.tones + (note and f"（{note}）") + phrase.separator
    return text
