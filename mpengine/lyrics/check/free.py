"""Checking what is no classical form: line lengths and schemes, songs, melodies and wording."""

import math
from collections.abc import Sequence
from itertools import chain, cycle, islice

from mpengine.lyrics.arrangement import UNRHYMED, acrostic_characters
from mpengine.lyrics.characters import BLANK, han_only, is_han
from mpengine.lyrics.check.alignment import Line
from mpengine.lyrics.check.judges import judge_lengths
from mpengine.lyrics.check.rhymes import judge_rhymes
from mpengine.lyrics.check.sheet import Sheet
from mpengine.lyrics.check.typed import Body, Span, whole_body
from mpengine.lyrics.rhyme import book_of_form
from mpengine.lyrics.script import to_simplified
from mpengine.lyrics.songs import expand_template, fit_words, song_patterns
from mpengine.lyrics.verse.metre import FREE, Metre, Phrase
from mpengine.options import Form


def free_metre(body: Body, form: Form) -> Metre:
    """The form's lines, repeated to cover the poem. With no lengths, any length is right."""
    patterns = song_patterns(form)
    lengths: Sequence[int] = form.line_lengths
    if form.template is not None:
        phrases = _lines_of(whole_body(expand_template(form.template).text).lengths)
    elif patterns and not lengths:
        phrases = [
            Phrase(FREE * each.length, each.separator, each.letter, echoes=each.echoes)
            for each in patterns[0].phrases
        ]
    elif lengths:
        period = max(len(lengths), len(form.rhyme_scheme or ""))
        count = max(1, round(len(body.spans) / period)) * period
        if len(body.spans) == 1:  # typed with no marks
            count = max(count, math.ceil(body.lengths[0] / sum(lengths)) * len(lengths))
        phrases = _lines_of(list(islice(cycle(lengths), count)))
    else:
        phrases = _lines_of(body.lengths)
    book = book_of_form(form, patterns[0].rhyme_book if patterns else None)
    return Metre(with_scheme(phrases, form), book.name)


def _lines_of(lengths: Sequence[int]) -> list[Phrase]:
    return [Phrase(FREE * length, "\n") for length in lengths]


def with_scheme(phrases: Sequence[Phrase], form: Form) -> tuple[Phrase, ...]:
    """A form that repeats as stanzas has new rhymes in each, unless it names its rhyme."""
    scheme = form.rhyme_scheme or ""
    has_rhymes = scheme.strip(UNRHYMED) or any(each.letter for each in phrases)
    if (form.rhyme or form.rhyme_depth > 1) and not has_rhymes:
        scheme = "A"
    if not scheme:
        return tuple(phrases)
    period = max(len(scheme), len(form.line_lengths))
    is_one_stanza = period == 1 or form.acrostic or form.template or form.like or form.structure
    lettered = []
    for index, (phrase, letter) in enumerate(zip(phrases, cycle(scheme))):
        keeps_rhyme = is_one_stanza or (form.rhyme and scheme.strip(UNRHYMED).startswith(letter))
        stanza = 0 if keeps_rhyme else index // period
        name = letter + (str(stanza + 1) if stanza else "")
        lettered.append(phrase._replace(letter=None if letter == UNRHYMED else name))
    return tuple(lettered)


def judge_sung(text: str, form: Form) -> Sheet:
    """Words on a melody or a 0243 pattern. They need rhyme only if the form asks for it."""
    fitted = fit_words(text, form)
    body = whole_body(text)
    spans = _spans_of([phrase.text for phrase in fitted], text)
    lines = [
        Line(span, index if phrase.notes else None)
        for index, (span, phrase) in enumerate(zip(spans, fitted, strict=True))
    ]
    (pattern,) = song_patterns(form)
    book = book_of_form(form, pattern.rhyme_book)
    asks_for_rhyme = form.rhyme or form.rhyme_depth > 1
    phrases = [
        Phrase(FREE * each.length, "\n", each.letter if asks_for_rhyme else None)
        for each in pattern.phrases
    ]
    sheet = Sheet(body, Metre(with_scheme(phrases, form), book.name), book, lines)
    sheet.texts = [phrase.text for phrase in fitted]
    judge_lengths(sheet)
    judge_rhymes(sheet, form)
    for number, phrase in enumerate(fitted):
        sheet.spoken_tones[number] = phrase.tones
        for place, reason, is_doubt in phrase.clashes:
            sheet.note("melody", "doubt" if is_doubt else "fault", number, place, found=reason)
    return sheet


def _spans_of(phrases: Sequence[str], text: str) -> list[Span]:
    """Where sung phrases stand in the text, which may have credits, and a chorus only once.

    A syllable that is not Chinese takes the offset of the character before it.
    """
    offsets = [offset for offset, char in enumerate(text) if is_han(char)]
    chars = han_only(text)
    cursor = 0

    def find(wanted: str) -> int:
        found = chars.find(wanted, cursor)
        return found if found >= 0 else chars.find(wanted)

    spans = []
    offset = 0
    for phrase in phrases:
        cursor = start if (start := find(han_only(phrase))) >= 0 else cursor
        span = []
        for char in phrase:
            if (found := find(char)) >= 0:
                offset = offsets[found]
                cursor = found + 1
            span.append(offset)
        spans.append(tuple(span))
    return spans


def judge_wording(sheet: Sheet, form: Form) -> None:
    """The acrostic, the template's own characters, and the words to include or ban."""
    lines = [to_simplified(text) for text in sheet.texts]
    fixed = [(number, 0, char) for number, char in enumerate(acrostic_characters(form))]
    if form.template is not None:
        template = whole_body(expand_template(form.template).text)
        slots = chain.from_iterable(map(template.spell, template.spans))
        for number, phrase in sheet.phrases():
            own_slots = list(islice(slots, phrase.length))
            if len(lines[number]) == len(own_slots):
                fixed += [(number, place, char) for place, char in enumerate(own_slots)]
    for number, place, char in fixed:
        if number >= len(lines):
            sheet.note("missing_word", "fault", expected=char)
        elif lines[number] and char != BLANK:
            typed = sheet.texts[number][place]
            if typed not in (BLANK, char) and to_simplified(typed) != to_simplified(char):
                sheet.note("fixed_character", "fault", number, place, expected=char)

    is_finished = not any(BLANK in line for line in lines)
    for word in form.include_words:
        if not any(to_simplified(word) in line for line in lines):
            sheet.note("missing_word", "fault" if is_finished else "doubt", expected=word)
    for word in form.ban_words:
        plain = to_simplified(word)
        for number, line in enumerate(lines):
            if plain in line:
                sheet.note("banned_word", "fault", number, line.index(plain), found=word)
