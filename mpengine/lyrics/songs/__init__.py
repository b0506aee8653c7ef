"""Songs: reading their files, asking for their shapes, and writing the results as files.

`reading` turns a file into a `Song`. `patterns` gives the pattern of a song to imitate, a preset or
a melody, and `template` writes out a template's choruses. `setting` joins words to a melody, and
`formats` writes a result as a file.
"""

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.songs.formats import FORMATS, formats_of, render, require_format
from mpengine.lyrics.songs.patterns import song_patterns
from mpengine.lyrics.songs.presets import STRUCTURES
from mpengine.lyrics.songs.reading import read_song
from mpengine.lyrics.songs.setting import describe_melody, fit_words, has_sung_tones
from mpengine.lyrics.songs.song import Line, Song
from mpengine.lyrics.songs.template import expand_template, is_heading_row

__all__ = [
    "BLANK",
    "FORMATS",
    "STRUCTURES",
    "Line",
    "Song",
    "describe_melody",
    "expand_template",
    "fit_words",
    "formats_of",
    "has_sung_tones",
    "is_heading_row",
    "read_song",
    "render",
    "require_format",
    "song_patterns",
]
