"""Every option, declared once. The flags, the YAML keys and the HTTP fields follow from these."""

from mpengine.options.base import Options, PathText, option
from mpengine.options.engine import EngineOptions
from mpengine.options.form import (
    MOST_FORM_LINES,
    MOST_LINE_CHARACTERS,
    MOST_MELODY_CHARACTERS,
    MOST_SONG_CHARACTERS,
    Form,
)
from mpengine.options.sampling import SamplingParams

__all__ = [
    "MOST_FORM_LINES",
    "MOST_LINE_CHARACTERS",
    "MOST_MELODY_CHARACTERS",
    "MOST_SONG_CHARACTERS",
    "EngineOptions",
    "Form",
    "Options",
    "PathText",
    "SamplingParams",
    "option",
]
