"""The page's settings as a form. If they make none, the error names the setting to mark."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.music.files import read_score
from mpengine.lyrics.music.voice import WhichTrack
from mpengine.options import Form
from mpengine.server.bodies import Fields
from mpengine.server.editor.shape import Shape, shapes_of
from mpengine.server.errors import HttpError

MOST_FORMS_KEPT = 8  # a form is read again at each keystroke in its song

# How other settings are to be read.
_CONTEXT = ("language", "rhyme_book")
# Of two settings that disagree, the one that is later here, or not here, takes the blame.
_ORDER = (*_CONTEXT, "tune", "tones", "couplet", "structure", "like", "melody", "line_lengths")

type _Items = tuple[tuple[str, str], ...]


class Settings(NamedTuple):
    given: Mapping[str, str]
    form: Form
    shapes: list[Shape]

    @property
    def is_open(self) -> bool:
        """The song may have any number of lines."""
        return not self.shapes[0].places


class _Refusal(NamedTuple):
    message: str
    code: str | None
    setting: str | None
    tracks: list[Fields] | None = None  # to choose the voice from


class SettingError(HttpError):
    def __init__(self, refusal: _Refusal) -> None:
        super().__init__(HTTPStatus.BAD_REQUEST, refusal.message, refusal.code, refusal.setting)
        self._tracks = refusal.tracks

    @property
    def body(self) -> dict[str, Any]:
        return {"error": super().body["error"] | {"tracks": self._tracks}}


def tracks_of(melody: str) -> list[Fields]:
    return [{"name": track.name, "notes": len(track.notes)} for track in read_score(melody).tracks]


def read_settings(given: Mapping[str, str], defaults: Form | None = None) -> Settings:
    """`defaults` are the server's, which a completion also takes for what it leaves out."""
    outcome = _read_once(tuple(sorted(given.items())), defaults or Form())
    if isinstance(outcome, _Refusal):
        raise SettingError(outcome)
    return outcome


def _read(items: _Items, defaults: Form) -> Settings | _Refusal:
    given: dict[str, Any] = dict(items)
    try:
        form = defaults.replace(**given)
        return Settings(given, form, shapes_of(form))
    except WhichTrack as error:
        return _Refusal(str(error), None, "melody_track", tracks_of(form.melody or ""))
    except InputError as error:
        return _first_refusal(given, defaults) or _Refusal(str(error), None, None)


_read_once = build_once(_read, MOST_FORMS_KEPT)


def _first_refusal(given: dict[str, str], defaults: Form) -> _Refusal | None:
    """Add the settings one at a time, until one of them spoils the form."""
    names = [name for name in dict.fromkeys([*_ORDER, *given]) if name in given]
    for count, name in enumerate(names, 1):
        if error := _error_with(given, names[:count], defaults):
            alone = _error_with(given, [*_CONTEXT, name], defaults)
            return _Refusal(str(alone or error), None if alone else "conflict", name)
    return None


def _error_with(given: dict[str, str], names: list[str], defaults: Form) -> InputError | None:
    if "melody" in names:
        names = [*names, "melody_track"]
    options: dict[str, Any] = {name: given[name] for name in names if name in given}
    try:
        shapes_of(defaults.replace(**options))
    except InputError as error:
        return error
    return None
