"""The rows of a batch file: text with one prompt a line, or JSONL."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple, TextIO

from mpengine.errors import InputError
from mpengine.options import SamplingParams
from mpengine.text.files import UNDECODABLE
from mpengine.text.prompt import MOST_PROMPT_CHARACTERS

_OPTIONS = frozenset(SamplingParams.names())
_MOST_LINE_CHARACTERS = 8 * MOST_PROMPT_CHARACTERS  # JSON may spell a character with six


class Row(NamedTuple):
    line: int
    id: Any  # its own, or its place among the rows, from 1
    prompt: Any = None
    options: dict[str, Any] | None = None
    error: str | None = None


class RowReader:
    """Reads the file again for each iteration, a line at a time."""

    def __init__(self, file: TextIO, name: str, prompt_field: str) -> None:
        self._file, self._prompt_field = file, prompt_field
        first = next((text for _, text in self._lines()), "")
        suffix = name.lower().rpartition(".")[2]
        if suffix in ("json", "jsonl") and (first in ("[", "{") or first.startswith("[{")):
            raise InputError(
                f"{name} is one JSON value; a batch needs JSONL, with an object a line"
            )
        if suffix in ("csv", "tsv", "xlsx", "xls", "docx", "doc", "pdf"):
            raise InputError(f"{name} is a {suffix} file; a batch needs plain text or JSONL")
        self._is_jsonl = suffix in ("jsonl", "ndjson", "json") or first.replace(" ", "").startswith(
            '{"'
        )

    def _lines(self) -> Iterator[tuple[int, str]]:
        self._file.seek(0)
        for number, line in enumerate(
            iter(lambda: self._file.readline(_MOST_LINE_CHARACTERS), ""), 1
        ):
            if len(line) == _MOST_LINE_CHARACTERS:
                raise InputError(
                    f"line {number} is longer than {_MOST_LINE_CHARACTERS:,} characters"
                )
            # A BOM can open any line of files that were joined, and DOS ends a file with ^Z.
            if text := line.strip().strip("\ufeff\x1a").strip():
                yield number, text

    def __len__(self) -> int:
        return sum(1 for _ in self._lines())

    def __iter__(self) -> Iterator[Row]:
        for place, (number, text) in enumerate(self._lines(), 1):
            row = Row(number, place)
            if UNDECODABLE in text or "\0" in text:
                yield row._replace(error=f"not {self._file.encoding} text; see --encoding")
            else:
                yield self._parse(row, text) if self._is_jsonl else row._replace(prompt=text)

    def _parse(self, row: Row, text: str) -> Row:
        try:
            fields = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError) as error:
            return row._replace(error=f"not valid JSON: {getattr(error, 'msg', error)}")
        if not isinstance(fields, dict):
            return row._replace(error="not a JSON object")
        row = row._replace(id=row.id if fields.get("id") is None else fields["id"])
        if not isinstance(prompt := fields.pop(self._prompt_field, None), str | list):
            return row._replace(error=f"no text under {self._prompt_field!r}; see --prompt-field")
        fields = {name.replace("-", "_"): value for name, value in fields.items()}
        for name in fields.keys() - _OPTIONS:
            if meant := _misspelled_option(name):
                return row._replace(error=f"unknown option {name}; did you mean {meant}?")
        options = {name: fields[name] for name in fields.keys() & _OPTIONS}
        return row._replace(prompt=prompt, options=options)


@lru_cache(1024)
def _misspelled_option(name: str) -> str | None:
    """Other fields are the user's own, and are passed over."""
    return next(iter(get_close_matches(name.lower(), _OPTIONS, 1, 0.82)), None)
