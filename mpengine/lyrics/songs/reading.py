"""Reading songs as players, lyric sites and people save them.

`read_song` works in passes over the rows of a file. `timing` takes the tags off and puts the rows
in the order sung, `unsung` and `title` mark those that are not sung, and `structure` gathers the
rest into stanzas, with their `singers`. `labels` knows the words that they all look for, and
`syllables` counts a line.
"""

from mpengine.lyrics.songs.singers import Singers
from mpengine.lyrics.songs.song import Song
from mpengine.lyrics.songs.structure import gather_stanzas
from mpengine.lyrics.songs.timing import read_rows
from mpengine.lyrics.songs.unsung import mark_unsung


def read_song(text: str) -> Song:
    """From LRC, word-timed lyrics, subtitles or plain text."""
    tags, rows = read_rows(text)
    title, credits = mark_unsung(rows, tags)
    stanzas = gather_stanzas(rows, Singers(rows, tags), len(text))
    return Song(
        title=title,
        credits=credits,
        stanzas=stanzas,
        tags=tags,
        passed_over=tuple((row.unsung, row.text) for row in rows if row.unsung),
    )
