"""A result as a file for a player, a score editor or another program."""

import json
from typing import Any, NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.songs.lrc import write_lrc
from mpengine.lyrics.songs.setting import melody_of
from mpengine.lyrics.songs.sheet import has_times, read_written, with_times, words_under_notes
from mpengine.lyrics.songs.song import Line, Stanza
from mpengine.options import MOST_SONG_CHARACTERS, Form


class Format(NamedTuple):
    media_type: str
    suffix: str
    needs: str = ""  # of the form


FORMATS = {
    "text": Format("text/plain; charset=utf-8", ".txt"),
    "lrc": Format(
        "text/plain; charset=utf-8", ".lrc", "a melody, or a song or template with time tags"
    ),
    "json": Format("application/json", ".json"),
    "midi": Format("audio/midi", ".mid", "a melody"),
    "musicxml": Format("application/vnd.recordare.musicxml+xml", ".musicxml", "a melody"),
}

_MOST_TIMED_CHARACTERS = 3 * MOST_SONG_CHARACTERS  # more than any form with times can write
_LRC_TICK = 10  # milliseconds


def formats_of(form: Form | None) -> list[str]:
    """The formats that a result of this form can be given in."""
    return [name for name in FORMATS if _can_give(form or Form(), name)]


def require_format(form: Form | None, format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"format {format!r:.40} is none of {', '.join(FORMATS)}")
    if not _can_give(form or Form(), format):
        raise InputError(f"the format {format} needs {FORMATS[format].needs}")


def render(text: str, form: Form | None = None, format: str = "text") -> bytes:
    """The bytes of a file with these words, which were written for this form.

    `lrc` has the times of the form's song or melody, and `json` has them too if there are any.
    `midi` and `musicxml` have the melody, with each syllable under its note.
    """
    form = form or Form()
    require_format(form, format)
    text = text.encode(errors="replace").decode()  # JSON can bring half a surrogate pair
    if format == "text":
        return (text.rstrip("\n") + "\n").encode()
    is_timed = has_times(form)
    if is_timed and len(text) > _MOST_TIMED_CHARACTERS:
        raise InputError(f"the text is longer than {_MOST_TIMED_CHARACTERS:,} characters")

    stanzas = read_written(text)
    title = "".join(filter(str.isprintable, " ".join((form.theme or "").split())))
    if format in ("midi", "musicxml"):
        return _with_notes(stanzas, form, format, title)
    if is_timed:
        stanzas = with_times(stanzas, form)
    if format == "json":
        return _as_json(text, stanzas, title).encode()
    if form.melody is not None:
        stanzas = [each._replace(lines=tuple(map(_on_lrc_ticks, each.lines))) for each in stanzas]
    return write_lrc(stanzas, title).encode()


def _can_give(form: Form, format: str) -> bool:
    if format == "lrc":
        return has_times(form)
    return form.melody is not None or not FORMATS[format].needs


def _with_notes(stanzas: list[Stanza], form: Form, format: str, title: str) -> bytes:
    melody = melody_of(form)  # which tells the user if music21 is missing
    from mpengine.lyrics.music.engraving import write_musicxml
    from mpengine.lyrics.music.midi_writer import write_midi

    write = write_midi if format == "midi" else write_musicxml
    return write(melody, words_under_notes(stanzas, melody), title)


def _on_lrc_ticks(line: Line) -> Line:
    start, end = (round((time or 0) / _LRC_TICK) * _LRC_TICK for time in (line.start, line.end))
    return line._replace(start=start, end=end)


def _as_json(text: str, stanzas: list[Stanza], title: str) -> str:
    """On one row, so that several results make JSONL."""
    song = {
        "title": title or None,
        "text": text,
        "stanzas": [
            {"heading": stanza.heading, "lines": list(map(_line_as_json, stanza.lines))}
            for stanza in stanzas
        ],
    }
    return json.dumps(song, ensure_ascii=False) + "\n"


def _line_as_json(line: Line) -> dict[str, Any]:
    fields: dict[str, Any] = {"text": line.text, "start_ms": line.start, "end_ms": line.end}
    if line.words:
        fields["syllables"] = [
            {"text": word.text, "start_ms": word.start, "end_ms": word.end} for word in line.words
        ]
    return fields
