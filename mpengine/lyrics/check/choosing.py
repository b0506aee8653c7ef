"""Choosing the variant that a poem fits best, and its tune if none is named."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check.judges import judge
from mpengine.lyrics.check.sheet import Sheet
from mpengine.lyrics.check.typed import Body
from mpengine.lyrics.rhyme import book_of_form
from mpengine.lyrics.verse.couplet import COUPLET_BOOK, LINE_LABEL, whole_couplet_metre
from mpengine.lyrics.verse.metre import Metre
from mpengine.lyrics.verse.regulated import extended_metres
from mpengine.lyrics.verse.tunes import metres_of, tunes_called, usual_names
from mpengine.options import MOST_FORM_LINES, MOST_LINE_CHARACTERS, Form

_FAULTS_OF_SHAPE = ("length", "missing_phrase", "extra_phrase")  # which the alignment has costed
# Costs are roughly how unlikely each thing is in a poem of the tune, in nats.
_COST_OF_FAULT = 2.0
_COST_OF_DEPARTURE = {"unusual_tone": 0.8, "unusual_rhyme": 1.0, "near_rhyme": 0.5, "licence": 1.0}
_WEIGHT_OF_EXAMPLES = 0.5
_EXAMPLES_OF_REGULATED = 5000  # which outnumber those of any tune
_WORTH_OF_TITLE = 8.0

_MOST_JUDGED = 10  # variants, of those whose breaks are nearest
_LENGTH_TOLERANCE = 0.12  # of the poem's length, by which a variant's may differ
_LEAST_LENGTH_TOLERANCE = 2  # characters
_OVERLAP_TOLERANCE = 0.35  # the share of its breaks that a variant may miss beyond the nearest's
_MOST_COST_A_BREAK = 0.25  # which leaving all marks out stays under
# A poem with phrases of wrong lengths is in a tune only if this little else is wrong with it.
_MOST_WRONG_PHRASES = 0.25
_MOST_FAULTS_A_CHARACTER = 0.1


def _cost(sheet: Sheet) -> float:
    cost = sheet.fitting_cost
    for finding in sheet.findings:
        if finding.severity == "fault" and finding.kind not in _FAULTS_OF_SHAPE:
            cost += _COST_OF_FAULT
        cost += _COST_OF_DEPARTURE.get(finding.kind, 0)
    examples = _EXAMPLES_OF_REGULATED if sheet.metre.is_regulated else sheet.metre.examples
    return cost - _WEIGHT_OF_EXAMPLES * math.log1p(examples)


def _wrong_phrases(sheet: Sheet) -> int:
    return sum(kind in _FAULTS_OF_SHAPE for kind in sheet.faults())


def best_sheet(sheets: Iterable[Sheet]) -> Sheet:
    """A poem passes if it fits any variant. Otherwise its shape counts before its tones."""
    return min(
        sheets,
        key=lambda sheet: (bool(sheet.faults()), bool(_wrong_phrases(sheet)), _cost(sheet)),
    )


def best_variant(guesses: Sequence[Body], metres: Sequence[Metre], form: Form) -> Sheet:
    return best_sheet(_fullest([judge(body, metre, form) for body in guesses for metre in metres]))


def _fullest(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Rows that complete a form's exact shape are no heading, however many faults they have."""
    exact = (sheet for sheet in sheets if sheet.body.lengths == sheet.metre.lengths)
    least_rows = max((sheet.body.row_count for sheet in exact), default=0)
    return [sheet for sheet in sheets if sheet.body.row_count >= least_rows]


def _breaks(lengths: Sequence[int]) -> tuple[set[int], set[int]]:
    """Counted from the start and from the end, since a lost character shifts those after it."""
    return set(accumulate(lengths)), set(accumulate(reversed(lengths)))


@build_once
def _all_metres() -> list[tuple[Metre, int]]:
    return [(metre, sum(metre.lengths)) for name in usual_names() for metre in metres_of(name)]


def _nearest_metres(body: Body) -> Iterator[tuple[float, Metre]]:
    """Those of about the poem's length, each after how far its breaks are from the poem's."""
    total = sum(body.lengths)
    from_start, from_end = _breaks(body.lengths)
    tolerance = max(_LEAST_LENGTH_TOLERANCE, _LENGTH_TOLERANCE * total)
    for metre, length in _all_metres():
        if abs(length - total) <= tolerance:
            own_start, own_end = _breaks(metre.lengths)
            shared = len(from_start & own_start)
            if length != total:
                shared += len(from_end & own_end) - 1
            yield max(0, 1 - shared / len(from_start)) + (length != total) / len(from_start), metre
    if len(set(body.lengths)) == 1 and len(body.spans) <= MOST_FORM_LINES:
        for metre in extended_metres(body.lengths[0], len(body.spans)):
            yield 0, metre


def _candidates(guesses: Sequence[Body]) -> Iterator[tuple[Body, Metre]]:
    near = [(gap, body, metre) for body in guesses for gap, metre in _nearest_metres(body)]
    near.sort(key=lambda candidate: candidate[0])
    for rank, (gap, body, metre) in enumerate(near):
        if gap == 0 or (rank < _MOST_JUDGED and gap <= near[0][0] + _OVERLAP_TOLERANCE):
            yield body, metre
    for body in guesses:
        for tune in tunes_called(body.title):
            yield from ((body, metre) for metre in metres_of(tune))


def _is_titled(sheet: Sheet) -> bool:
    return sheet.metre.names[0] in tunes_called(sheet.body.title)


def _is_plausible(sheet: Sheet) -> bool:
    wrong = _wrong_phrases(sheet)
    cost_of_breaks = sheet.fitting_cost - sheet.body.cost
    has_the_shape = not wrong and cost_of_breaks <= _MOST_COST_A_BREAK * len(sheet.lines)
    if has_the_shape or _is_titled(sheet):
        return True
    most_wrong = _MOST_WRONG_PHRASES * len(sheet.lines)
    most_other_faults = _MOST_FAULTS_A_CHARACTER * sum(sheet.metre.lengths)
    return wrong <= most_wrong and len(sheet.faults()) - wrong <= most_other_faults


def _as_couplet(body: Body, form: Form) -> Sheet | None:
    """Two halves of one shape are a couplet if they stand on one or two rows, or are labelled."""
    half = len(body.spans) // 2
    first = [body.spell(span) for span in body.spans[:half]]
    is_set_as_couplet = body.row_count <= 2 or LINE_LABEL.search(body.text)
    if not (first and is_set_as_couplet and body.lengths[:half] == body.lengths[half:]):
        return None
    if BLANK in "".join(first) or max(body.lengths) > MOST_LINE_CHARACTERS:
        return None
    return judge(body, whole_couplet_metre(first, book_of_form(form, COUPLET_BOOK)), form)


def _fits_better(couplet: Sheet, sheets: Sequence[Sheet]) -> bool:
    """A quatrain on two rows is no couplet, however many faults it has."""
    return all(
        sheet.body.lengths != sheet.metre.lengths and len(couplet.faults()) < len(sheet.faults())
        for sheet in sheets
    )


def identify(guesses: Sequence[Body], form: Form) -> Sheet | None:
    """The poem in its likeliest tune, or None if it fits none."""
    guesses = [body for body in guesses if body.spans]
    sheets = [judge(body, metre, form) for body, metre in _candidates(guesses)]
    sheets = list(filter(_is_plausible, _fullest(sheets)))
    couplet = next(filter(None, (_as_couplet(body, form) for body in guesses)), None)
    if couplet and (LINE_LABEL.search(couplet.body.text) or _fits_better(couplet, sheets)):
        return couplet
    if not sheets:
        return None
    likeliest = min(sheets, key=lambda sheet: _cost(sheet) - _WORTH_OF_TITLE * _is_titled(sheet))
    return best_sheet(sheet for sheet in sheets if sheet.metre.names == likeliest.metre.names)
