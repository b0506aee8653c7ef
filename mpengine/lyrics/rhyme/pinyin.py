"""How Mandarin reads a character, in general and at the end of a line."""

import re
from collections import Counter, defaultdict
from functools import cache
from types import ModuleType
from typing import NamedTuple

from mpengine.lyrics.cache import build_once
from mpengine.lyrics.script import simplified_forms, to_simplified

LEAST_WORDS = 2  # a reading counts as common once this many dictionary words use it
_LEAST_SHARE_OF_WORDS = 0.15  # for a reading that differs from the first only in its tone
_LONGEST_WORD = 8  # characters; enough to hold the word that decides how its last one is read
_TONE_CHANGES = {"一": ("yí", "yì"), "不": ("bú",)}  # spoken in some words, but not readings

# A dictionary's first reading is the commonest in running text, where 还 is mostly the adverb hái.
# These are the readings that can end a line when the character stands alone, the likeliest first.
_AT_LINE_END = {
    "还": "huán", "都": "dū", "更": "gēng", "为": "wéi", "似": "sì", "只": "zhī", "尽": "jìn",
    "勒": "lè", "卜": "bǔ", "颇": "pō", "鹄": "hú", "阿": "ē", "娜": "nuó", "地": "dì", "得": "dé",
    "了": "le liǎo", "着": "zhe zhuó zháo", "著": "zhe zhuó zhù zháo", "行": "xíng háng",
    "没": "mò méi", "长": "cháng zhǎng", "重": "zhòng chóng", "弹": "tán dàn", "薄": "bó báo",
    "塞": "sài sè sāi", "泊": "bó pō", "裳": "cháng shang", "觉": "jué jiào", "乐": "lè yuè",
    "咽": "yè yàn yān", "藉": "jiè jí", "阙": "què quē", "曲": "qǔ qū", "舍": "shè shě",
}  # fmt: skip
_NUMERALS = "一二两三四五六七八九十百千万几数半"
# The endings that choose one of those readings, where the dictionary has no word or another sense.
_READING_AFTER = {
    "liǎo": "[不得未难时方终初自易]了",
    "zháo": "[不得睡点猜][着著]",
    "háng": f"[{_NUMERALS}成雁诗泪]行",
    "xíng": "同行",
    "chóng": f"[{_NUMERALS}重]重",
    "méi": "[还也都有了]没",
    "jiào": "[睡午一个好懒]觉",
    "yuè": "[仙奏雅鼓弦管配]乐",
}


class Syllable(NamedTuple):
    initial: str
    final: str  # in full: v is ü, and iou, uei and uen are iu, ui and un
    tone: int  # 0 for the neutral tone


@build_once
def load_pypinyin() -> ModuleType:
    """The only import of pypinyin, which is slow to load.

    Its modules import each other, so two threads that enter through different ones can deadlock.
    """
    import pypinyin.contrib.tone_convert

    return pypinyin


@cache
def parse_syllable(spelling: str) -> Syllable:
    convert = load_pypinyin().contrib.tone_convert
    number = convert.to_tone3(spelling)[-1]
    return Syllable(
        convert.to_initials(spelling, strict=True),
        convert.to_finals(spelling, strict=True),
        int(number) if number.isdigit() else 0,
    )


def known_characters() -> list[str]:
    return list(map(chr, load_pypinyin().constants.PINYIN_DICT))


@build_once
def _uses_in_words() -> dict[str, Counter[str]]:
    """For each simplified character with several readings, how many words use each."""
    constants = load_pypinyin().constants
    several = {chr(code) for code, listed in constants.PINYIN_DICT.items() if "," in listed}
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for word, spellings in constants.PHRASES_DICT.items():
        for char, spelling in zip(word, spellings, strict=False):
            if char in several and spelling[0] not in _TONE_CHANGES.get(char, ()):
                uses[char][spelling[0]] += 1
    return dict(uses)


def spellings_in_use(char: str) -> dict[str, int]:
    """The readings of a character that are in use, each with a count of the words that have it.

    The first is the dictionary's first. A traditional character counts the words of its
    simplified form, in the readings that it shares with it.
    """
    listed = load_pypinyin().constants.PINYIN_DICT.get(ord(char), "").split(",")
    if len(listed) == 1:
        return {listed[0]: 0} if listed[0] else {}
    simplified = simplified_forms().get(char, char)
    uses = _uses_in_words().get(simplified, Counter())
    found = {listed[0]: uses[listed[0]]}
    for spelling in [*uses, *line_end_spellings(char)]:
        if char == simplified or spelling in listed:
            found[spelling] = uses[spelling]
    return found


def least_words_for_tone(uses: dict[str, int]) -> float:
    """How many words make a second tone common, given a character's `spellings_in_use`."""
    return max(LEAST_WORDS, _LEAST_SHARE_OF_WORDS * sum(uses.values()))


def line_end_spellings(char: str) -> list[str]:
    """Empty unless the character is read in its own way at the end of a line."""
    return _AT_LINE_END.get(simplified_forms().get(char, char), "").split()


def ending_spellings(phrase: str) -> list[str]:
    """How the last character of a line may be read, the likeliest reading first."""
    if not phrase:
        return []
    ending = to_simplified(phrase[-_LONGEST_WORD:])
    spellings = line_end_spellings(phrase[-1]) or list(spellings_in_use(phrase[-1]))
    for spelling, context in _READING_AFTER.items():
        if re.search(context + "$", ending):
            return list(dict.fromkeys([spelling, *spellings]))
    words = load_pypinyin().constants.PHRASES_DICT
    for start in range(len(ending) - 1):
        if word := words.get(ending[start:]):
            spelling = word[-1][0]
            # A neutral syllable is often sung in full, as 了 is sung liǎo.
            sung = [] if parse_syllable(spelling).tone else line_end_spellings(phrase[-1])
            return list(dict.fromkeys([spelling, *sung]))
    return spellings
