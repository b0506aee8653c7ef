"""A call's `format`: its choices as the contents of files, in place of plain text."""

import base64

from mpengine.decoding.request import Chunk
from mpengine.errors import InputError
from mpengine.lyrics.songs import FORMATS, render
from mpengine.options import Form
from mpengine.server.bodies import Fields

PLAIN_TEXT = "text"
_BINARY_FORMATS = {"midi"}  # which JSON carries in base64


def take_format(fields: Fields) -> str:
    format = fields.pop("format", PLAIN_TEXT)
    if not isinstance(format, str) or format not in FORMATS:
        raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r:.40}")
    return format


def as_file(chunks: list[Chunk], form: Form | None, format: str) -> Chunk:
    """All of one sample's chunks as one, whose text is the file."""
    content = render("".join(chunk.text for chunk in chunks), form, format)
    if format in _BINARY_FORMATS:
        content = base64.b64encode(content)
    reasoning = "".join(chunk.reasoning for chunk in chunks)
    return chunks[-1]._replace(text=content.decode(), reasoning=reasoning)
