"""What the checker says of each place of a draft."""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.check import Finding, check
from mpengine.lyrics.check.report import MarkedPlace
from mpengine.server.editor.alignment import Draft
from mpengine.server.editor.shape import Place

_END_OF_PHRASE = "，\n"  # a row without a mark could be taken for a title


class Verdict(NamedTuple):
    characters: list[MarkedPlace]  # one for each position of the place
    findings: list[Finding]  # with `place` counted within it
    letter: str | None
    rhyme_class: str | None  # of its last position


def text_to_check(draft: Draft) -> str:
    """Each phrase at its place's length, so that an unfinished one shifts no other."""
    phrases = map(draft.slots_at, range(len(draft.shape.places)))
    return "".join("".join(slots) + _END_OF_PHRASE for slots in phrases)


def _unjudged(place: Place) -> Verdict:
    return Verdict([MarkedPlace(BLANK, 0, ())] * place.length, [], place.letter, None)


def judge(draft: Draft) -> tuple[list[Verdict], str]:
    """A verdict for each place, and the name of the tune's variant.

    The checker may cut the text as another variant does, so its answer is read by character.
    """
    places = draft.shape.places
    if not places:
        return [], ""
    report = check(text_to_check(draft), draft.form)

    characters = [character for phrase in report.phrases for character in phrase.places]
    if len(characters) != sum(place.length for place in places):
        # It took a phrase for a notice or the like, so nothing after that is where it belongs.
        return list(map(_unjudged, places)), ""
    starts = [0, *accumulate(len(phrase.places) for phrase in report.phrases)]
    phrase_ending_at = dict(zip(starts[1:], report.phrases, strict=True))
    # The checker asks no rhymes of a melody, but the model writes them.
    has_letters = any(phrase.letter for phrase in report.phrases)

    verdicts: list[Verdict] = []
    owners: list[tuple[Verdict, int]] = []  # for each character: its place's, and its position
    for place in places:
        start = len(owners)
        end = start + place.length
        phrase = phrase_ending_at.get(end)
        letter, rhyme_class = (phrase.letter, phrase.rhyme_class) if phrase else (None, None)
        letter = letter if has_letters else place.letter
        verdicts.append(Verdict(characters[start:end], [], letter, rhyme_class))
        owners += [(verdicts[-1], position) for position in range(place.length)]

    for finding in report.findings:
        if finding.phrase is not None and report.phrases[finding.phrase].places:
            verdict, position = owners[starts[finding.phrase] + (finding.place or 0)]
            own_place = None if finding.place is None else position
            verdict.findings.append(replace(finding, place=own_place))
    return verdicts, report.variant
