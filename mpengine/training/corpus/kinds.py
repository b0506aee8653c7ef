"""Telling what kind of text a file holds, from its first pages."""

import re

from mpengine.lyrics.characters import HAN_RUN
from mpengine.training.corpus.collections import MOST_SONG_LINES

_SAMPLE_CHARACTERS = 100_000

# A line that opens with the time of LRC, of QRC and its kin, or of a subtitle.
_TIME_TAG = re.compile(
    r"(?:^|\]) {0,8}(?:[\[［] ?\d{1,4}[:：,]\d|[\d:.,]{5,12} ?-->)", re.MULTILINE
)
_MOST_LINES_A_TAG = 20  # with fewer tags than that, they are such as a novel's footnotes

_PROSE_LINE_COLUMNS = 55  # English wrapped for a page, or 28 Han characters. Sung lines are shorter
_LEAST_PROSE_SHARE = 0.4  # of a text, in such lines
_SENTENCE_END = re.compile("[。！？.!?]")
_MOST_SENTENCE_CHARACTERS = 300  # on average. Lyrics have few full stops, even in long lines
_SPEECH = re.compile("[曰道说說][：:]|[“「]")
_LEAST_SPEECH_SHARE = 0.1  # of the lines of a novel whose paragraphs are short

_LONGEST_VERSE_PHRASE = 9  # as in 恰似一江春水向东流
_LEAST_VERSE_SHARE = 0.97  # of a text's phrases
# For a file with a poem on each line: more lines than one poem has, each as long as a 五绝.
_LEAST_POEMS = 20
_LEAST_POEM_PHRASES = 4
_LEAST_POEM_SHARE = 0.9  # of its lines


def has_time_tags(text: str) -> bool:
    if not ("[" in text or "［" in text or "-->" in text):  # far quicker than the pattern
        return False
    sample = text[:_SAMPLE_CHARACTERS]
    return len(_TIME_TAG.findall(sample)) * _MOST_LINES_A_TAG > sample.count("\n")


def is_prose(text: str) -> bool:
    """Sentences in long lines, or many lines in which people speak."""
    lines = _sample_lines(text)
    sample = "".join(lines)
    widths = list(map(_columns, lines))
    in_long_lines = sum(width for width in widths if width >= _PROSE_LINE_COLUMNS)
    has_long_lines = in_long_lines > _LEAST_PROSE_SHARE * sum(widths)
    speeches = sum(bool(_SPEECH.search(line)) for line in lines)
    has_dialogue = len(lines) > MOST_SONG_LINES and speeches >= _LEAST_SPEECH_SHARE * len(lines)
    has_sentences = len(_SENTENCE_END.findall(sample)) * _MOST_SENTENCE_CHARACTERS > len(sample)
    return (has_long_lines or has_dialogue) and has_sentences and not _is_verse(lines)


def has_a_poem_on_each_line(text: str) -> bool:
    lines = _sample_lines(text)
    poems = sum(len(HAN_RUN.findall(line)) >= _LEAST_POEM_PHRASES for line in lines)
    return poems >= max(_LEAST_POEMS, _LEAST_POEM_SHARE * len(lines)) and _is_verse(lines)


def _sample_lines(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text[:_SAMPLE_CHARACTERS].split("\n"))))


def _columns(line: str) -> int:
    """A Han character takes two columns, and three bytes of UTF-8."""
    return (len(line) + len(line.encode())) // 2


def _is_verse(lines: list[str]) -> bool:
    """Chinese in short phrases. Classical prose has those too, but also people who speak."""
    text = "\n".join(lines)
    lengths = list(map(len, HAN_RUN.findall(text)))
    if 2 * sum(lengths) < len(text):
        return False
    short = sum(length <= _LONGEST_VERSE_PHRASE for length in lengths)
    return short - len(_SPEECH.findall(text)) >= _LEAST_VERSE_SHARE * len(lengths)
