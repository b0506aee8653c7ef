"""How Cantonese reads a character, in Jyutping, such as soeng6."""

import math
import re
from collections import Counter, defaultdict
from types import ModuleType

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import is_han
from mpengine.lyrics.script import simplified_forms, to_traditional

_SYLLABLE = re.compile(r"(?:ng|gw|kw|[bpmfdtnlgkhwzcsj])?((?:[aeiouy][a-z]*)|m|ng)([1-6])")
_CHARACTERS = range(0x3400, 0xA000)
_LEAST_WORD_COUNT = 20  # in jieba's dictionary, which leaves about 60,000 words
_LEAST_SHARE = 0.05  # of a character's use in words, for a reading to count as usual
_COMMON_USE = 1000  # about fifty words. Of rarer characters, dictionaries differ on the usual tone
_CHANGED_TONES = "12"


@build_once
def _dictionary() -> ModuleType:
    """It takes a second to load."""
    import ToJyutping

    return ToJyutping


def spell(text: str) -> list[str]:
    """Each character's reading in its word, or "" if it is unknown."""
    # The dictionary's words are traditional, and a simplified character may stand for several.
    return _spell_as_written(to_traditional(text))


def all_spellings(char: str) -> list[str]:
    """With the usual ones first."""
    spellings = usual_spellings().get(char, []) + _listed_spellings(char)
    return list(dict.fromkeys(spellings))


def singable_spellings(char: str) -> list[str]:
    """Those that a singer might take: every one, but for a common character's changed tones.

    Speech raises the tone of 人 or 年 in some words. By itself, such a character keeps its own.
    """
    usual = usual_spellings().get(char, [])
    listed = _listed_spellings(to_traditional(char))
    if _uses_of(char).total() >= _COMMON_USE:
        changed = {spelling[:-1] + tone for spelling in usual for tone in _CHANGED_TONES}
        listed = [spelling for spelling in listed if spelling not in changed]
    return usual + listed


def final_of(spelling: str) -> str:
    return _SYLLABLE.sub(r"\1", spelling)


def tone_of(spelling: str) -> str:
    """From 1 to 6. Jyutping already writes the checked tones 7, 8 and 9 as 1, 3 and 6."""
    return spelling[-1:]


@build_once
def usual_spellings() -> dict[str, list[str]]:
    """A character's first reading, and each other that a fair share of its words use.

    One that no common word has may have any of its readings.
    """
    usual = {}
    for char in map(chr, _CHARACTERS):
        if listed := _listed_spellings(char):
            counts = _uses_of(char)
            least = _LEAST_SHARE * counts.total()
            common = [spelling for spelling, count in counts.most_common() if count >= least]
            alone = spell(char) if common else listed
            usual[char] = list(dict.fromkeys(filter(None, alone + common)))
    return usual


def _uses_of(char: str) -> Counter[str]:
    uses = _uses_in_words()
    return uses.get(char) or uses.get(simplified_forms().get(char, "")) or Counter()


@build_once
def _uses_in_words() -> dict[str, Counter[str]]:
    """For the characters of both scripts. The root of a word's count keeps any one from ruling."""
    from mpengine.text.words import word_counts

    uses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, count in word_counts().items():
        if count >= _LEAST_WORD_COUNT and len(word) > 1 and is_han(word):
            traditional = to_traditional(word)
            weight = round(math.sqrt(count))
            for *forms, spelling in zip(
                word, traditional, _spell_as_written(traditional), strict=True
            ):
                for char in set(forms):
                    uses[char][spelling] += weight
    return dict(uses)


def _spell_as_written(text: str) -> list[str]:
    read = _dictionary().get_jyutping_list(text)
    return [spelling if _SYLLABLE.fullmatch(spelling or "") else "" for _, spelling in read]


def _listed_spellings(char: str) -> list[str]:
    """A few characters, such as 浬, are also read as two syllables. Those readings are left out."""
    candidates = _dictionary().get_jyutping_candidates(char)
    return [each for _, listed in candidates for each in listed if _SYLLABLE.fullmatch(each)]
