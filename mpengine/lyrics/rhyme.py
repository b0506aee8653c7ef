"""The thirteen rhyme classes of Mandarin song (十三辙)."""

from collections import Counter
from functools import cache

from mpengine.errors import InputError

# Finals as pypinyin spells them in full: v is ü, and iou, uei and uen are iu, ui and un.
FINALS = {
    "发花": "a ia ua",
    "梭坡": "o e uo io",
    "乜斜": "ê ie ve ue",
    "姑苏": "u",
    "一七": "i v er",
    "怀来": "ai uai",
    "灰堆": "ei uei ui",
    "遥条": "ao iao",
    "油求": "ou iou iu",
    "言前": "an ian uan van",
    "人辰": "en in uen un vn",
    "江阳": "ang iang uang",
    "中东": "eng ing ueng ong iong",
}
CLASSES = tuple(FINALS)
_BY_FINAL = {final: name for name, finals in FINALS.items() for final in finals.split()}
_COMMON_PHRASES = 2  # a reading counts as common once this many dictionary phrases use it


@cache
def _class_of_syllable(syllable: str) -> str | None:
    from pypinyin.contrib.tone_convert import to_finals

    return _BY_FINAL.get(to_finals(syllable, strict=True))


def class_of_ending(phrase: str) -> str | None:
    """The class of the last character, read as it is in this phrase."""
    from pypinyin import Style, lazy_pinyin

    syllables = lazy_pinyin(phrase[-8:], Style.TONE, errors=lambda _: "?")
    return _class_of_syllable(syllables[-1]) if syllables else None


@cache
def sure_rhymes() -> dict[str, str]:
    """The class of each character whose common readings all fall in one."""
    from pypinyin.constants import PHRASES_DICT, PINYIN_DICT

    usual = ((chr(code), readings.partition(",")[0]) for code, readings in PINYIN_DICT.items())
    classes = {char: name for char, reading in usual if (name := _class_of_syllable(reading))}
    uses = Counter(
        (char, readings[0])
        for phrase, spelling in PHRASES_DICT.items()
        for char, readings in zip(phrase, spelling, strict=False)
    )
    for (char, reading), count in uses.items():
        if count >= _COMMON_PHRASES and classes.get(char) != _class_of_syllable(reading):
            classes.pop(char, None)
    return classes


def named_class(name: str) -> str:
    """By its name, by a final, or by an example character."""
    name = name.strip().lower()
    found = name.removesuffix("辙") if name.removesuffix("辙") in FINALS else None
    found = found or _BY_FINAL.get(name.lstrip("-").replace("ü", "v"))
    if not (found := found or (class_of_ending(name) if len(name) == 1 else None)):
        raise InputError(
            f"rhyme {name!r} is no final, no character, and none of {' '.join(CLASSES)}"
        )
    return found
