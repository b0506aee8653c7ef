"""Answering a batch file into JSONL, in input order, so that it can be resumed after any crash."""

import json
import logging
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, TextIO

from mpengine.cli.batch.formats import formatted_field
from mpengine.cli.batch.progress import BatchProgress
from mpengine.cli.batch.resume import EarlierRun, read_earlier_run, row_settings, run_settings
from mpengine.cli.batch.rows import Row, RowReader
from mpengine.cli.batch.submit import RowSubmitter
from mpengine.cli.form_files import FILE_OPTIONS
from mpengine.cli.outputs import OutputFile, write_utf8
from mpengine.cli.results import refuse_unfit_format
from mpengine.decoding.request import Request
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.lyrics.wording import describe_form
from mpengine.options import SamplingParams

# How many of the engine's batches may be running or waiting for an earlier row to be written.
# This bounds the memory, and the work that a crash loses.
_BATCHES_AHEAD = 16

_log = logging.getLogger(__name__)


class _StartedRow(NamedTuple):
    row: Row
    request: Request | None  # None if the row has an error

    @property
    def samples(self) -> int:
        return len(self.request.seeds) if self.request else 1

    @property
    def is_done(self) -> bool:
        return self.request is None or self.request.done


class BatchRun:
    """Whatever can be wrong with the files shows before `run`, and so before a model is loaded."""

    def __init__(
        self,
        file: TextIO,
        path: str,
        prompt_field: str,
        output: OutputFile | None,
        format: str | None,
    ) -> None:
        """With no `output`, the rows go to stdout."""
        self._path = path
        self._output = output
        self._format = format or "text"
        self._rows = RowReader(file, path, prompt_field)
        self._total = self._rows.count()
        self._earlier: EarlierRun | None = None
        self._unwritten_line_end = ""
        if not self._total:
            raise InputError(f"{path} has no prompts")

    def check_format(self, params: SamplingParams) -> None:
        """Refuse a format that no row could be given in."""
        try:
            refuse_unfit_format(params, self._format)
        except InputError:
            if not any(row.options.keys() & {"form", *FILE_OPTIONS} for row in self._rows):
                raise

    def resume(self) -> None:
        """Keep the rows that the output already has."""
        assert self._output
        if not self._output.is_regular:
            raise InputError(f"cannot resume {self._output.path}: it is not a regular file")
        self._earlier = read_earlier_run(self._output, iter(self._rows), self._path)
        self._output.kept_bytes = self._earlier.size
        if self._earlier.lacks_line_end:
            self._unwritten_line_end = "\n"

    def run(self, engine: Engine, params: SamplingParams, allows_other_job: bool = False) -> int:
        """Answer the remaining rows, and return how many of all the rows have failed."""
        settings = run_settings(engine, params)
        if self._format != "text":
            settings["format"] = self._format
        earlier = self._earlier
        if earlier and not allows_other_job:
            earlier.refuse_other_job(settings)
        writes_to_terminal = (self._output.file if self._output else sys.stdout).isatty()
        progress = BatchProgress(self._total, may_draw=not writes_to_terminal)
        if earlier:
            progress.skip(earlier.rows, earlier.failed)
        remaining = islice(self._rows, progress.done, None)
        with progress:
            submitter = RowSubmitter(engine, params, self._format)
            for started in _in_order(engine, submitter, remaining):
                records = _output_rows(started, settings, self._format)
                self._write(records)
                progress.count(records)
        return progress.failed

    def _write(self, records: list[dict[str, Any]]) -> None:
        lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
        text = self._unwritten_line_end + "".join(lines)
        self._unwritten_line_end = ""
        if self._output:
            self._output.write(text)
        else:
            write_utf8(sys.stdout.buffer, text)


def _in_order(
    engine: Engine, submitter: RowSubmitter, rows: Iterator[Row]
) -> Iterator[_StartedRow]:
    """Start rows ahead to keep the engine full, and yield each when it is the next to write."""
    queue: deque[_StartedRow] = deque()
    free_samples = _BATCHES_AHEAD * engine.options.batch_size * engine.world.size
    for row in rows:
        request = None
        try:
            if not row.error:
                request = submitter.submit(row)
        except InputError as error:
            row.error = str(error)
        queue.append(_StartedRow(row, request))
        free_samples -= queue[-1].samples
        while queue and (free_samples <= 0 or queue[0].is_done):
            free_samples += queue[0].samples
            yield queue.popleft()
    while queue:
        yield queue.popleft()


def _output_rows(
    started: _StartedRow, settings: dict[str, Any], format: str
) -> list[dict[str, Any]]:
    """One for each of the row's samples, waiting for them if need be, or one for its error."""
    row, request = started
    if request is None:
        _log.warning("line %d: %s", row.line, row.error)
        return [row.heading | {"error": f"line {row.line}: {row.error}"}]
    results = request.results()
    if any(result.finish_reason == "dead_end" for result in results):
        _log.warning("line %d: cut short at a dead end, where no token was allowed", row.line)
    closing: dict[str, Any] = {}
    form = request.params.form
    if form and form.model_fields_set & row.options.keys() & {*FILE_OPTIONS}:
        closing["form"] = describe_form(form)
    closing["settings"] = row_settings(settings, row)
    records = []
    for sample, result in enumerate(results):
        fields = {name: value for name, value in vars(result).items() if value is not None}
        try:
            fields |= formatted_field(result.text, form, format)
        except InputError as error:  # the words are still worth keeping
            _log.warning("line %d: no %s: %s", row.line, format, error)
        if len(results) > 1:
            fields |= {"sample": sample, "num_samples": len(results)}
        records.append(row.heading | fields | closing)
    return records
