"""The ways of showing a song, as `text.layout` defines them: with a header, and with previews."""

import random
import re
from typing import NamedTuple

from mpengine.lyrics.characters import HAN
from mpengine.lyrics.themes import MOST_TITLE_CHARACTERS
from mpengine.text import layout
from mpengine.training.corpus import Document
from mpengine.training.keywords import draw_keywords, shared_words

# A kind of verse is always named, so that text with no header is of the corpus's main kind.
_KINDS = ("五绝", "七绝", "五律", "七律", "古诗", "对联", "歌词")
_TUNE_SHARE = 0.5
# Of the songs that are shown with a theme. The rest get a keyword as their title too, which is
# how generation gives a theme.
_EVERYDAY_SHARE = 0.6  # of those that have themes of their own
_OWN_TITLE_SHARE = 0.25

_GAP_COUNTS = (1, 1, 2)
_WHOLE_PHRASE_SHARE = 0.65  # of gaps. The others lie within a phrase
_OPEN_AHEAD_SHARE = 0.15  # of gaps, whose preview shows a further blank phrase after the next
# Han text outside headings such as [副歌].
_PHRASE = re.compile(rf"^\[.*\]$|([{HAN}]+)", re.MULTILINE)


class Piece(NamedTuple):
    text: str
    is_taught: bool  # headers and previews are only read


def draw_header(song: Document, theme_share: float, rng: random.Random) -> list[Piece]:
    tune = song.tune if song.tune in _KINDS or rng.random() < _TUNE_SHARE else ""
    title, keywords = _draw_theme(song, rng) if rng.random() < theme_share else ("", [])
    header = layout.header(title, keywords, tune)
    if not header:
        return []
    if header.strip() == tune:  # taught to end the line, so that a tune's bare name is a prompt
        return [Piece(tune, False), Piece("\n", True)]
    return [Piece(header, False)]


def _draw_theme(song: Document, rng: random.Random) -> tuple[str, list[str]]:
    if song.themes and rng.random() < _EVERYDAY_SHARE:
        theme = rng.choice(song.themes)
        return theme, [theme]
    shared = shared_words(song.title, song.text)
    keywords = draw_keywords(song.text, rng.sample(shared, min(len(shared), 1)), rng)
    has_title = 0 < len(song.title) <= MOST_TITLE_CHARACTERS
    if has_title and (not keywords or rng.random() < _OWN_TITLE_SHARE):
        return song.title, keywords
    return "".join(keywords[:1]), keywords


def draw_gaps(text: str, rng: random.Random) -> list[Piece]:
    """The text, with a preview before one or two of its phrases."""
    matches = [match for match in _PHRASE.finditer(text) if match[1]]
    phrases = [match[1] for match in matches]
    chosen = sorted(rng.sample(range(len(phrases)), min(rng.choice(_GAP_COUNTS), len(phrases))))
    for index in chosen:
        phrases[index] = _with_gap(phrases[index], rng)
        if index + 2 < len(phrases) and rng.random() < _OPEN_AHEAD_SHARE:
            phrases[index + 2] = layout.GAP * len(phrases[index + 2])

    pieces = []
    start = 0
    for index in chosen:
        if preview := layout.preview(phrases, index):
            pieces += [Piece(text[start : matches[index].start()], True), Piece(preview, False)]
            start = matches[index].start()
    return [*pieces, Piece(text[start:], True)]


def _with_gap(phrase: str, rng: random.Random) -> str:
    if rng.random() < _WHOLE_PHRASE_SHARE:
        return layout.GAP * len(phrase)
    size = rng.randint(1, max(1, len(phrase) - 2))
    start = rng.randrange(len(phrase) - size + 1)
    return phrase[:start] + layout.GAP * size + phrase[start + size :]
