"""How Cantonese reads a character, in Jyutping, such as soeng6."""

import json
import re
from functools import cache
from pathlib import Path
from types import ModuleType

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.script import simplified_forms, to_traditional, variants

USES_FILE = Path(__file__).with_name("jyutping.json")  # by scripts/derive_jyutping.py

_SYLLABLE = re.compile(r"(?:ng|gw|kw|[bpmfdtnlgkhwzcsj])?((?:[aeiouy][a-z]*)|m|ng)([1-6])")
_CHARACTERS = range(0x3400, 0xA000)
_LEAST_SHARE = 0.05  # of a character's use in words, for a reading to count as usual
_COMMON_USE = 1000  # about fifty words. Of rarer characters, dictionaries differ on the usual tone
_CHANGED_TONES = "12"


@build_once
def _dictionary() -> ModuleType:
    """It takes half a second to load."""
    import ToJyutping

    return ToJyutping


@build_once
def _uses_in_words() -> dict[str, dict[str, int]]:
    """For each character that has several readings and is in common words, the use of each."""
    return json.loads(USES_FILE.read_text(encoding="utf-8"))["uses"]


@build_once
def characters() -> tuple[str, ...]:
    """Those that have a reading."""
    return tuple(filter(usual_spellings, map(chr, _CHARACTERS)))


def spell(text: str) -> list[str]:
    """Each character's reading in its word, or "" if it is unknown."""
    # The dictionary's words are traditional, and a simplified character may stand for several.
    return spell_as_written(to_traditional(text))


def spell_as_written(text: str) -> list[str]:
    read = _dictionary().get_jyutping_list(text)
    return [spelling if _SYLLABLE.fullmatch(spelling or "") else "" for _, spelling in read]


@cache
def listed_spellings(char: str) -> tuple[str, ...]:
    """A few characters, such as 浬, are also read as two syllables. Those readings are left out."""
    candidates = _dictionary().get_jyutping_candidates(char)
    return tuple(each for _, listed in candidates for each in listed if _SYLLABLE.fullmatch(each))


@cache
def usual_spellings(char: str) -> tuple[str, ...]:
    """A character's first reading, and each other that a fair share of its words use.

    One that no common word has may have any of its readings.
    """
    uses = _uses_in_words().get(char)
    if not uses:
        return listed_spellings(char)
    least = _LEAST_SHARE * sum(uses.values())
    common = [spelling for spelling, count in uses.items() if count >= least]
    return tuple(dict.fromkeys(filter(None, spell(char) + common)))


def all_spellings(char: str) -> tuple[str, ...]:
    """With the usual ones first."""
    return tuple(dict.fromkeys(usual_spellings(char) + listed_spellings(char)))


def singable_spellings(char: str) -> set[str]:
    """All that a singer might take, however rare.

    Speech raises the tone of 月 or 人 in some words (变调), and dictionaries differ on which. So a
    reading counts if the character has it anywhere: alone, in a common word, or as any of the
    traditional characters that it stands for.
    """
    forms = to_traditional(char) + (char if char in simplified_forms() else variants(char))
    spellings = {spelling for form in forms for spelling in listed_spellings(form)}
    return spellings.union(usual_spellings(char), _uses_in_words().get(char, ()))


def unchanged_spellings(char: str) -> set[str]:
    """The singable ones, but for a common character's changed tones. By itself it keeps its own."""
    spellings = singable_spellings(char)
    if sum(_uses_in_words().get(char, {}).values()) < _COMMON_USE:
        return spellings
    usual = usual_spellings(char)
    changed = {spelling[:-1] + tone for spelling in usual for tone in _CHANGED_TONES}
    return (spellings - changed).union(usual)


def final_of(spelling: str) -> str:
    return _SYLLABLE.sub(r"\1", spelling)


def tone_of(spelling: str) -> str:
    """From 1 to 6. Jyutping already writes the checked tones 7, 8 and 9 as 1, 3 and 6."""
    return spelling[-1:]
