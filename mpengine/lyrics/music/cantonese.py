"""Cantonese tones against a tune. Lyricists call their four heights 0, 2, 4 and 3."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import PHRASE_END
from mpengine.lyrics.music.contour import ANY_HEIGHT, Heights, Place
from mpengine.lyrics.rhyme import jyutping

LEAST_STEP = 1  # semitone: every move counts
MIDDLE_HEIGHT = 2
HEIGHT_NAMES = "0243"  # the digits whose own tones have these heights

_HEIGHT = {"4": 0, "6": 1, "3": 2, "5": 2, "1": 3, "2": 3}
# Any digit stands for the height of its own name: ling4, jat1, ji6, saam1, sei3, ng5, luk6 ...
_TONE_OF_DIGIT = dict(zip("0123456789", "4161356132", strict=True))
_FREE_PLACES = "xX_*"
_SKIPPED = re.compile(r"[-()\[\]]")


def heights_of(tone: str) -> Heights | None:
    return _span([tone]) if tone else None


def spoken_tones(text: str) -> list[str]:
    """Each character's tone in its word. Empty if it is unknown."""
    return list(map(jyutping.tone_of, jyutping.spell(text)))


def other_tones(char: str) -> frozenset[str]:
    """Every tone that the character usually has."""
    return frozenset(map(jyutping.tone_of, jyutping.usual_spellings(char)))


def read_pattern(pattern: str) -> list[list[tuple[Place, ...]]]:
    """The phrases in each row of a pattern such as "0243 334, 42x3". A blank row has none."""
    plain = _SKIPPED.sub("", unicodedata.normalize("NFKC", pattern))
    return [
        [tuple(map(_place, phrase)) for phrase in PHRASE_END.split(row) if phrase]
        for row in plain.splitlines()
    ]


def _place(sign: str) -> Place:
    if sign in _FREE_PLACES:
        return Place()
    if sign not in _TONE_OF_DIGIT:
        raise InputError(f"tones has {sign!r}: a Cantonese pattern has 0, 2, 4, 3, and x for any")
    return Place(heights=_span([_TONE_OF_DIGIT[sign]]))


def _span(tones: Iterable[str]) -> Heights:
    heights = [_HEIGHT[tone] for tone in tones]
    return Heights(min(heights), max(heights))


def _find_heights(spellings_of: Callable[[str], set[str]]) -> dict[str, Heights]:
    """A character with several readings goes only where all of them fit."""
    heights = {}
    for char in jyutping.characters():
        span = _span(map(jyutping.tone_of, spellings_of(char)))
        if span != ANY_HEIGHT:
            heights[char] = span
    return heights


_possible_heights = build_once(_find_heights, most_kept=2)  # a table for each rule


@dataclass(frozen=True)
class CantoneseRule:
    """Its tones are `Heights`, and its state is those that the next character may have."""

    places: tuple[Place, ...]

    @property
    def tones(self) -> Mapping[str, Hashable]:
        return _possible_heights(jyutping.singable_spellings)

    @property
    def start(self) -> Hashable:
        return self.places[0].heights

    def after(self, state: Any, offset: int, tone: Any) -> Hashable | None:
        heights = tone or ANY_HEIGHT
        if not heights.within(state):
            return None
        if offset + 1 == len(self.places):
            return ANY_HEIGHT
        following = self.places[offset + 1]
        return following.step.allows_after(heights).shared_with(following.heights)

    def readings(self, char: str) -> frozenset[Hashable]:
        tones = list(map(jyutping.tone_of, jyutping.all_spellings(char))) or list(_HEIGHT)
        return frozenset(_span([tone]) for tone in tones)


class PatternRule(CantoneseRule):
    """For a 0243 pattern. Each place has one height, so 人 or 月 would never fit in both tones."""

    @property
    def tones(self) -> Mapping[str, Hashable]:
        return _possible_heights(jyutping.unchanged_spellings)
