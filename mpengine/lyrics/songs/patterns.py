"""The patterns of the options that ask for a song."""

import re

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.pattern import Pattern
from mpengine.lyrics.rhyme import class_of_ending
from mpengine.lyrics.songs.imitation import sections_like
from mpengine.lyrics.songs.presets import preset_sections
from mpengine.lyrics.songs.reading import read_song
from mpengine.lyrics.songs.sections import pattern_of
from mpengine.options import Form

_MOST_SONGS_KEPT = 8
_SUNG_TONES = re.compile(r"[\W_xX]*\d[\W\d_xX]*")


def has_sung_tones(form: Form) -> bool:
    """Whether `tones` is a Cantonese pattern such as 0243, and not one of 平 and 仄."""
    return bool(form.tones and _SUNG_TONES.fullmatch(form.tones))


def song_patterns(form: Form) -> list[Pattern]:
    """For `like` or `structure`. Empty if the form has neither."""
    if form.structure is not None and form.like is not None:
        raise InputError("give structure or like, not both")
    if form.structure is not None:
        return [pattern_of(preset_sections(form.structure))]
    if form.like is not None:
        return [_pattern_like(form.like)]
    return []


def _read_pattern(song: str) -> Pattern:
    return pattern_of(sections_like(read_song(song), class_of_ending))


_pattern_like = build_once(_read_pattern, _MOST_SONGS_KEPT)
