"""Cantonese rhymes by its own finals, which keep the endings -m, -p, -t and -k."""

from collections.abc import Iterable

from mpengine.lyrics.rhyme import jyutping
from mpengine.lyrics.rhyme.book import LEVEL, OBLIQUE, Reading, RhymeBook

_FINALS = """
    aa aai aau aam aan aang aap aat aak  ai au am an ang ap at ak  e ei eng ek
    i iu im in ing ip it ik  o oi ou on ong ot ok  u ui un ung ut uk
    oe oeng oek  eoi eon eot  yu yun yut
"""
_CHECKED_ENDINGS = ("p", "t", "k")
_LEVEL_TONES = ("1", "4")


class CantoneseBook(RhymeBook):
    """A class is a final in Jyutping. The few that only slang or a hum has are left out."""

    name = "粤语"
    classes = tuple(_FINALS.split())
    entering_classes = frozenset(final for final in classes if final.endswith(_CHECKED_ENDINGS))

    def characters(self) -> Iterable[str]:
        return jyutping.characters()

    def readings(self, char: str) -> tuple[Reading, ...]:
        return self._read(jyutping.all_spellings(char))

    def usual_readings(self, char: str) -> tuple[Reading, ...]:
        return self._read(jyutping.usual_spellings(char))

    def ending_readings(self, phrase: str) -> tuple[Reading, ...]:
        in_word = jyutping.spell(phrase)[-1:]
        return self._read([*in_word, *jyutping.usual_spellings(phrase[-1:])])

    def _read(self, spellings: Iterable[str]) -> tuple[Reading, ...]:
        readings = []
        for spelling in spellings:
            final = jyutping.final_of(spelling)
            is_level = jyutping.tone_of(spelling) in _LEVEL_TONES
            if final in self.classes:
                is_checked = final in self.entering_classes
                readings.append(Reading(final, LEVEL if is_level and not is_checked else OBLIQUE))
        return tuple(dict.fromkeys(readings))
