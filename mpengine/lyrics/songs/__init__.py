"""Songs: reading their files, asking for their shapes, and writing the results as files.

`reading` turns a file into a `Song`. `patterns` gives the pattern of a song to imitate, a preset or
a melody, and `template` writes out a template's choruses.
"""

from mpengine.lyrics.characters import BLANK, han_only
from mpengine.lyrics.songs.patterns import has_sung_tones, song_patterns
from mpengine.lyrics.songs.presets import STRUCTURES
from mpengine.lyrics.songs.reading import read_song
from mpengine.lyrics.songs.song import Line, Song
from mpengine.lyrics.songs.template import expand_template, is_heading_row

__all__ = [
    "BLANK",
    "STRUCTURES",
    "Line",
    "Song",
    "clean_template",
    "expand_template",
    "han_only",
    "has_sung_tones",
    "is_heading_row",
    "read_song",
    "song_patterns",
]


def clean_template(text: str) -> str:
    return expand_template(text).text
