"""A file as records of named fields: plain lines, JSONL, or a table with a header.

Nothing here knows what a field means, beyond that one of them holds a record's text.
"""

import csv
import json
import logging
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple, TextIO

from mpengine.errors import InputError
from mpengine.text.files import (
    MOST_FILE_LINE_CHARACTERS,
    is_garbled,
    numbered_lines,
    read_lines,
    wrong_encoding,
)

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv")
DOCUMENT_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".docx", ".doc", ".rtf", ".pdf")
_DELIMITERS = ",\t;"
_CODE_FENCE = "```"  # ends a table that was copied from a chat
_MOST_TITLE_LINES = 20  # above a table's header

_log = logging.getLogger(__name__)


class Record(NamedTuple):
    line: int  # where it starts in the file
    fields: dict[str, Any]
    error: str | None = None  # why it could not be read


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def field_name(heading: str) -> str:
    """A heading such as `Top P` names the field top_p."""
    return "_".join(heading.lower().replace("-", " ").split())


class RecordReader:
    """Reads the file again for each iteration, a record at a time. Blank ones are left out."""

    def __init__(
        self, file: TextIO, path: str, text_fields: list[str], field_flag: str = "--prompt-field"
    ) -> None:
        """A table's header is known by any of `text_fields`. A plain line goes under the first."""
        self._field_flag = field_flag  # with which the user names a text field
        self._file = file
        self._path = path
        self._text_fields = text_fields
        suffix = PurePath(path).suffix.lower()
        if suffix in DOCUMENT_SUFFIXES:
            raise InputError(f"{path} is a {suffix[1:]} file: save it as CSV or as plain text")
        opening = list(islice(self._lines(), _MOST_TITLE_LINES))
        first_line = opening[0][1].replace(" ", "") if opening else ""
        if suffix in JSON_SUFFIXES and (first_line in ("[", "{") or first_line.startswith("[{")):
            raise InputError(f"{path} is one JSON value: write JSONL, with an object a line")
        self._is_jsonl = suffix in JSON_SUFFIXES or first_line.startswith('{"')
        self._header = None
        if opening and not self._is_jsonl:
            self._header = self._find_header(opening, suffix in TABLE_SUFFIXES)

    @property
    def is_table(self) -> bool:
        """If so, every value is a string, and an empty cell gives no field."""
        return self._header is not None

    def __iter__(self) -> Iterator[Record]:
        if self._header:
            yield from self._table_records(self._header)
            return
        for number, line in self._lines():
            if is_garbled(line):
                yield Record(number, {}, wrong_encoding(self._file))
            elif self._is_jsonl:
                yield _json_record(number, line)
            else:
                yield Record(number, {self._text_fields[0]: line})

    def count(self) -> int:
        return sum(1 for _ in (self if self.is_table else self._lines()))

    def _lines(self) -> Iterator[tuple[int, str]]:
        self._file.seek(0)
        return numbered_lines(self._file)

    def _find_header(self, opening: list[tuple[int, str]], is_named_table: bool) -> _Header | None:
        """The first line that has a text field's name as a cell, which settles the delimiter."""
        csv.field_size_limit(MOST_FILE_LINE_CHARACTERS)
        first_number, first_line = opening[0]
        self._file.seek(0)
        for number, line in enumerate(islice(read_lines(self._file), opening[-1][0]), 1):
            # In a file that may be a list of prompts, only tabs show a header below the top.
            may_be_header = is_named_table or number == first_number or "\t" in line
            for delimiter in _DELIMITERS if may_be_header and not is_garbled(line) else "":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                names = [self._field_name(cell) for cell in cells]
                if set(names).intersection(self._text_fields):
                    if number > first_number:
                        _log.info("%s: passing over what is above line %d", self._path, number)
                    return self._checked(_Header(number, delimiter, names))
        # Excel's "Unicode text" is a .txt file in UTF-16, with tabs.
        has_tabs = len(opening) > 1 and all("\t" in line for _, line in opening[:2])
        if is_named_table or (has_tabs and self._file.encoding.startswith("utf-16")):
            if is_garbled(first_line):
                raise InputError(f"{self._path} is {wrong_encoding(self._file)}")
            raise InputError(
                f"{self._path} needs a header with a column {self._text_fields[0]!r}, but starts "
                f"with {first_line[:60]!r}; see {self._field_flag}"
            )
        return None

    def _field_name(self, heading: str) -> str:
        name = field_name(heading)
        return next((field for field in self._text_fields if field_name(field) == name), name)

    def _checked(self, header: _Header) -> _Header:
        seen = set()
        for name in filter(None, header.names):
            if name in seen:
                raise InputError(f"{self._path} has two columns named {name}")
            seen.add(name)
        return header

    def _table_records(self, header: _Header) -> Iterator[Record]:
        self._file.seek(0)
        body = islice(read_lines(self._file), header.line, None)
        # Strict, or one unclosed quote would silently make the rest of the file a single cell.
        reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        number = header.line + 1
        try:
            for cells in reader:
                values = [cell.strip() for cell in cells]
                if any(values) and values != [_CODE_FENCE]:
                    yield self._table_record(number, header.names, values)
                number = header.line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {number}: a cell that opens with a quote must end with one "
                f"({error})"
            ) from None

    def _table_record(self, number: int, names: list[str], values: list[str]) -> Record:
        if any(map(is_garbled, values)):
            return Record(number, {}, wrong_encoding(self._file))
        # A header may end in empty cells. A value under one is what an unquoted comma leaves.
        width = max(column for column, name in enumerate(names, 1) if name)
        if any(values[width:]):
            problem = "more cells than the header names; quote a text that holds the separator"
            return Record(number, {}, problem)
        pairs = zip(names, values, strict=False)
        return Record(number, {name: value for name, value in pairs if name and value})


def _json_record(number: int, line: str) -> Record:
    try:
        fields = _JSON_DECODER.decode(line)
    except RecursionError:
        return Record(number, {}, "nested too deeply")
    except ValueError as error:
        return Record(number, {}, f"not valid JSON: {getattr(error, 'msg', error)}")
    if not isinstance(fields, dict):
        return Record(number, {}, "not a JSON object")
    return Record(number, fields)


def _finite_float(text: str) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text


# Numbers that JSON cannot write back, such as NaN and 1e999, are kept as their text.
_JSON_DECODER = json.JSONDecoder(parse_constant=str, parse_float=_finite_float)
