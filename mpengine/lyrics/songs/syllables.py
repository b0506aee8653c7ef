"""Cutting a line at its pauses, and counting the syllables that are sung.

A Han character is one syllable. Numbers are read in Mandarin, and English is counted by its
spelling, which is right for most words and can be one off.
"""

import re
import unicodedata
from typing import NamedTuple

from mpengine.lyrics.characters import BLANK, HAN, KANA_AND_HANGUL, NOT_HAN, PHRASE_END

UNWRITTEN = "ゑ"  # a disused kana, which stands in for a blank and so counts as one syllable

_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0400-\u04ff"  # Latin and Cyrillic
_SPACED_SCRIPT = f"{_LETTER}0-9'’\uac00-\ud7a3"  # beside these, a space is no pause
_FULL_WIDTH_ALPHANUMERIC = re.compile("[０-９Ａ-Ｚａ-ｚ％]+")
_PAUSE = re.compile(
    rf"""[(（] (?= [^()（）]{{1,40}} [)）] $ ) |      # An echo at the end, or a mark or a space:
         (?! (?<=[0-9]) [.:] [0-9] )               # not within 3.5 or 12:30,
         (?! (?<=[0-9]) , [0-9]{{3}} )             # nor within 1,000,
         (?! (?<=[{_SPACED_SCRIPT}]) \s )          # nor the space after an English word,
         (?! \s [{_SPACED_SCRIPT}] )               # nor the space before one
         {PHRASE_END.pattern}""",
    re.VERBOSE,
)
_SUNG = re.compile(
    rf"""(?P<character> (?![ゃゅょャュョ]) [{HAN}々{KANA_AND_HANGUL}] )  # small kana join the last
       | (?P<word> [{_LETTER}]+ (?: ['’] [{_LETTER}]+ )* )
       | (?P<number> [0-9]+ (?: ,[0-9]{{3}} )* ) (?P<fraction> [.:][0-9]+ )? (?P<percent> % )?""",
    re.VERBOSE,
)

# Before these a number is an amount (三百六十五天). Elsewhere a long one is a code (五二零).
_MEASURE_WORDS = frozenset(
    "个個天日夜年岁歲次遍回里米公度分秒小万萬亿億元块塊朵颗顆封首步页頁种種只张張条條滴场場"
)
_MOST_AMOUNT_DIGITS = 12

_VOWELS = re.compile("[aeiouy]+|[аеёиоуыэюя]")
# Each match is a written vowel that is not sung: love, loved, loves, lonely, sometimes, tongue.
_SILENT_VOWEL = re.compile(
    r"""(?<=[^aeiouy]) (?<![^aeiouylrw]l) (?<![^aeiouyr]r) e $
      | (?<=[^aeiouytd]) (?<![^aeiouylrw]l) (?<![^aeiouyr]r) ed $
      | (?<=[^aeiouyscxzg]) (?<![cs]h) (?<![^aeiouylrw]l) (?<![^aeiouyr]r) es $
      | (?<=[aeiouy][^aeiouy]) e (?= ly$ | less | ness | ful | ments?$ | thing | one$ | body
                                   | times?$ | where | how$ | day$ | ways?$ | town | land | work )
      | (?<=[gq]) ue s? $""",
    re.VERBOSE,
)
# Each match is a syllable that shares its group of vowels with another: going, radio, isn't.
_HIDDEN_SYLLABLE = re.compile(
    r"""[aeiouy] ing s? $ | [aeiou] y (?= [aou] | er | i(?!ng) ) | [^cgstlnx] io | [^ct] ia | iet
      | [^aeiou]ie(?:r|st)$ | [^gq] ua | eo s? $ | [^aeiour] nt' $ | [st]h?ms? $""",
    re.VERBOSE,
)
# Common words of songs that the rules get wrong.
_IRREGULAR_WORDS = {
    1: "aren't eyes eyed",
    2: "ok every maybe naked wicked lion poem poet cruel ruin science create cafe evening business "
    "goodbyes someone diamond diamonds fashion argue",
    3: "everything everyone everyday everywhere everytime anyone idea ideas area violin whoever",
    4: "everybody karaoke reality",
}
_IRREGULAR = {word: count for count, words in _IRREGULAR_WORDS.items() for word in words.split()}


class Phrase(NamedTuple):
    text: str
    syllables: int
    han_ending: str  # the Han characters that end it, which give its rhyme; empty after English


def split_phrases(line: str) -> list[Phrase]:
    line = _FULL_WIDTH_ALPHANUMERIC.sub(lambda run: unicodedata.normalize("NFKC", run[0]), line)
    phrases = []
    for text in _PAUSE.split(line):
        sung = list(_SUNG.finditer(text))
        if sung:
            han_ending = NOT_HAN.split("".join(part[0] for part in sung))[-1]
            phrases.append(Phrase(text.strip(), sum(map(_syllables_in, sung)), han_ending))
    return phrases


def syllables_of(line: str) -> list[list[str]]:
    """For each phrase, what stands under each of its notes.

    A longer word stands under the first of its notes, and a blank leaves its note bare.
    """
    return [
        [
            "" if index or part[0] == UNWRITTEN else part[0]
            for part in _SUNG.finditer(phrase.text)
            for index in range(_syllables_in(part))
        ]
        for phrase in split_phrases(line.replace(BLANK, UNWRITTEN))
    ]


def _syllables_in(part: re.Match[str]) -> int:
    if part["character"]:
        return 1
    if part["word"]:
        return english_syllables(part["word"])
    return _number_syllables(part)


def _number_syllables(number: re.Match[str]) -> int:
    digits = number["number"].replace(",", "")
    count = len(digits) if _is_read_by_digit(number) else _amount_syllables(digits)
    fraction = number["fraction"] or ""
    if fraction.startswith(":"):  # a time of day
        count += len("点") + _amount_syllables(fraction[1:])
    elif fraction:
        count += len("点") + len(fraction[1:])
    if number["percent"]:
        count += len("百分之")
    return count


def _is_read_by_digit(number: re.Match[str]) -> bool:
    """Years and codes are, and amounts are not."""
    digits = number[0]
    if not digits.isdigit() or len(digits) <= 2:
        return False
    following = number.string[number.end() : number.end() + 2].strip()[:1]
    is_year = len(digits) == 4 and following == "年" and digits != "1000"
    return is_year or not (digits.endswith("00") or following in _MEASURE_WORDS)


def _amount_syllables(digits: str) -> int:
    """The length of the amount in Chinese numerals: 105 is 一百零五."""
    if digits.startswith("0") or len(digits) > _MOST_AMOUNT_DIGITS:
        return len(digits)
    count = 0
    groups = [digits[max(end - 4, 0) : end] for end in range(len(digits), 0, -4)]  # 个, 万 and 亿
    for rank, group in enumerate(groups):
        figures = len(group) - group.count("0")
        place_names = figures - (group[-1] != "0")  # 十, 百 and 千
        zeros = len(re.findall("0+[1-9]", group))
        count += figures + place_names + zeros + (rank > 0 and figures > 0)
    opens_with_ten = len(groups[-1]) == 2 and digits[0] == "1"  # 十八, not 一十八
    return count - opens_with_ten


def english_syllables(word: str) -> int:
    plain = unicodedata.normalize("NFD", word.lower().replace("’", "'").replace("é", "ay"))
    plain = "".join(char for char in plain if not unicodedata.combining(char))
    if count := _IRREGULAR.get(plain.removesuffix("'s")):
        return count
    is_hum = set(plain) <= set("hm")
    if word.isupper() and not _VOWELS.search(plain) and not is_hum:
        return len(plain) + 2 * plain.count("w")  # spelled out, as DJ and KTV are
    stem, _, suffix = plain.partition("'")
    if suffix == "t":
        stem += "t'"  # for the rule that finds the second syllable of isn't
    elif suffix == "s":
        stem += "s"
    elif _VOWELS.search(suffix) and suffix not in ("re", "ve"):
        stem += suffix  # o'clock
    count = len(_VOWELS.findall(stem))
    count += len(_HIDDEN_SYLLABLE.findall(stem)) - len(_SILENT_VOWEL.findall(stem))
    return max(count, 1)
