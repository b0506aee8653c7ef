"""A row's result in the `--format` of the run, as one more field beside its text."""

import base64
import json
from typing import Any

from mpengine.lyrics.songs import render
from mpengine.options import Form


def formatted_field(text: str, form: Form | None, format: str) -> dict[str, Any]:
    """The field is named as the format is, and holds a file's content as a row's options do."""
    if format == "text":
        return {}
    data = render(text, form, format)
    if format == "json":
        return {format: json.loads(data)}
    return {format: (base64.b64encode(data) if format == "midi" else data).decode()}
