"""Judging a poem's lengths, tones and repeats against a metre, and its rhymes through `rhymes`.

Any reading of a character counts. A blank is a character not yet written, and breaks no rule.
"""

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check.alignment import Shape, align, with_gap_moved
from mpengine.lyrics.check.rhymes import judge_rhymes
from mpengine.lyrics.check.sheet import Sheet
from mpengine.lyrics.check.typed import Body
from mpengine.lyrics.rhyme import LEVEL, book_of_form
from mpengine.lyrics.script import to_simplified
from mpengine.lyrics.verse.metre import (
    TONE_OF_SIGN,
    Licence,
    Metre,
    Phrase,
    fit_rhymes_to_book,
    is_required,
    risks_lone_level,
)
from mpengine.options import Form


def judge(body: Body, metre: Metre, form: Form, is_verse: bool = True) -> Sheet:
    book = book_of_form(form, metre.rhyme_book)
    metre = fit_rhymes_to_book(metre, book)
    movable = frozenset(
        index for index, phrase in enumerate(metre.phrases) if phrase.is_break_movable
    )
    lines, cost = align(body.spans, Shape(metre.lengths, movable, allows_extra_breaks=is_verse))
    sheets = [Sheet(body, metre, book, each) for each in with_gap_moved(lines, metre.lengths)]
    for sheet in sheets:
        sheet.fitting_cost += cost
        _judge_sheet(sheet, form)
    return min(sheets, key=lambda sheet: len(sheet.faults()))


def _judge_sheet(sheet: Sheet, form: Form) -> None:
    judge_lengths(sheet)
    for number, phrase in sheet.whole_phrases():
        _judge_tones(sheet, number, phrase)
        _judge_repeats(sheet, number, phrase)
    judge_rhymes(sheet, form)
    _judge_second_line(sheet)


def judge_lengths(sheet: Sheet) -> None:
    for number, line in enumerate(sheet.lines):
        wanted = None if line.phrase is None else sheet.metre.phrases[line.phrase].length
        if wanted is None:
            sheet.note("extra_phrase", "fault", number)
        elif not line.span:
            sheet.note("missing_phrase", "fault", number, expected=wanted)
        elif len(line.span) != wanted:
            sheet.note("length", "fault", number, expected=wanted, found=len(line.span))
        elif line.is_break_moved:
            sheet.note("moved_break", "doubt", number, wanted - 1)


def _can_be(sheet: Sheet, char: str, tone: str) -> bool:
    return tone in (sheet.tones_of(char) or (tone,))


def _keeps(sheet: Sheet, text: str, signs: str) -> bool:
    pairs = zip(text, signs, strict=True)
    return all(_can_be(sheet, char, sign) for char, sign in pairs if is_required(sign))


def _may_take(sheet: Sheet, number: int, licence: Licence) -> bool:
    if not _keeps(sheet, sheet.texts[number], licence.tones):
        return False
    if licence.rescue is None:
        return True
    following = "".join(sheet.texts[number + 1 : number + 2])
    return _can_be(sheet, following[licence.rescue : licence.rescue + 1], LEVEL)


def _judge_tones(sheet: Sheet, number: int, phrase: Phrase) -> None:
    text = sheet.texts[number]
    signs = phrase.tones
    if not _keeps(sheet, text, signs):
        licence = next((each for each in phrase.licences if _may_take(sheet, number, each)), None)
        if licence:
            signs = licence.tones
            sheet.note("licence", "doubt", number, found=licence.name)
    sheet.signs[number] = signs

    for place, (char, sign) in enumerate(zip(text, signs, strict=True)):
        wanted = TONE_OF_SIGN.get(sign)
        if wanted is None or char == BLANK or char in sheet.book.either_tone:
            continue
        tones = sheet.tones_of(char)
        if not tones:
            sheet.note("unknown_character", "doubt", number, place, wanted)
        elif wanted not in tones and is_required(sign):
            sheet.note("tone", "fault", number, place, wanted, tones[0])
        elif wanted not in tones:
            sheet.note("unusual_tone", "doubt", number, place, wanted, tones[0])
        elif any(reading.tone != wanted for reading in sheet.book.usual_readings(char)):
            sheet.note("two_tones", "doubt", number, place, wanted)

    is_at_risk = sheet.metre.is_regulated and risks_lone_level(signs)
    if is_at_risk and not any(_can_be(sheet, char, LEVEL) for char in (text[-5], text[-3])):
        sheet.note("lone_level", "fault", number, len(text) - 4)


def _judge_repeats(sheet: Sheet, number: int, phrase: Phrase) -> None:
    for echo in phrase.echoes:
        source = sheet.texts[sheet.line_of_phrase[echo.source]]
        if len(source) != sheet.metre.phrases[echo.source].length:
            continue
        wanted = source[echo.source_offset : echo.source_offset + echo.length]
        found = sheet.texts[number][echo.offset : echo.offset + echo.length]
        for step, pair in enumerate(zip(to_simplified(wanted), to_simplified(found), strict=True)):
            if BLANK not in pair and pair[0] != pair[1]:
                is_fault = phrase.echoes_are_required
                place = echo.offset + step
                sheet.note("repeat", "fault" if is_fault else "doubt", number, place, wanted[step])


def _judge_second_line(sheet: Sheet) -> None:
    """A couplet's second line has none of the first's characters, and only its repeats."""
    seen = set()
    for number, phrase in sheet.whole_phrases():
        if not isinstance(phrase.parallel_to, str):
            continue
        for place, char in enumerate(sheet.texts[number]):
            if char in sheet.metre.unused:
                sheet.note("shared_character", "fault", number, place)
            elif char in seen and char != BLANK and not phrase.repeats_at(place):
                sheet.note("extra_repeat", "doubt", number, place)
            seen.add(char)
