"""Where in the editor's text the characters that the model writes will go."""

from collections.abc import Collection, Mapping

from mpengine.server.bodies import Fields
from mpengine.server.editor.alignment import Draft, Row

type Position = tuple[int, int]  # the index of a place, and of a character in it
type _Part = str | int  # text that stays, or the index of a Han character in the answer


def frame_of(
    draft: Draft, indices: Mapping[Position, int], whole_places: Collection[int], row_count: int
) -> list[Fields]:
    """Each row's parts, and the text that it has now: None past the text's `row_count` rows."""
    written = {place for place, _ in indices}
    rows = draft.rows
    last = max(index for index, row in enumerate(rows) if written & set(draft.places_of(row)))
    frame = []
    for index, row in enumerate(rows[: max(row_count, last + 1)]):
        parts: list[_Part] = [row.text]
        if row.heading and index < last:
            parts = [row.heading]
        elif written & set(draft.places_of(row)):
            parts = _parts_of_line(draft, row, indices, whole_places)
        old = row.text if index < row_count else None
        frame.append({"old": old, "parts": [part for part in parts if part != ""]})
    return frame


def _parts_of_line(
    draft: Draft, row: Row, indices: Mapping[Position, int], whole_places: Collection[int]
) -> list[_Part]:
    parts: list[_Part] = []
    done = 0  # columns of the row
    due_mark = ""  # the form's, which follows the last phrase unless the user has typed one
    for place in draft.places_of(row):
        phrase = draft.phrases[place]
        syllables = draft.syllables_at(place)
        asked = [position for position in range(len(syllables)) if (place, position) in indices]
        is_new = not phrase.syllables
        if is_new and not asked:
            break
        parts.append(row.text[done : phrase.start] or (due_mark if is_new else ""))
        done = phrase.start
        for position in asked:
            syllable = syllables[position]
            if place not in whole_places:
                column = syllable.column if syllable else phrase.end
                parts.append(row.text[done:column])
                done = column + 1 if syllable else column
            parts.append(indices[place, position])
        if place not in whole_places:
            parts.append(row.text[done : phrase.end])
        done = phrase.end
        is_completed = bool(asked) and syllables[-1] is None
        is_full = is_completed or syllables[-1] is not None
        due_mark = draft.shape.places[place].mark if is_full else ""
    ends_anew = any(draft.syllables_at(place)[-1] is None for place in draft.places_of(row))
    return [*parts, row.text[done:] or (due_mark.strip() if ends_anew else "")]
