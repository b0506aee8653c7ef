"""What each record of a batch file asks for: a prompt or a conversation, and its own options."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from mpengine.cli.batch.fields import sort_fields
from mpengine.cli.typed import from_typed
from mpengine.errors import InputError
from mpengine.options import Form
from mpengine.text.records import RecordReader

# Of a value that we use or write back. Python's JSON gives up near 1,000, by the stack's depth.
_MOST_DEPTH = 100
_LONGEST_PYTHON_LITERAL = 200_000  # characters; its syntax tree takes hundreds of bytes for each
# The fields that a table's cell may give as a list, the way JSON or Python prints one.
_LIST_FIELDS = {
    "messages",
    "stop",
    "stop_strings",
    "stop_sequences",
    "bad_words_ids",
    "suppress_tokens",
    "line_lengths",
    "include_words",
    "ban_words",
}

# Those that ask for a text. The rest of a form's only say how to write one.
_FORM_FIELDS = {"form", *Form.model_fields} - {"language", "script", "rhyme_book", "melody_track"}

_OPENAI_ENDPOINTS = ("/completions", "/chat/completions")
_OPENAI_LABELS = {"model", "user", "metadata", "store", "stream", "stream_options", "service_tier"}
_OPENAI_NEUTRAL_VALUES: tuple[Any, ...] = (False, "", [])  # as in "echo": false and "tools": []
_BEST_TOKEN_ONLY = 1e-9  # what a top_p of 0 means to OpenAI; to us, 0 is off


@dataclass
class Row:
    line: int  # in the file
    place: int  # among the rows, from 0
    id: Any
    prompt: str | list[Any] | None = None  # a text, or token ids
    messages: list[Any] | None = None  # a conversation, instead of a prompt
    options: dict[str, Any] = field(default_factory=dict)
    do_sample: bool | None = None
    is_completion: bool = False  # a request to OpenAI's /completions, which is never a chat
    unused: list[str] = field(default_factory=list)  # the user's own fields
    error: str | None = None

    @property
    def heading(self) -> dict[str, Any]:
        """The fields that open each of its output rows, and by which they are known again."""
        fields = {"id": self.id, "prompt": self.prompt, "messages": self.messages}
        return {name: value for name, value in fields.items() if value is not None}


class RowReader:
    """Reads the file again for each iteration. A row that cannot be used has an `error`."""

    def __init__(self, file: TextIO, path: str, prompt_field: str) -> None:
        self._records = RecordReader(file, path, [prompt_field, "messages"])
        self._prompt_field = prompt_field

    def count(self) -> int:
        return self._records.count()

    def __iter__(self) -> Iterator[Row]:
        for place, record in enumerate(self._records):
            row = Row(record.line, place, id=place + 1, error=record.error)
            try:
                if not record.error:
                    self._fill(row, record.fields)
            except InputError as error:
                row.error = str(error)
            yield row

    def _fill(self, row: Row, fields: dict[str, Any]) -> None:
        if self._records.is_table:
            fields = {name: _read_cell(name, cell) for name, cell in fields.items()}
        is_openai_request = (
            isinstance(fields.get("body"), dict) and self._prompt_field not in fields
        )
        _take_id(row, fields.pop("id", None))
        if is_openai_request:
            _take_id(row, fields.get("custom_id"))
            _read_openai_request(row, fields)
        else:
            has_input = any(
                fields.get(name) is not None for name in (self._prompt_field, "messages")
            )
            if not has_input and any(fields.get(name) for name in _FORM_FIELDS):
                fields[self._prompt_field] = ""  # a form needs no prompt
            _take_input(row, fields, self._prompt_field)
            _take_options(row, fields)


def _read_cell(name: str, cell: str) -> Any:
    if name in _LIST_FIELDS and cell.startswith("["):
        for parse in (json.loads, _python_literal):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return parse(cell)
    return from_typed(name, cell)


def _python_literal(text: str) -> Any:
    """A list as pandas saves it. The round trip refuses what JSON has no form for."""
    if len(text) > _LONGEST_PYTHON_LITERAL:
        raise ValueError("too long")
    return json.loads(json.dumps(ast.literal_eval(text), allow_nan=False))


def _take_id(row: Row, value: Any) -> None:
    if value is not None:
        _refuse_deep("id", value)
        row.id = value


def _take_input(row: Row, fields: dict[str, Any], prompt_field: str) -> None:
    """A row with both a prompt and messages, as chat data sets have, uses its prompt."""
    name = prompt_field if fields.get(prompt_field) is not None else "messages"
    value = fields.pop(name, None)
    _refuse_deep(name, value)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        row.messages = value
    elif name == prompt_field and isinstance(value, str | list):
        row.prompt = value
    elif name == "messages" and value is not None:
        raise InputError("messages must be a list of objects, each with a role and a content")
    else:
        raise InputError(f"no text under {prompt_field!r}; see --prompt-field")


def _take_options(row: Row, fields: dict[str, Any]) -> None:
    try:
        row.options, row.do_sample, row.unused = sort_fields(fields)
    except RecursionError:  # from comparing or printing a value
        raise InputError("nested too deeply") from None
    for name, value in row.options.items():
        _refuse_deep(name, value)


def _read_openai_request(row: Row, request: dict[str, Any]) -> None:
    """A line of OpenAI's batch JSONL. A body has no user's columns, so it must all be known."""
    url = request.get("url", _OPENAI_ENDPOINTS[0])
    if not isinstance(url, str) or not url.endswith(_OPENAI_ENDPOINTS):
        raise InputError("url must be /v1/completions or /v1/chat/completions")
    body = {name: value for name, value in request["body"].items() if name not in _OPENAI_LABELS}
    prompts = body.get("prompt")
    if isinstance(prompts, list) and prompts and isinstance(prompts[0], str | list):
        if len(prompts) > 1:
            raise InputError("body.prompt holds several prompts: give each a row")
        body["prompt"] = prompts[0]
    if type(body.get("logprobs")) is int:
        body["top_logprobs"] = body["logprobs"]
        body["logprobs"] = True
    if type(body.get("seed")) is int:
        body["seed"] %= 2**64  # OpenAI's seeds are signed
    if body.get("top_p") == 0:
        body["top_p"] = _BEST_TOKEN_ONLY
    if body.get("prompt") is None and body.get("messages") is None:
        raise InputError("body has neither prompt nor messages")
    _take_input(row, body, "prompt")
    _take_options(row, body)
    for name in row.unused:
        if body[name] not in _OPENAI_NEUTRAL_VALUES:
            raise InputError(f"body.{name} is not supported")
    row.unused = []
    row.is_completion = row.prompt is not None


def _refuse_deep(name: str, value: Any) -> None:
    level = [value]
    for _ in range(_MOST_DEPTH):
        lists = [
            item.values() if isinstance(item, dict) else item for item in level if _nests(item)
        ]
        level = [child for children in lists for child in children]
        if not level:
            return
    raise InputError(f"{name} is nested too deeply")


def _nests(value: Any) -> bool:
    return isinstance(value, list | dict)
