"""Where finished words fight their tune, with each character read as it is in its word."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from mpengine.lyrics.music import cantonese, mandarin
from mpengine.lyrics.music.contour import Heights, Place, Step
from mpengine.lyrics.pattern import ToneRule
from mpengine.lyrics.script import to_simplified

# In nats, against a candidate's likelihood.
_COST_OF_CLASH = 20.0  # the masks missed a reading that only this word has: take any other line
_COST_OF_DOUBT = 1.5
_COST_OF_FLAT_STEP = 0.3  # the tones stay level where the tune moves, which is only less clear


class Language(NamedTuple):
    least_interval: int  # in semitones, for a move of the tune to bind the tones
    middle_height: int
    rule: Callable[[tuple[Place, ...]], ToneRule]
    spoken_tones: Callable[[str], list[str]]
    other_tones: Callable[[str], frozenset[str]]
    heights_of: Callable[[str], Heights | None]


LANGUAGES = {
    "mandarin": Language(
        mandarin.LEAST_LEAP,
        mandarin.MIDDLE_HEIGHT,
        mandarin.MandarinRule,
        mandarin.spoken_tones,
        mandarin.other_tones,
        mandarin.heights_of,
    ),
    "cantonese": Language(
        cantonese.LEAST_STEP,
        cantonese.MIDDLE_HEIGHT,
        cantonese.CantoneseRule,
        cantonese.spoken_tones,
        cantonese.other_tones,
        cantonese.heights_of,
    ),
}


class Clash(NamedTuple):
    offset: int
    reason: str
    is_doubt: bool  # another reading would fit, or it is a matter of taste


class Spoken(NamedTuple):
    char: str
    tone: str


def speak(text: str, language: Language) -> list[Spoken]:
    return list(map(Spoken, text, language.spoken_tones(text)))


def find_clashes(
    line: list[Spoken], places: tuple[Place, ...], language: Language, before: Spoken | None = None
) -> list[Clash]:
    """`before` ends the line before. Syllables beyond the last place are not judged."""
    clashes = list(_broken_words("".join(char for char, _ in line), places))
    for offset, (spoken, place) in enumerate(zip(line, places, strict=False)):
        previous = line[offset - 1] if offset else before
        if reason := _against(previous, spoken, place, language):
            could_fit = _another_reading_fits(previous, spoken, place, language)
            clashes.append(Clash(offset, reason, could_fit))
        elif spoken.tone == mandarin.NEUTRAL and not place.is_light:
            clashes.append(
                Clash(offset, f"{spoken.char} is neutral, on a long or strong note", True)
            )
    return sorted(clashes)


@dataclass(frozen=True)
class Misfit:
    """A `PhrasePattern`'s cost: how badly a candidate fits in the ways that masks cannot see."""

    places: tuple[Place, ...]
    language: Language

    def __call__(self, text: str) -> float:
        line = speak(text, self.language)
        cost = _COST_OF_DOUBT * len(list(_broken_words(text, self.places)))
        for previous, spoken, place in zip([None, *line], line, self.places, strict=False):
            heights = self.language.heights_of(spoken.tone)
            if _against(previous, spoken, place, self.language):
                cost += _COST_OF_CLASH
            elif spoken.tone == mandarin.NEUTRAL and not place.is_light:
                cost += _COST_OF_DOUBT
            elif previous and place.step != Step():
                cost += _COST_OF_FLAT_STEP * (heights == self.language.heights_of(previous.tone))
        return cost


def _against(previous: Spoken | None, spoken: Spoken, place: Place, language: Language) -> str:
    """Why the tone goes against its place, or "" if it does not."""
    heights = language.heights_of(spoken.tone)
    if heights is None:
        return ""
    if not heights.within(place.heights):
        found = cantonese.HEIGHT_NAMES[heights.lowest]
        return f"{spoken.char} is a {found}, not a {cantonese.HEIGHT_NAMES[place.heights.lowest]}"
    before = language.heights_of(previous.tone) if previous else None
    if previous is None or before is None or heights.within(place.step.allows_after(before)):
        return ""
    tones, tune = ("rise", "falls") if heights > before else ("fall", "rises")
    return f"the tones of {previous.char}{spoken.char} {tones} where the tune {tune}"


def _another_reading_fits(
    previous: Spoken | None, spoken: Spoken, place: Place, language: Language
) -> bool:
    def readings(of: Spoken) -> list[Spoken]:
        tones = language.other_tones(of.char) - {mandarin.NEUTRAL}
        return [of._replace(tone=tone) for tone in tones] if len(tones) > 1 else [of]

    return any(
        not _against(first, second, place, language)
        for first in (readings(previous) if previous else [None])
        for second in readings(spoken)
    )


def _broken_words(text: str, places: tuple[Place, ...]) -> Iterator[Clash]:
    """The words that go on past a long note or a rest."""
    if not any(place.ends_word for place in places[: len(text) - 1]):
        return
    from mpengine.text.words import cut_words

    ends = list(accumulate(map(len, cut_words(to_simplified(text)))))
    for start, end in zip([0, *ends], ends, strict=False):
        for offset in range(start, min(end - 1, len(places))):
            is_halfway = end - start == 4 and offset == start + 1  # where an idiom may pause
            if places[offset].ends_word and not is_halfway:
                yield Clash(offset, f"a long note or a rest parts the word {text[start:end]}", True)
