"""Couplets (对联): what a first line asks of its second."""

import re
from collections.abc import Sequence

from mpengine.errors import InputError
from mpengine.lyrics.characters import HAN
from mpengine.lyrics.pattern import Echo
from mpengine.lyrics.rhyme import LEVEL, OBLIQUE, RhymeBook
from mpengine.lyrics.script import variants
from mpengine.lyrics.verse.metre import (
    FREE,
    OPPOSITE,
    PREFERRED,
    Metre,
    Phrase,
    settle_repeated_tones,
)
from mpengine.options import MOST_LINE_CHARACTERS

COUPLET = "对联"
COUPLET_BOOK = "平水韵"
LINE_LABEL = re.compile(r"[上下][联聯][^\S\n]*[:：]")

_CLAUSE = re.compile(f"([{HAN}]+)([^{HAN}]*)")
_NOT_A_BREAK = re.compile("[\"'“”‘’「」『』《》]")
_FULL_WIDTH = str.maketrans(",;:?!.", "，；：？！。")
_REGULATED_LENGTHS = (5, 7)


def couplet_metre(first_line: str, book: RhymeBook) -> Metre:
    line = _NOT_A_BREAK.sub("", LINE_LABEL.sub("", first_line)).strip()
    clauses = _CLAUSE.findall(line)
    if not clauses or re.search(r"\w", re.sub(f"[{HAN}]", "", line)):
        raise InputError(f"the couplet {first_line!r:.60} must be Han characters and punctuation")
    texts = [text for text, _ in clauses]
    if max(map(len, texts)) > MOST_LINE_CHARACTERS:
        raise InputError(f"a couplet's clause may have {MOST_LINE_CHARACTERS} characters")

    phrases = []
    for index, ((text, mark), echoes) in enumerate(zip(clauses, _repeats(texts), strict=True)):
        is_last = index == len(clauses) - 1
        mark = mark.strip().translate(_FULL_WIDTH)[:1]
        separator = (mark and "。") if is_last else mark or "，"
        tones = _opposite_tones(text, book, is_last)
        phrases.append(Phrase(tones, separator, echoes=echoes, parallel_to=text))
    unused = frozenset("".join(map(variants, "".join(texts))))
    return Metre(settle_repeated_tones(phrases), COUPLET_BOOK, (COUPLET,), unused=unused)


def whole_couplet_metre(first_line: Sequence[str], book: RhymeBook) -> Metre:
    """Both lines, given the clauses of the first, which must end on an oblique tone."""
    second = couplet_metre("，".join(first_line) + "。", book)
    first = [Phrase(FREE * len(clause), "，") for clause in first_line]
    first[-1] = Phrase(first[-1].tones[:-1] + OBLIQUE, "；\n")
    shifted = (
        phrase._replace(
            echoes=tuple(echo._replace(source=echo.source + len(first)) for echo in phrase.echoes)
        )
        for phrase in second.phrases
    )
    return second._replace(phrases=(*first, *shifted))


def _opposite_tones(clause: str, book: RhymeBook, is_last: bool) -> str:
    """Opposite at each even place and at the end. Free where the first line may have either."""
    tones = [FREE] * len(clause)
    for place in {*range(1, len(clause), 2), len(clause) - 1}:
        char = clause[place]
        if char in book.usual_tones and char not in book.either_tone:
            tone = OPPOSITE[book.usual_tones[char]]
            # Many good couplets keep to the beats of their words, and not to the even places.
            is_sure = len({reading.tone for reading in book.readings(char)}) == 1
            is_on_beat = place == len(clause) - 1 or len(clause) in _REGULATED_LENGTHS
            tones[place] = tone if is_sure and is_on_beat else PREFERRED[tone]
    if is_last:
        tones[-1] = LEVEL
        if len(clause) in _REGULATED_LENGTHS and tones[-2] in (LEVEL, PREFERRED[LEVEL]):
            tones[-3] = PREFERRED[OBLIQUE]  # or the line would end on three level tones
    return "".join(tones)


def _repeats(clauses: Sequence[str]) -> list[tuple[Echo, ...]]:
    first_places: dict[str, tuple[int, int]] = {}
    repeats = []
    for index, clause in enumerate(clauses):
        sources = [
            first_places.setdefault(char, (index, place)) for place, char in enumerate(clause)
        ]
        repeats.append(
            tuple(
                Echo(place, 1, *source)
                for place, source in enumerate(sources)
                if source != (index, place)
            )
        )
    return repeats
