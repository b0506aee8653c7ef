"""The patterns of the options that ask for a song."""

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.pattern import Pattern
from mpengine.lyrics.rhyme import book_of_form
from mpengine.lyrics.rhyme.cantonese import CantoneseBook
from mpengine.lyrics.songs.imitation import sections_like
from mpengine.lyrics.songs.presets import preset_sections
from mpengine.lyrics.songs.reading import read_song
from mpengine.lyrics.songs.sections import pattern_of
from mpengine.lyrics.songs.setting import has_sung_tones, sections_set_to, setting_of
from mpengine.options import Form

_MOST_PATTERNS_KEPT = 8
_SONG_OPTIONS = {"like", "structure", "melody", "melody_track", "tones", "language", "rhyme_book"}


def song_patterns(form: Form) -> list[Pattern]:
    """For `melody`, 0243 `tones`, `structure` or `like`. Empty if the form has none of them."""
    if form.melody_track is not None and form.melody is None:
        raise InputError("melody_track needs a melody")
    shapes = [name for name in ("melody", "like") if getattr(form, name) is not None]
    if has_sung_tones(form):
        shapes.append("tones")
    if form.structure is not None and shapes:
        raise InputError(f"give structure or {shapes[0]}, not both")
    if form.structure is None and not shapes:
        return []
    # Forms that differ only in their other options share a pattern.
    return [_pattern(form.replace(**dict.fromkeys(form.model_fields_set - _SONG_OPTIONS)))]


def _make_pattern(form: Form) -> Pattern:
    """Beside a melody or tones, a song to imitate lends nothing but words to avoid."""
    is_cantonese = form.language == "cantonese" or has_sung_tones(form)
    book = CantoneseBook.name if is_cantonese else None
    if form.melody is not None or has_sung_tones(form):
        sections = sections_set_to(setting_of(form))
    elif form.structure is not None:
        sections = preset_sections(form.structure)
    else:
        sections = sections_like(read_song(form.like or ""), book_of_form(form).class_of_ending)
    return pattern_of(sections, book)


_pattern = build_once(_make_pattern, _MOST_PATTERNS_KEPT)
