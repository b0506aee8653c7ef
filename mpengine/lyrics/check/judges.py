"""Judging a poem's lengths, tones, rhymes and repeats against a metre.

Any reading of a character counts. A blank is a character not yet written, and breaks no rule.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check.alignment import Shape, align
from mpengine.lyrics.check.sheet import Sheet
from mpengine.lyrics.check.typed import Body
from mpengine.lyrics.rhyme import LEVEL, OBLIQUE, book_of_form
from mpengine.lyrics.script import to_simplified
from mpengine.lyrics.verse.metre import (
    TONE_OF_SIGN,
    Licence,
    Metre,
    Phrase,
    customary_classes,
    fit_rhymes_to_book,
    is_required,
    risks_lone_level,
)
from mpengine.options import Form

# A phrase that may borrow its rhyme says less about which class it is.
_VOTE, _BORROWER_VOTE = 2, 1


def judge(body: Body, metre: Metre, form: Form, is_verse: bool = True) -> Sheet:
    book = book_of_form(form, metre.rhyme_book)
    metre = fit_rhymes_to_book(metre, book)
    movable = frozenset(
        index for index, phrase in enumerate(metre.phrases) if phrase.is_break_movable
    )
    lines, cost = align(body.spans, Shape(metre.lengths, movable, allows_extra_breaks=is_verse))
    sheet = Sheet(body, metre, book, lines)
    sheet.fitting_cost += cost
    judge_lengths(sheet)
    for number, phrase in sheet.whole_phrases():
        _judge_tones(sheet, number, phrase)
        _judge_repeats(sheet, number, phrase)
    judge_rhymes(sheet, form)
    _judge_second_line(sheet)
    return sheet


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
            elif char in seen and char != BLANK and not _is_echo(phrase, place):
                sheet.note("extra_repeat", "doubt", number, place)
            seen.add(char)


def _is_echo(phrase: Phrase, place: int) -> bool:
    return any(echo.offset <= place < echo.offset + echo.length for echo in phrase.echoes)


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


def _judge_rhyme(
    sheet: Sheet, phrases: Sequence[tuple[int, Phrase]], depth: int, named: str | None
) -> None:
    """One letter's phrases, `depth` characters from their ends. Their class is the majority's."""
    endings = {}
    votes: Counter[str] = Counter()
    for number, phrase in phrases:
        text = sheet.texts[number][: -depth or None]
        if classes := _ending_classes(sheet, text, None if depth else phrase.last_tone):
            endings[number] = (phrase, len(text) - 1, classes)
            vote = _BORROWER_VOTE if phrase.may_borrow_rhyme else _VOTE
            votes.update(dict.fromkeys(classes, vote))
        elif text and text[-1] != BLANK and not phrase.last_tone:
            sheet.note("unknown_character", "doubt", number, len(text) - 1)
    if not endings:
        return
    wanted = named or max(votes, key=votes.__getitem__)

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
        if char and char in seen and not _is_echo(phrase, phrase.length - 1):
            sheet.note("repeated_rhyme", "doubt", number, len(sheet.texts[number]) - 1)
        seen.add(char)
