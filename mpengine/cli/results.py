"""Writing each finished text in a `--format`: to stdout, to `--output`, or to files beside it."""

import logging
import sys
from pathlib import Path

from mpengine.cli.outputs import OutputFile, protect_inputs
from mpengine.errors import InputError
from mpengine.lyrics.songs import BLANK, formats_of, render, require_format
from mpengine.lyrics.variants import lay_out
from mpengine.options import Form, SamplingParams

_FORMAT_OF_SUFFIX = {".lrc": "lrc", ".mid": "midi", ".midi": "midi", ".musicxml": "musicxml"}
_STAND_IN = "啦"  # for a character that is yet to be written
_ONE_SONG_A_FILE = ("lrc", "midi", "musicxml")
_UNREADABLE_IN_A_ROW = ("midi", "musicxml")  # two songs in LRC can at least be cut apart

_log = logging.getLogger(__name__)


def format_of_output(path: str | None, form: Form | None) -> str:
    """What a name such as song.mid asks for, if the form can give it."""
    named = _FORMAT_OF_SUFFIX.get(Path(path or "").suffix.lower())
    return named if named and named in formats_of(form) else "text"


def refuse_unfit_format(params: SamplingParams, format: str) -> None:
    require_format(params.form, format)
    has_times = format != "text" and "lrc" in formats_of(params.form)
    if not params.form or not has_times:
        return
    if params.ignore_eos or params.max_new_tokens < 0:
        raise InputError(f"the format {format} has times for one song, so the form cannot repeat")
    # Other options can ask for more lines than there are times.
    render(lay_out(params.form).text().replace(BLANK, _STAND_IN), params.form, "lrc")


class ResultWriter:
    """A file that can hold only one song is followed by others: song.mid, song-2.mid and so on."""

    def __init__(self, format: str, output: OutputFile | None, may_replace: bool) -> None:
        self.inputs: list[str | Path] = []  # which no file of ours may replace
        self._format = format
        self._output = output
        self._advice = None if may_replace else "add --overwrite"
        self._written = 0

    @property
    def takes_stdout(self) -> bool:
        return self._output is None

    def prepare(self, params: SamplingParams) -> None:
        """Refuse, before they are written, texts that would have nowhere to go."""
        refuse_unfit_format(params, self._format)
        numbers = range(self._written + 1, self._written + params.num_samples + 1)
        if self._format == "midi" and self.takes_stdout and sys.stdout.isatty():
            raise InputError("MIDI cannot be shown at a terminal: give --output")
        if not self._numbers_files:
            if self._format in _UNREADABLE_IN_A_ROW and numbers[-1] > 1:
                raise InputError(f"several songs in {self._format} need a file as --output")
            return
        for number in numbers:
            if number > 1:
                with self._claim(number):  # which leaves no new file, and changes no old one
                    pass

    def write(self, text: str, form: Form | None) -> None:
        try:
            data = render(text, form, self._format)
        except InputError:
            if self.takes_stdout:
                print(text, file=sys.stderr)  # so that the words are not lost
            raise
        self._written += 1
        if self._written > 1 and self._numbers_files:
            with self._claim(self._written) as file:
                file.write(data)
            _log.info("wrote %s", file.path)
            return
        if self._written > 1 and self._format == "lrc":
            data = b"\n" + data
        if self._output:
            self._output.write(data)
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    @property
    def _numbers_files(self) -> bool:
        return bool(self._output and self._output.is_regular and self._format in _ONE_SONG_A_FILE)

    def _claim(self, number: int) -> OutputFile:
        assert self._output
        first = self._output.path
        path = first.with_stem(f"{first.stem}-{number}")
        if path.exists():
            protect_inputs(self.inputs, path)
        return OutputFile(str(path), if_exists=self._advice)
