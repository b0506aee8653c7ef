"""Judging a poem's rhymes. An ending may take whichever of its readings rhymes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check.sheet import Sheet
from mpengine.lyrics.rhyme import OBLIQUE, RhymeBook
from mpengine.lyrics.verse.metre import Phrase, customary_classes
from mpengine.options import Form


class _Ending(NamedTuple):
    phrase: Phrase
    place: int
    classes: list[str]


def judge_rhymes(sheet: Sheet, form: Form) -> None:
    partners = defaultdict(list)
    for number, phrase in sheet.phrases():
        if phrase.letter:
            partners[phrase.letter].append((number, phrase))
    named = sheet.book.named_class(form.rhyme) if form.rhyme else None
    for phrases in partners.values():
        for depth in range(form.rhyme_depth):
            _judge_rhyme(sheet, phrases, depth, None if depth else named)
        if sheet.metre.names:  # songs come back to a word as they please
            _judge_repeated_rhymes(sheet, phrases)
        named = None


def _ending_classes(sheet: Sheet, text: str, tone: str | None) -> list[str]:
    """Those of its readings with the tone that is wanted, if it has any."""
    readings = sheet.book.ending_readings(text.rpartition(BLANK)[2])
    fitting = [reading for reading in readings if reading.tone == tone] or readings
    return list(dict.fromkeys(reading.rhyme_class for reading in fitting))


def _likeliest_class(book: RhymeBook, endings: Sequence[_Ending]) -> str:
    """That which most endings have or may borrow; then that which most have; then the first."""
    having = Counter(name for ending in endings for name in ending.classes)

    def fitting(name: str) -> int:
        near = book.neighbours(name)
        borrowing = sum(
            ending.phrase.may_borrow_rhyme
            and name not in ending.classes
            and not near.isdisjoint(ending.classes)
            for ending in endings
        )
        return having[name] + borrowing

    return max(having, key=lambda name: (fitting(name), having[name]))


def _judge_rhyme(
    sheet: Sheet, phrases: Sequence[tuple[int, Phrase]], depth: int, named: str | None
) -> None:
    """One letter's phrases, `depth` characters from their ends."""
    endings = {}
    for number, phrase in phrases:
        text = sheet.texts[number][: -depth or None]
        if classes := _ending_classes(sheet, text, None if depth else phrase.last_tone):
            endings[number] = _Ending(phrase, len(text) - 1, classes)
        elif text and text[-1] != BLANK and not phrase.last_tone:
            sheet.note("unknown_character", "doubt", number, len(text) - 1)
    if not endings:
        return
    wanted = named or _likeliest_class(sheet.book, [*endings.values()])

    for number, (phrase, place, classes) in endings.items():
        near = [name for name in classes if name in sheet.book.neighbours(wanted)]
        found = wanted if wanted in classes else (near or classes)[0]
        if not depth:
            sheet.rhyme_classes[number] = found
        if found == wanted:
            continue
        if near and phrase.may_borrow_rhyme:
            sheet.note("near_rhyme", "doubt", number, place, wanted, found)
        elif phrase.rhyme_is_required:
            sheet.note("rhyme", "fault", number, place, wanted, found)
        else:
            sheet.note("unusual_rhyme", "doubt", number, place, wanted, found)

    number, (phrase, place, _) = next(iter(endings.items()))
    if phrase.last_tone == OBLIQUE and wanted not in customary_classes(sheet.metre, sheet.book):
        sheet.note("customary_rhyme", "doubt", number, place, sheet.metre.oblique_rhymes)


def _judge_repeated_rhymes(sheet: Sheet, phrases: Sequence[tuple[int, Phrase]]) -> None:
    seen = set()
    for number, phrase in phrases:
        char = sheet.texts[number][-1:].strip(BLANK)
        if char and char in seen and not phrase.repeats_at(phrase.length - 1):
            sheet.note("repeated_rhyme", "doubt", number, len(sheet.texts[number]) - 1)
        seen.add(char)
