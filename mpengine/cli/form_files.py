"""The form's options that name files at the command line. Everywhere else they hold the content."""

import logging
from pathlib import Path
from typing import Any

from mpengine.errors import InputError
from mpengine.lyrics.songs import is_heading_row
from mpengine.options import MOST_MELODY_CHARACTERS, MOST_SONG_CHARACTERS
from mpengine.text.files import read_text, reading

SONG_OPTIONS = ("template", "like")
FILE_OPTIONS = (*SONG_OPTIONS, "melody")

_MOST_MELODY_BYTES = MOST_MELODY_CHARACTERS // 4 * 3  # base64 spells 3 bytes with 4 characters

_log = logging.getLogger(__name__)


class FormFiles:
    """The files that the flags, or a config, name for the form."""

    def __init__(self, layer: dict[str, Any], encoding: str | None) -> None:
        self.contents: dict[str, Any] = {}  # by option
        self.paths: list[str | Path] = []
        for name in FILE_OPTIONS:
            if name in layer:
                self._read_file(name, layer[name], encoding)
        if "avoid_copying" in layer:
            self._read_songs_to_avoid(layer["avoid_copying"], encoding)

    def _read_file(self, name: str, path: Any, encoding: str | None) -> None:
        if not isinstance(path, str):
            raise InputError(f"{name} must name one file")
        self.paths.append(path)
        if name == "melody":
            self.contents[name] = _read_melody(path)
        else:
            self.contents[name] = read_text(path, encoding, MOST_SONG_CHARACTERS)

    def _read_songs_to_avoid(self, named: Any, encoding: str | None) -> None:
        from mpengine.training.corpus import read_documents

        paths = named if isinstance(named, list) else [named]
        if not all(isinstance(path, str) for path in paths):
            raise InputError("avoid_copying must name files or folders")
        if not any(paths):  # which clears the songs of a config
            self.contents["avoid_copying"] = ""
            return
        corpus = read_documents(filter(None, paths), encoding)
        for line in corpus.skipped_lines():
            _log.warning("avoid_copying: %s", line)
        self.paths += corpus.files
        self.contents["avoid_copying"] = [_sung_rows(song.text) for song in corpus.documents]


def _sung_rows(song: str) -> str:
    """Without its headings, a song need not be read a second time for what is sung."""
    rows = song.split("\n")
    return "\n".join(row for row in rows if not (row.startswith("[") and is_heading_row(row)))


def _read_melody(path: str) -> bytes:
    with reading(path), Path(path).expanduser().open("rb") as file:
        data = file.read(_MOST_MELODY_BYTES + 1)
    if len(data) > _MOST_MELODY_BYTES:
        raise InputError(f"{path} is larger than {_MOST_MELODY_BYTES:,} bytes")
    if not data:
        raise InputError(f"{path} is empty")
    return data
