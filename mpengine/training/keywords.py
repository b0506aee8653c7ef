"""Words that a song uses, to show before it, so that a model learns to write what it is asked."""

import random
import re

from mpengine.lyrics.characters import HAN
from mpengine.text.words import dictionary_words

_HAN_RUN = re.compile(f"[{HAN}]{{2,}}")
_HEADING = re.compile(r"^\[.*\]$", re.MULTILINE)
_PHRASES_SEARCHED = 4  # cutting a whole song into words would cost more than it gains
_COUNTS = (1, 1, 1, 2, 2, 3)  # of keywords: most themes are one word
_LONGEST_WORD = 4
_GRAMMAR_FREQUENCY = 15_000  # in jieba's dictionary. Commoner words are such as 一个 and 我们
# Some keywords are any few characters, so that words which no dictionary has are followed too.
_SPAN_SHARE = 0.2


def shared_words(title: str, text: str) -> list[str]:
    """The longest stretches of a title that its song uses too. They say best what it is about."""
    for size in range(_LONGEST_WORD, 1, -1):
        stretches = (
            run[start : start + size]
            for run in _HAN_RUN.findall(title)
            for start in range(len(run) - size + 1)
        )
        if found := [stretch for stretch in stretches if stretch in text]:
            return found
    return [title] if len(title) == 1 and title in text else []


def draw_keywords(text: str, first: list[str], rng: random.Random) -> list[str]:
    """One to three, after those of `first`. None, if the text has no Han words."""
    phrases = _HAN_RUN.findall(_HEADING.sub("", text))
    count = rng.choice(_COUNTS)
    keywords = list(first)
    for phrase in rng.sample(phrases, min(len(phrases), _PHRASES_SEARCHED)):
        if len(keywords) >= count:
            break
        word = _draw_span(phrase, rng) if rng.random() < _SPAN_SHARE else _draw_word(phrase, rng)
        if word and word not in keywords:
            keywords.append(word)
    return keywords


def _draw_word(phrase: str, rng: random.Random) -> str:
    words = [
        word
        for word, frequency in dictionary_words(phrase)
        if 1 < len(word) <= _LONGEST_WORD and frequency < _GRAMMAR_FREQUENCY
    ]
    return rng.choice(words) if words else ""


def _draw_span(phrase: str, rng: random.Random) -> str:
    size = min(rng.choice((1, 2, 2, 2, 3, 4)), len(phrase))
    start = rng.randrange(len(phrase) - size + 1)
    return phrase[start : start + size]
