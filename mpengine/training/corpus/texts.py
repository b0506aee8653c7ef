"""Documents from a text file, which may be a song, many songs, or prose."""

import re
import unicodedata
from collections.abc import Iterator

from mpengine.errors import InputError
from mpengine.lyrics.characters import han_only
from mpengine.lyrics.songs import read_song
from mpengine.training.corpus.collections import Part, split_plain, split_timed, with_marked_title
from mpengine.training.corpus.documents import Document, Found, Skipped, found_if_worded
from mpengine.training.corpus.kinds import has_a_poem_on_each_line, has_time_tags, is_prose
from mpengine.training.corpus.sources import Source

_TRACK_NUMBER = re.compile(r"^\d{1,3}(?:[ ._、-]+|(?=[^ -~]))")
_REMARK = re.compile(r" ?[(（\[【][^()（）\[\]【】]*[)）\]】]| ?-? ?副本|[ _-]?歌[词詞](?!\w)")
_ARTIST_SEPARATOR = re.compile(r" [-–—] |(?<![ -~])[-_]|[-_](?![ -~])")
_UNNAMED = re.compile("新建|未命名|无标题|^(?:歌曲?|第)?[ _]?\\d*[首章]?$")


def song_document(text: str) -> Document:
    """What is sung, with a blank line between stanzas and each heading on a line of its own."""
    song = read_song(text)
    stanzas = []
    for stanza in song.stanzas if song.lines() else ():
        heading = [f"[{stanza.heading}]"] if stanza.heading else []
        stanzas.append("\n".join(heading + [line.text for line in stanza.lines]))
    return Document("\n\n".join(stanzas), song.title or "")


def read_plain_text(text: str, source: Source) -> Iterator[Found | Skipped]:
    text = unicodedata.normalize("NFC", text)
    lines = text.split("\n")
    name = unicodedata.normalize("NFC", source.name.stem)
    if has_time_tags(text):
        parts = split_timed(lines)
    elif is_prose(text):
        prose = "\n".join(line.rstrip() for line in lines).strip("\n")
        yield found_if_worded(source.place, Document(prose, _title_in_name(name, prose)))
        return
    else:
        parts = split_plain(lines)
        if len(parts) == 1 and has_a_poem_on_each_line(text):
            parts = [Part(number, [line]) for number, line in enumerate(lines, 1) if line.strip()]

    if len(parts) == 1:
        yield _read_song(source.place, lines, _title_in_name(name, text))
        return
    for part in parts:
        yield _read_song(f"{source.place}:{part.number}", part.lines, "")


def _read_song(place: str, lines: list[str], named_title: str) -> Found | Skipped:
    if _opens_with(lines, named_title):
        lines = with_marked_title(lines)
    try:
        song = song_document("\n".join(lines))
    except InputError as error:
        return Skipped(place, str(error))
    return found_if_worded(place, song._replace(title=song.title or named_title))


def _opens_with(lines: list[str], title: str) -> bool:
    """Whether the first line is the title, and not a sung line that the song is named after."""
    first, second, *_ = [line.strip() for line in (*lines, "", "")]
    is_sung_again = any(line.strip() == title for line in lines[1:])
    is_apart = not second or (len(first) != len(second) and not is_sung_again)
    return bool(title) and first == title and is_apart


def _title_in_name(name: str, text: str) -> str:
    """From a file's name such as `03. 某甲 - 晴天 (Live)`. A name such as song_12 holds none."""
    if not name.isprintable():  # its bytes are in another encoding
        return ""
    bare = _REMARK.sub("", _TRACK_NUMBER.sub("", name))
    parts = [part.strip(" 《》") for part in _ARTIST_SEPARATOR.split(bare)]
    candidates = [part for part in parts if not _UNNAMED.search(part)]
    # Players put the artist first, but a title that is sung shows itself in either place.
    sung = [part for part in candidates if len(part) > 1 and part.lower() in text.lower()]
    return (sung or list(filter(han_only, candidates)) or [""])[-1]
