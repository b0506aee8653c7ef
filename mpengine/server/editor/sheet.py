"""A draft with its marks: each character's tone, and each line's length, rhyme and faults."""

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check import Finding
from mpengine.server.bodies import Fields
from mpengine.server.editor.alignment import Draft, Row
from mpengine.server.editor.verdicts import judge

_FREE_TONE = "中"  # as manuals mark a place where any tone will do
_OUT_OF_RHYME = ("rhyme", "unusual_rhyme", "near_rhyme")  # kinds of finding
# One character in seven has both tones. Its tone mark shows that, without a doubt's colour.
_SHOWN_BY_TONE = "two_tones"


class Sheet:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._verdicts, self.variant = judge(draft)
        self.letters = [verdict.letter for verdict in self._verdicts]
        pattern = draft.shape.pattern
        has_tone_rules = pattern is not None and any(phrase.tones for phrase in pattern.phrases)
        self._shows_tones = has_tone_rules or draft.form.rhyme_book is not None
        self._is_verse = any(each.wanted for own in self._verdicts for each in own.characters)
        self._class_of_letter = self._settled_rhymes()

    def rows(self) -> list[Fields]:
        rows = []
        number = 0
        for row in self._draft.rows:
            number += row.kind == "line"
            rows.append(self._row(row) | {"number": number})
        return rows

    def _settled_rhymes(self) -> dict[str | None, str]:
        """Each letter's class, from the form or from its first line that keeps the rhyme."""
        classes: dict[str | None, str] = {}
        first_letter = next(filter(None, self.letters), None)
        if first_letter and self._draft.form.rhyme:
            classes[first_letter] = self._draft.shape.book.named_class(self._draft.form.rhyme)
        for verdict in self._verdicts:
            is_sound = not any(finding.kind in _OUT_OF_RHYME for finding in verdict.findings)
            if verdict.letter and verdict.rhyme_class and is_sound:
                classes.setdefault(verdict.letter, verdict.rhyme_class)
        return classes

    def _row(self, row: Row) -> Fields:
        draft = self._draft
        places = draft.places_of(row)
        fixed = [place for place in places if not draft.shape.places[place].is_free]
        return {
            "kind": row.kind,
            "heading": row.heading,
            "marks": [mark for place in places for mark in self._marks(place)],
            "blanks": self._blanks(fixed),
            "lengths": [len(phrase.syllables) for phrase in row.phrases if phrase.syllables],
            "wanted_lengths": [draft.shape.places[place].length for place in fixed],
            "problems": self._problems(row),
            **self._rhyme(row),
        }

    def _marks(self, place: int) -> list[Fields]:
        verdict = self._verdicts[place]
        coloured = {each.place for each in verdict.findings if each.kind != _SHOWN_BY_TONE}
        marks = []
        for position, syllable in enumerate(self._draft.syllables_at(place)):
            if not (syllable and syllable.char):
                continue
            checked = verdict.characters[position]
            tones = sorted(checked.tones, reverse=True) if self._shows_tones else []  # 平 first
            is_wanting = syllable.char == BLANK or (tones and checked.wanted not in tones)
            marks.append(
                {
                    "column": syllable.column,
                    "tone": "".join(tones) or None,
                    "wanted": checked.wanted if is_wanting else None,
                    "verdict": checked.verdict if position in coloured else "ok",
                }
            )
        return marks

    def _blanks(self, places: list[int]) -> list[str | None]:
        """What is wanted at each position past the row's end, with None for a pause."""
        any_tone = _FREE_TONE if self._is_verse else ""
        blanks: list[str | None] = []
        for place in places:
            written = len(self._draft.phrases[place].syllables)
            if written:
                blanks = []
            elif place != places[0]:
                blanks.append(None)
            wanted = [each.wanted or any_tone for each in self._verdicts[place].characters]
            wanted[0] = self._draft.shape.places[place].first_character or wanted[0]
            blanks += wanted[written:]
        return blanks

    def _rhyme(self, row: Row) -> Fields:
        letter = own = None
        last = row.first_place + len(row.phrases) - 1
        if row.phrases and last < len(self._verdicts):
            letter = self._verdicts[last].letter
            own = self._verdicts[last].rhyme_class
        if row.phrases and not (own or letter):  # an unfinished line, or one past the form
            own = self._draft.shape.book.class_of_ending(row.phrases[-1].ending)
        return {"letter": letter, "rhyme": own, "wanted_rhyme": self._class_of_letter.get(letter)}

    def _problems(self, row: Row) -> list[Fields]:
        places = self._draft.places_of(row)
        problems = [_problem(each) for place in places for each in self._verdicts[place].findings]
        if any(self._has_wrong_length(row, place) for place in places):
            problems.append({"kind": "length", "verdict": "fault"})
        if len(places) < len(row.phrases):
            problems.append({"kind": "extra", "verdict": "fault"})
        return problems

    def _has_wrong_length(self, row: Row, place: int) -> bool:
        """A short phrase is only unfinished, until a mark or another phrase follows it."""
        phrase = self._draft.phrases[place]
        length = len(phrase.syllables)
        wanted = self._draft.shape.places[place].length
        is_closed = bool(row.text[phrase.end :].strip())
        return length > wanted or (0 < length < wanted and is_closed)


def _problem(finding: Finding) -> Fields:
    return {
        "kind": "rhyme" if finding.kind in _OUT_OF_RHYME else finding.kind,
        "verdict": finding.severity,
        "en": finding.message,
        "zh-Hans": finding.message_zh,
    }
