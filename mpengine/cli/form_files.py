"""The form's options that name files at the command line. Everywhere else they hold the content."""

from pathlib import Path
from typing import Any

from mpengine.errors import InputError
from mpengine.options import MOST_MELODY_CHARACTERS, MOST_SONG_CHARACTERS
from mpengine.text.files import read_text, reading

SONG_OPTIONS = ("template", "like")
FILE_OPTIONS = (*SONG_OPTIONS, "melody")

_MOST_MELODY_BYTES = MOST_MELODY_CHARACTERS // 4 * 3  # base64 spells 3 bytes with 4 characters


def read_form_files(layer: dict[str, Any], encoding: str | None) -> dict[str, Any]:
    """The content for each option of the flags or the config that names a file."""
    contents: dict[str, Any] = {}
    for name, path in _named_files(layer).items():
        if name == "melody":
            contents[name] = _read_melody(path)
        else:
            contents[name] = read_text(path, encoding, MOST_SONG_CHARACTERS)
    return contents


def form_file_paths(layer: dict[str, Any]) -> list[str]:
    return list(_named_files(layer).values())


def _named_files(layer: dict[str, Any]) -> dict[str, str]:
    files = {name: layer[name] for name in FILE_OPTIONS if name in layer}
    for name, path in files.items():
        if not isinstance(path, str):
            raise InputError(f"{name} must name one file")
    return files


def _read_melody(path: str) -> bytes:
    with reading(path), Path(path).expanduser().open("rb") as file:
        data = file.read(_MOST_MELODY_BYTES + 1)
    if len(data) > _MOST_MELODY_BYTES:
        raise InputError(f"{path} is larger than {_MOST_MELODY_BYTES:,} bytes")
    if not data:
        raise InputError(f"{path} is empty")
    return data
