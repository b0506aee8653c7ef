"""Documents from a text file, which may be a song, many songs, or prose."""

import re
import unicodedata
from collections.abc import Iterator

from mpengine.errors import InputError
from mpengine.lyrics.characters import HAN, han_only
from mpengine.lyrics.songs import read_song
from mpengine.training.corpus.collections import Part, split_plain, split_timed, with_marked_title
from mpengine.training.corpus.documents import Document, Found, Skipped, found_if_worded
from mpengine.training.corpus.sources import Source

# A line that opens with the time of LRC, of QRC and its kin, or of a subtitle.
_TIME_TAG = re.compile(
    r"(?:^|\]) {0,8}(?:[\[［] ?\d{1,4}[:：,]\d|[\d:.,]{5,12} ?-->)", re.MULTILINE
)
_PROSE_LINE_BYTES = 64  # in UTF-8: 22 Han characters, or English wrapped for a page
_LEAST_PROSE_SHARE = 0.5  # of a text, in such lines
_PHRASE = re.compile(f"[{HAN}]+")
_LONGEST_VERSE_PHRASE = 9  # as in 恰似一江春水向东流
_LEAST_VERSE_SHARE = 0.97  # of a text's phrases
_SAMPLE_CHARACTERS = 100_000  # enough to tell verse from prose
# For a file with a poem on each line: more lines than one poem has, each as long as a 五绝.
_LEAST_POEMS = 20
_LEAST_POEM_PHRASES = 4

_TRACK_NUMBER = re.compile(r"^\d{1,3}(?:[ ._、-]+|(?=[^ -~]))")
_REMARK = re.compile(r" ?[(（\[【][^()（）\[\]【】]*[)）\]】]| ?-? ?副本|[ _-]?歌[词詞](?!\w)")
_ARTIST_SEPARATOR = re.compile(r" [-–—] |(?<![ -~])[-_]|[-_](?![ -~])")
_UNNAMED = re.compile("新建|未命名|无标题|^(?:歌曲?|第)?[ _]?\\d*[首章]?$")


def has_time_tags(text: str) -> bool:
    may_have_tags = "[" in text or "［" in text or "-->" in text  # far quicker than the pattern
    return may_have_tags and _TIME_TAG.search(text) is not None


def song_document(text: str) -> Document:
    """What is sung, with a blank line between stanzas and each heading on a line of its own."""
    song = read_song(text)
    stanzas = []
    for stanza in song.stanzas if song.lines() else ():
        heading = [f"[{stanza.heading}]"] if stanza.heading else []
        stanzas.append("\n".join(heading + [line.text for line in stanza.lines]))
    return Document("\n\n".join(stanzas), song.title or "")


def read_plain_text(text: str, source: Source) -> Iterator[Found | Skipped]:
    lines = text.split("\n")
    name = unicodedata.normalize("NFC", source.name.stem)
    if has_time_tags(text):
        parts = split_timed(lines)
    elif not _has_long_lines(lines):
        parts = split_plain(lines)
    elif _is_verse(text[:_SAMPLE_CHARACTERS]):
        parts = split_plain(lines)
        if len(parts) == 1 and _has_a_poem_on_each_line(lines):
            parts = [Part(number, [line]) for number, line in enumerate(lines, 1) if line.strip()]
    else:
        prose = "\n".join(line.rstrip() for line in lines).strip("\n")
        yield found_if_worded(source.place, Document(prose, _title_in_name(name, prose)))
        return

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


def _has_long_lines(lines: list[str]) -> bool:
    sizes = [len(line.strip().encode()) for line in lines]
    in_long_lines = sum(size for size in sizes if size >= _PROSE_LINE_BYTES)
    return in_long_lines > _LEAST_PROSE_SHARE * sum(sizes)


def _is_verse(text: str) -> bool:
    """Chinese in short phrases. Classical prose has those too, but also people who speak."""
    lengths = list(map(len, _PHRASE.findall(text)))
    if 2 * sum(lengths) < len("".join(text.split())):
        return False
    short = sum(length <= _LONGEST_VERSE_PHRASE for length in lengths)
    speeches = len(re.findall("[曰道说說][：:]|[“「]", text))
    return short - speeches >= _LEAST_VERSE_SHARE * len(lengths)


def _has_a_poem_on_each_line(lines: list[str]) -> bool:
    counts = sorted(len(_PHRASE.findall(line)) for line in lines if line.strip())
    return len(counts) >= _LEAST_POEMS and counts[len(counts) // 10] >= _LEAST_POEM_PHRASES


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
