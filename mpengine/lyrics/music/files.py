"""From the `melody` option to a `Score`. The option holds a file's content, and never its name."""

import base64
import re
from importlib.util import find_spec

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.music.score import Score

MOST_MELODIES_KEPT = 8

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_MIDI_OPENINGS = (b"MThd", b"RIFF")
_XML_OPENING = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*<")


def _read_score(content: str) -> Score:
    if find_spec("music21") is None:
        raise InputError("a melody needs music21: pip install 'mpengine[music]'")
    from mpengine.lyrics.music.compressed import unpack_score
    from mpengine.lyrics.music.midi import read_midi
    from mpengine.lyrics.music.musicxml import read_musicxml
    from mpengine.lyrics.music.xml_tree import parse_xml

    content = content.lstrip("\ufeff \t\r\n")
    if content.startswith("<"):
        return read_musicxml(parse_xml(content))
    data = _from_base64(content)
    if data.startswith(_MIDI_OPENINGS):
        return read_midi(data)
    if data.startswith(b"PK"):
        data = unpack_score(data)
    if _XML_OPENING.match(data):
        return read_musicxml(parse_xml(data))
    raise InputError("the melody is neither MIDI nor MusicXML" if data else "the melody is empty")


read_score = build_once(_read_score, MOST_MELODIES_KEPT)


def _from_base64(content: str) -> bytes:
    if prefix := _DATA_URL.match(content):
        content = content[prefix.end() :]
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise InputError(
            f"melody must hold the file itself, as MusicXML or in base64, not {content!r:.40}"
        ) from None
