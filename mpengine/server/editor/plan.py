"""From something that the user asks for to a completions request, and a frame for its answer.

The request holds the whole song as a template, so the model sees what follows a blank. The frame
has each row's parts: text that stays, or the index of a Han character in the answer.
"""

from collections import defaultdict
from collections.abc import Collection
from http import HTTPStatus
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple

from mpengine.lyrics.characters import BLANK, is_han
from mpengine.server.bodies import Fields
from mpengine.server.editor.alignment import Draft, align, rows_of
from mpengine.server.editor.frame import Position, frame_of
from mpengine.server.editor.settings import Settings
from mpengine.server.errors import HttpError

# fill: all that is missing. rewrite: all that is not kept. next: the first unfinished line.
# suggest: the selected characters, or else the caret's line.
type Action = Literal["fill", "rewrite", "next", "suggest"]

_FREE_SONG_SCHEME = "xAxAxAxA"  # for a song of which nothing is given but its theme
_STANZA_LINES = 4  # to which a song of any length is filled up
# The page draws several samples for the user to choose from. More candidates for each would make
# them slower, and more alike.
_CANDIDATES_PER_SUGGESTION = 3


class Selection(NamedTuple):
    """In one row of the text. It is empty at a caret."""

    row: int
    columns: range

    @classmethod
    def at(cls, text: str, start: int, end: int) -> "Selection":
        """What is selected past the first row is left out."""
        before = text[:start]
        row_start = before.rfind("\n") + 1
        return cls(before.count("\n"), range(start - row_start, end - row_start))


def plan(
    action: Action, text: str, settings: Settings, kept: Collection[int], selection: Selection
) -> Fields:
    places = settings.shapes[0].places
    if action == "fill" and not text.strip() and all(place.is_free for place in places):
        # With nothing to fit in with, the model chooses its own lengths.
        scheme = {"rhyme_scheme": _FREE_SONG_SCHEME} if settings.is_open else {}
        return {"request": {"prompt": "", **settings.given, **scheme}, "frame": None}

    texts = rows_of(text)
    draft = align(texts, settings)
    if settings.is_open and (new_lines := _new_lines(action, draft, selection.row)):
        added = [""] * (new_lines[-1] + 1 - len(texts))
        draft = align(texts + added, settings, new_lines)

    if action in ("fill", "rewrite"):
        asked = _whole_song(action, draft, kept)
        return _plan_for(asked, draft, settings, len(texts), is_suggestion=False)
    row = _target_row(action, draft, selection.row)
    asked = _one_row(draft, row, selection.columns if action == "suggest" else range(0))
    asked.positions.update(_repeats_of(asked.positions, draft, kept))
    number = sum(other.kind == "line" for other in draft.rows[: row + 1])
    target = {"row": row, "number": number}
    return _plan_for(asked, draft, settings, len(texts), is_suggestion=True) | target


class _Asked(NamedTuple):
    positions: set[Position]
    whole_places: set[int]  # written from scratch, whatever stands there and however long it is

    def add_gaps(self, draft: Draft, place: int) -> None:
        self.positions.update((place, position) for position in draft.gaps_at(place))

    def add_whole(self, draft: Draft, place: int) -> None:
        self.whole_places.add(place)
        length = draft.shape.places[place].length
        self.positions.update((place, position) for position in range(length))


def _refusal(code: str, message: str) -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, message, code)


def _new_lines(action: Action, draft: Draft, caret_row: int) -> range:
    """In a song of any length: the rows, empty or past its end, that are to become lines."""
    rows = draft.rows
    if action == "suggest" and rows[caret_row].kind == "break":
        return range(caret_row, caret_row + 1)
    has_work = any(map(draft.has_gaps, rows))
    if action == "suggest":
        has_work = any(row.kind == "line" for row in rows[caret_row:])
    if has_work or action == "rewrite":
        return range(0)
    first = len(rows) - (rows[-1].kind == "break")
    stanza = list(takewhile(lambda row: row.kind == "line", reversed(rows[:first])))
    count = _STANZA_LINES - len(stanza) % _STANZA_LINES if action == "fill" else 1
    return range(first, first + count)


def _whole_song(action: Action, draft: Draft, kept: Collection[int]) -> _Asked:
    asked = _Asked(set(), set())
    for index, row in enumerate(draft.rows):
        for place in draft.places_of(row):
            if action == "rewrite" and index not in kept:
                asked.add_whole(draft, place)
            else:
                asked.add_gaps(draft, place)
    if not asked.positions and action == "rewrite":
        raise _refusal("all_kept", "every line is kept")
    if not asked.positions:
        raise _refusal("form_full", "the form has no place left to fill")
    return asked


def _target_row(action: Action, draft: Draft, caret_row: int) -> int:
    for index, row in enumerate(draft.rows):
        if action == "next" and draft.has_gaps(row):
            return index
        if action == "suggest" and index >= caret_row and draft.places_of(row):
            return index
    raise _refusal("form_full", "the form has no place for another line")


def _one_row(draft: Draft, index: int, columns: range) -> _Asked:
    """The selected characters if there are any, or else the gaps, or else all of the row."""
    row = draft.rows[index]
    asked = _Asked(set(), set())
    for place in draft.places_of(row):
        for position, syllable in enumerate(draft.syllables_at(place)):
            if syllable and syllable.char and syllable.column in columns:
                asked.positions.add((place, position))
    if not asked.positions:
        add = asked.add_gaps if draft.has_gaps(row) else asked.add_whole
        for place in draft.places_of(row):
            add(draft, place)
    return asked


def _first_sung(draft: Draft) -> dict[Position, Position]:
    """For each position that repeats another, as in a chorus, where it is sung first."""
    first: dict[Position, Position] = {}
    for index, place in enumerate(draft.shape.places):
        for echo in place.echoes:
            for step in range(echo.length):
                source = (echo.source, echo.source_offset + step)
                first[index, echo.offset + step] = first.get(source, source)
    return first


def _repeats_of(asked: set[Position], draft: Draft, kept: Collection[int]) -> set[Position]:
    """Where else the song has these very characters as repeats, which change along with them."""
    first = _first_sung(draft)

    def identity(place: int, position: int) -> tuple[Position, str]:
        return first.get((place, position), (place, position)), draft.slots_at(place)[position]

    changing = {identity(*position) for position in asked}
    return {
        (place, position)
        for index, row in enumerate(draft.rows)
        if index not in kept
        for place in draft.places_of(row)
        for position, slot in enumerate(draft.slots_at(place))
        if slot != BLANK and identity(place, position) in changing
    }


def _plan_for(
    asked: _Asked, draft: Draft, settings: Settings, row_count: int, is_suggestion: bool
) -> Fields:
    slots = list(map(draft.slots_at, range(len(draft.shape.places))))
    for place, position in asked.positions:
        slots[place][position] = BLANK
    for own, wanted in zip(slots, draft.shape.places, strict=True):
        if own[0] == BLANK and wanted.first_character:
            own[0] = wanted.first_character
    template, starts = draft.template(slots)

    # A repeat is read from where it is first written, so the page need not wait for the rest.
    han_before = [0, *accumulate(int(char == BLANK or is_han(char)) for char in template)]
    first = _first_sung(draft)
    groups: defaultdict[Position, list[int]] = defaultdict(list)
    for place, position in asked.positions:
        group = first.get((place, position), (place, position))
        groups[group].append(han_before[starts[place] + position])
    indices = {position: min(groups[first.get(position, position)]) for position in asked.positions}

    request: Fields = {"prompt": "", **settings.given, "template": template}
    if draft.form.acrostic:  # it is in the template, but for where the user wrote otherwise
        request["acrostic"] = ""  # and without the field, the server's own would apply
    request["include_words"] = [word for word in draft.form.include_words if word not in template]
    if not draft.shape.pattern:
        request["line_lengths"] = [place.length for place in draft.shape.places]
        request["rhyme_scheme"] = draft.form.rhyme_scheme
    if is_suggestion:
        request |= {"include_words": [], "line_candidates": _CANDIDATES_PER_SUGGESTION}
    if BLANK not in template:
        raise _refusal("form_full", "the acrostic leaves nothing to write")
    return {"request": request, "frame": frame_of(draft, indices, asked.whole_places, row_count)}
