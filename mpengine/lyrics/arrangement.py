"""Laying a form's options out over one pattern, or over plain lines if it has none."""

import math
from collections.abc import Sequence

from mpengine.errors import InputError
from mpengine.lyrics.characters import BLANK, PHRASE_END, is_han
from mpengine.lyrics.layout import Layout, Line, Position, Repeat
from mpengine.lyrics.pattern import Pattern
from mpengine.lyrics.songs.sections import SONG_NAME
from mpengine.lyrics.template import Template
from mpengine.options import MOST_FORM_LINES, MOST_LINE_CHARACTERS, Form

UNRHYMED = "x"  # in a rhyme scheme

# Where the form leaves lengths, or the number of lines, to the model.
_SHORTEST_FREE_LINE = 4
_LONGEST_FREE_LINE = 11
_DOUBLE_RHYME_LINE = 7  # the masks must know where a line ends before its last two characters
_DEFAULT_LINE_COUNT = 4
_ROOM_BESIDE_WORD = 2  # characters that a free line has beyond a word to include


def acrostic_characters(form: Form) -> str:
    return PHRASE_END.sub("", form.acrostic or "")


class Arranger:
    """Arranges everything but the words to include, whose places vary with the seed."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._acrostic = acrostic_characters(form)
        self._scheme = [None if sign == UNRHYMED else sign for sign in form.rhyme_scheme or ""]
        _require_han("acrostic", self._acrostic)
        for word in form.include_words:
            _require_han("word to include", word)
        self._template = None if form.template is None else Template(form.template)

    def plain(self, lengths: Sequence[int] = (), letters: Sequence[str | None] = ()) -> Layout:
        """The lengths and letters serve where the form gives none of its own."""
        lengths = self._form.line_lengths or lengths
        letters = self._scheme or letters or [None]
        if template := self._template:
            self._check_template(template, lengths)
            names = (SONG_NAME,) if template.has_headings else ()
            lines = tuple(template.lines(template.lengths))
            layout = Layout(template.opening, lines, Pattern((), names=names))
        else:
            count = self._line_count(lengths, letters)
            _check_size(count, max(lengths, default=0))
            layout = Layout("", self._blank_lines(lengths, count))
        return self._finish(layout, letters, [])

    def over(self, pattern: Pattern, is_classical: bool) -> Layout:
        """Raises InputError if the options do not suit this pattern."""
        phrases = pattern.phrases
        lengths = self._lengths_over(pattern)
        if template := self._template:
            self._check_template(template, self._form.line_lengths)
            if sum(template.lengths) != sum(lengths):
                raise _other_lengths("the template's lines have", template.lengths, lengths)
            opening = template.opening
            lines = template.lines(lengths)
            broken_rules = template.count_other_breaks(lengths)
        else:
            opening = pattern.opening
            lines = [
                Line(BLANK * length, length, phrase.separator)
                for length, phrase in zip(lengths, phrases, strict=True)
            ]
            broken_rules = 0

        own_letters = [phrase.letter for phrase in phrases]
        if self._scheme and not _is_same_scheme(self._scheme, own_letters):
            if self._form.tune and any(own_letters):
                raise InputError(f"{self._form.tune} does not rhyme as rhyme_scheme says")
            phrases = tuple(phrase._replace(rhyme_classes=frozenset()) for phrase in phrases)
        lines = [line._replace(phrase=phrase) for line, phrase in zip(lines, phrases, strict=True)]
        layout = Layout(opening, tuple(lines), pattern, is_classical, broken_rules=broken_rules)
        return self._finish(layout, self._scheme or own_letters, _repeats(pattern, lengths))

    def _lengths_over(self, pattern: Pattern) -> list[int]:
        """`line_lengths` may change the lengths of a pattern that has no tones."""
        own = [phrase.length for phrase in pattern.phrases]
        if not self._form.line_lengths:
            return own
        lengths = _repeat_to_fit("line_lengths", self._form.line_lengths, len(own))
        if lengths != own and any(phrase.tones for phrase in pattern.phrases):
            raise _other_lengths("line_lengths asks for", lengths, own)
        return lengths

    def _check_template(self, template: Template, lengths: Sequence[int]) -> None:
        found = template.lengths
        if lengths and found != _repeat_to_fit("line_lengths", lengths, len(found)):
            raise _other_lengths("the template's lines have", found, lengths)

    def _line_count(self, lengths: Sequence[int], letters: Sequence[str | None]) -> int:
        """The longer of the lengths and the scheme, repeated until it covers the acrostic."""
        period = max(len(lengths), len(letters))
        if self._acrostic:
            return math.ceil(len(self._acrostic) / period) * period
        if period == 1 and not lengths:
            return max(_DEFAULT_LINE_COUNT, len(self._form.include_words))
        return period

    def _blank_lines(self, lengths: Sequence[int], count: int) -> tuple[Line, ...]:
        room = max(map(len, self._form.include_words), default=0) + _ROOM_BESIDE_WORD
        if not lengths and self._form.rhyme_depth > 1:
            lengths = [max(_DOUBLE_RHYME_LINE, room)]
        if not lengths:
            slots = BLANK * max(_LONGEST_FREE_LINE, room)
            return (Line(slots, _SHORTEST_FREE_LINE, "\n"),) * count
        lengths = _repeat_to_fit("line_lengths", lengths, count)
        return tuple(Line(BLANK * length, length, "\n") for length in lengths)

    def _finish(
        self, layout: Layout, letters: Sequence[str | None], repeats: list[Repeat]
    ) -> Layout:
        """Adds the rhymes, the acrostic and the repeats."""
        _check_size(len(layout.lines), max(layout.lengths()))
        if not any(letters) and (self._form.rhyme or self._form.rhyme_depth > 1):
            letters = ["A"]
        letters = _repeat_to_fit("rhyme_scheme", letters, len(layout.lines))
        lines = [
            line._replace(letter=letter) for line, letter in zip(layout.lines, letters, strict=True)
        ]
        lines[-1] = lines[-1]._replace(separator=lines[-1].separator.rstrip("\n"))
        self._fix_acrostic(lines)
        if self._template:
            repeats = [*repeats, *self._template.repeats(layout.lengths())]
        repeats.sort(key=lambda repeat: min(repeat, default=()))
        return layout._replace(lines=tuple(lines)).with_repeats(repeats)

    def _fix_acrostic(self, lines: list[Line]) -> None:
        if len(self._acrostic) > len(lines):
            raise InputError(
                f"the acrostic has {len(self._acrostic)} characters, for {len(lines)} lines"
            )
        for index, char in enumerate(self._acrostic):
            line = lines[index].with_word(char, 0)
            if line is None:
                raise InputError(
                    f"the acrostic opens line {index + 1} with {char}, and the template does not"
                )
            lines[index] = line


def _repeats(pattern: Pattern, lengths: Sequence[int]) -> list[Repeat]:
    """The pattern's echoes. Under other lengths, a line repeats one that is as long, whole."""
    repeats: list[Repeat] = []
    for index, phrase in enumerate(pattern.phrases):
        for offset, size, source, source_offset in phrase.echoes:
            own_lengths = (phrase.length, pattern.phrases[source].length)
            if (lengths[index], lengths[source]) != own_lengths:
                if lengths[index] != lengths[source] or own_lengths != (size, size):
                    continue
                size = lengths[index]
            repeats.append(
                {
                    Position(index, offset + step): Position(source, source_offset + step)
                    for step in range(size)
                }
            )
    return repeats


def _is_same_scheme(scheme: Sequence[str | None], letters: Sequence[str | None]) -> bool:
    """The same lines rhyme with each other, whatever their letters are called."""
    pairs = set(zip(_repeat_to_fit("rhyme_scheme", scheme, len(letters)), letters, strict=True))
    free_lines_agree = all((given is None) == (own is None) for given, own in pairs)
    return free_lines_agree and len(pairs) == len(set(scheme)) == len(set(letters))


def _other_lengths(subject: str, found: Sequence[int], wanted: Sequence[int]) -> InputError:
    return InputError(f"{subject} the lengths {list(found)!s:.100}, not {list(wanted)!s:.100}")


def _require_han(what: str, text: str) -> None:
    if text and not is_han(text):
        raise InputError(f"the {what} {text!r:.60} must be Han characters only")


def _check_size(line_count: int, longest_line: int) -> None:
    if line_count > MOST_FORM_LINES or longest_line > MOST_LINE_CHARACTERS:
        raise InputError(
            f"a form may have {MOST_FORM_LINES} lines of {MOST_LINE_CHARACTERS} characters; "
            f"this has {line_count}, of up to {longest_line}"
        )


def _repeat_to_fit[Value](option: str, values: Sequence[Value], line_count: int) -> list[Value]:
    if line_count % len(values):
        raise InputError(f"{option} has {len(values)} entries, which do not fit {line_count} lines")
    return list(values) * (line_count // len(values))
