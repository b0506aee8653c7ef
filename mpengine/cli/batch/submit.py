"""Turning a row into a request: its own options over the command line's."""

import logging
import os
import re
from contextlib import suppress
from typing import Any

from mpengine.cli.answers import chat_by_default
from mpengine.cli.batch.fields import EVERYDAY_FORM_NAMES
from mpengine.cli.batch.rows import Row
from mpengine.cli.form_files import SONG_OPTIONS
from mpengine.cli.results import refuse_unfit_format
from mpengine.decoding.request import Request
from mpengine.decoding.seeds import derive
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import SamplingParams

_CHAT_OPTIONS = ("system", "thinking")
_SONG_FILE_NAME = re.compile(r".*\.(txt|e?lrc|[kqy]rc|srt|ass|vtt|md|docx?)", re.IGNORECASE)
# MusicXML, a data URL, or base64 of MIDI, a zip file or XML: no data set's label looks so.
_MELODY_FILE = re.compile(r"\s*(?:<|data:|TVRoZ|UEsD|PD94)")
_MOST_FIELDS_REPORTED = 20

_log = logging.getLogger(__name__)


class RowSubmitter:
    def __init__(self, engine: Engine, params: SamplingParams, format: str) -> None:
        self._engine = engine
        self._format = format
        self._params = params
        self._params_for_text = chat_by_default(engine, params)
        self._reported_fields: set[str] = set()
        self._unsuited_rows = 0

    def submit(self, row: Row) -> Request:
        """A column such as `tune` or `structure` that the form cannot use is the user's own."""
        try:
            return self._submit(row, [])
        except InputError as error:
            doubtful = _doubtful_options(row)
            choices = [[name] for name in doubtful] + ([doubtful] if len(doubtful) > 1 else [])
            for passed_over in choices:
                with suppress(InputError):
                    request = self._submit(row, passed_over)
                    self._report_unsuited(row, passed_over, error)
                    return request
            raise

    def _submit(self, row: Row, passed_over: list[str]) -> Request:
        params = self._params_for(row, passed_over)
        refuse_unfit_format(params, self._format)
        if row.prompt is not None:
            request = self._engine.submit(row.prompt, params)
        else:
            request = self._engine.submit_chat(row.messages or [], params)
        if request.is_endless:
            request.cancel()
            raise InputError("this row would never end: set max_new_tokens or stop")
        return request

    def _params_for(self, row: Row, passed_over: list[str]) -> SamplingParams:
        may_be_message = isinstance(row.prompt, str) and not row.is_completion
        inherited = self._params_for_text if may_be_message else self._params
        defaults = inherited.given()
        if inherited.seed is not None:
            defaults["seed"] = derive("row", inherited.seed, row.place)

        options = {name: value for name, value in row.options.items() if name not in passed_over}
        if row.messages is not None:
            options["prompt_format"] = "chat"
        own_format = options.get("prompt_format")
        is_chat = own_format == "chat" if own_format else inherited.asks_for_chat
        # Outside a chat, a column called `system` or `thinking` is the user's own.
        not_options = [] if is_chat else [name for name in _CHAT_OPTIONS if name in options]
        for name in not_options:
            del options[name]
        self._report(row.unused + not_options)

        own = SamplingParams.from_flat(options)
        _refuse_file_names(own)
        if row.do_sample is not None:
            own = self._with_do_sample(own, defaults, row.do_sample)
        return own.over(defaults)

    def _with_do_sample(
        self, own: SamplingParams, defaults: dict[str, Any], do_sample: bool
    ) -> SamplingParams:
        """As in transformers: turned off, it makes sampling greedy and leaves a search alone."""
        settled = self._engine.settle(own.over(defaults))
        if _samples(settled) == do_sample:
            return own
        if do_sample and not _samples(own):
            raise InputError("do_sample cannot be combined with a search or with temperature 0")
        return own.replace(temperature=1 if do_sample else 0)

    def _report(self, unused: list[str]) -> None:
        """Name each field that has no effect, once, in case it was meant to have one."""
        room = _MOST_FIELDS_REPORTED - len(self._reported_fields)
        new = [name for name in unused if name not in self._reported_fields][:room]
        if new:
            self._reported_fields.update(new)
            _log.info("passing over the rows' %s", ", ".join(f"{name!r:.40}" for name in new))

    def _report_unsuited(self, row: Row, names: list[str], reason: InputError) -> None:
        self._unsuited_rows += 1
        if self._unsuited_rows <= _MOST_FIELDS_REPORTED:
            _log.warning("line %d: passing over %s: %s", row.line, ", ".join(names), reason)


def _doubtful_options(row: Row) -> list[str]:
    """Those that may be a data set's columns. A row that has nothing else must have meant them."""
    names = [name for name in EVERYDAY_FORM_NAMES if name in row.options]
    has_nothing_else = row.prompt == "" and len(names) == len(row.options)
    if has_nothing_else or _MELODY_FILE.match(row.options.get("melody", "")):
        return []
    return names


def _samples(params: SamplingParams) -> bool:
    return params.search == "sampling" and params.temperature > 0


def _refuse_file_names(params: SamplingParams) -> None:
    """A row holds a song itself. A batch from elsewhere must not make us open files."""
    for name in (*SONG_OPTIONS, "avoid_copying"):
        text = (getattr(params.form, name, None) or "").strip()
        if _SONG_FILE_NAME.fullmatch(text) or os.path.exists(text):
            raise InputError(f"{name} must hold the text itself, not a file's name: {text:.60}")
