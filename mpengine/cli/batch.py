"""Running a batch file into JSONL, in input order, so that it can be resumed after any crash."""

import fcntl
import json
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from rich import progress
from rich.console import Console

from mpengine.cli.answers import Fit
from mpengine.cli.rows import Row, RowReader
from mpengine.decoding.request import Request
from mpengine.decoding.seeds import derive
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import SamplingParams
from mpengine.text.files import open_text

# Batches under way or waiting for an earlier row. This bounds memory, and what a crash loses.
_LOOKAHEAD_BATCHES = 16
_LOG_SECONDS = 30

_log = logging.getLogger(__name__)


class Batch:
    def __init__(
        self, source: str, prompt_field: str, encoding: str | None, output: str | None, resume: bool
    ) -> None:
        """Whatever can be wrong with the files shows here, before the model is loaded."""
        with ExitStack() as stack:
            self._rows = RowReader(
                stack.enter_context(open_text(source, encoding)), source, prompt_field
            )
            if not (total := len(self._rows)):
                raise InputError(f"{source} has no prompts")
            self._total, self._done, self._failed, self._kept_bytes = total, 0, 0, 0
            self._path = Path(output).expanduser() if output else None
            self._output: IO[bytes] | None = None if self._path else sys.stdout.buffer
            self._files = stack
            if resume and self._path and self._path.exists():
                self._open_output()
                with self._path.open("rb") as earlier:
                    self._skip_finished(earlier, source)
            self._files = stack.pop_all()

    def _open_output(self) -> IO[bytes]:
        if not self._output:
            assert self._path
            self._output = self._files.enter_context(self._path.open("ab"))
            try:
                fcntl.flock(self._output, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is writing {self._path}") from None
            except OSError:  # a cluster's file system may have no locks
                pass
        return self._output

    def _skip_finished(self, earlier: IO[bytes], source: str) -> None:
        """Count the input rows that have all their samples. A torn last line is dropped."""
        rows, row, position = iter(self._rows), None, 0
        for number, line in enumerate(earlier, 1):
            if not line.endswith(b"\n") and line.startswith(b'{"id": '[: len(line)]):
                break
            row, position = row or next(rows, None), position + len(line)
            try:
                record = json.loads(line.decode())
                matches = (
                    row is not None
                    and record["id"] == row.id
                    and record.get("prompt") == row.prompt
                )
                if matches and "error" in record:
                    matches = record.keys() <= {"id", "prompt", "error"}
                is_last = record.get("sample", 0) + 1 == record.get("num_samples", 1)
            except (ValueError, KeyError, TypeError):
                matches = False
            if not matches or not ("error" in record or "finish_reason" in record):
                raise InputError(
                    f"{self._path} did not come from {source}: its line {number} does not match"
                )
            if is_last:
                row, self._kept_bytes = None, position
                self._done += 1
                self._failed += "error" in record

    def run(self, engine: Engine, params: SamplingParams, fit: Fit) -> int:
        output = self._open_output()
        if self._path and self._path.is_file():
            output.truncate(self._kept_bytes)
        start, tokens, skipped, last_log = time.monotonic(), 0, self._done, time.monotonic()
        console = Console(stderr=True)
        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        shows_bar = console.is_terminal and not output.isatty()
        with progress.Progress(
            *columns, console=console, disable=not shows_bar, redirect_stdout=False
        ) as bar:
            task = bar.add_task("generating", total=self._total, completed=skipped)
            for records in self._answers(engine, params, fit):
                text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
                output.write(text.encode(errors="backslashreplace"))
                output.flush()
                tokens += sum(len(record.get("token_ids", ())) for record in records)
                self._done += 1
                bar.advance(task)
                if not shows_bar and time.monotonic() - last_log > _LOG_SECONDS:
                    last_log = time.monotonic()
                    left = (last_log - start) / (self._done - skipped) * (self._total - self._done)
                    _log.info("%d of %d rows, about %.0f s to go", self._done, self._total, left)
        with suppress(OSError):  # a pipe cannot be synced
            os.fsync(output.fileno())
        rate = tokens / (time.monotonic() - start)
        _log.info("%d rows, %d failed, %.0f tokens/s", self._total, self._failed, rate)
        return 2 if self._failed else 0

    def _answers(
        self, engine: Engine, params: SamplingParams, fit: Fit
    ) -> Iterator[list[dict[str, Any]]]:
        """Each input row's output rows."""
        started: deque[tuple[Row, Request | str]] = deque()
        room = _LOOKAHEAD_BATCHES * engine.options.batch_size * engine.world.size
        for place, row in islice(enumerate(self._rows), self._done, None):
            try:
                request: Request | str = row.error or _submit(engine, params, fit, row, place)
            except InputError as error:
                request = str(error)
            started.append((row, request))
            room -= _samples(request)
            while started and (room <= 0 or getattr(started[0][1], "done", True)):
                room += _samples(started[0][1])
                yield self._records(*started.popleft())
        while started:
            yield self._records(*started.popleft())

    def _records(self, row: Row, request: Request | str) -> list[dict[str, Any]]:
        head = {"id": row.id} if row.prompt is None else {"id": row.id, "prompt": row.prompt}
        if isinstance(request, str):
            self._failed += 1
            _log.warning("line %d: %s", row.line, request)
            return [head | {"error": f"line {row.line}: {request}"}]
        results = request.results()
        return [
            head
            | {name: value for name, value in vars(result).items() if value is not None}
            | ({"sample": sample, "num_samples": len(results)} if len(results) > 1 else {})
            for sample, result in enumerate(results)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()


def _samples(request: Request | str) -> int:
    return 1 if isinstance(request, str) else len(request.seeds)


def _submit(engine: Engine, params: SamplingParams, fit: Fit, row: Row, place: int) -> Request:
    defaults = fit(engine, row.prompt, params).given()
    if params.seed is not None:
        defaults["seed"] = derive("row", params.seed, place)
    request = engine.submit(row.prompt, SamplingParams.from_flat(row.options or {}).over(defaults))
    if request.is_endless:
        request.cancel()
        raise InputError("this row would never end: set max_new_tokens or stop")
    return request
