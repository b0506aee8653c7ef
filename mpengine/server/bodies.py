"""JSON bodies, in and out."""

import json
import math
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from mpengine.errors import InputError
from mpengine.options.form import MOST_MELODY_CHARACTERS
from mpengine.server.errors import HttpError
from mpengine.server.record import record_of

type Fields = dict[str, Any]

_MOST_PLAIN_BYTES = 1 << 20
# The fields that hold whole files may come on top of that, and their options have limits of their
# own. Twice the largest melody leaves room for JSON's escapes.
_FILE_FIELDS = ("melody", "avoid_copying")
_MOST_BODY_BYTES = 2 * MOST_MELODY_CHARACTERS
# No request needs half of this. Far deeper values parse, but overflow the stack when printed.
_MOST_DEPTH = 32
_TOO_DEEP = f"the body is nested more than {_MOST_DEPTH} levels deep"


class AsciiJSON(JSONResponse):
    """An error may quote half a surrogate pair, which only an escape can carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def error_response(error: HttpError) -> JSONResponse:
    return AsciiJSON(error.body, error.status, error.headers)


async def read_fields(request: Request) -> Fields:
    """The JSON object in a request's body."""
    body = await _read_body(request)
    if len(body) <= _MOST_PLAIN_BYTES:
        fields = _parse(body)
    else:
        fields = await run_in_threadpool(_parse_with_files, body)
    record_of(request.scope).field_names = {*fields, *_nested_form(fields)}
    return fields


def _parse_with_files(body: bytes) -> Fields:
    """A long string is quick to parse. Millions of values are not, so they are counted first."""
    most_values = sum(map(body.count, (b",", b"[", b"{")))
    if most_values > _MOST_PLAIN_BYTES:
        raise _too_large()
    fields = _parse(body)
    others = _without_files(fields) | {"form": _without_files(_nested_form(fields))}
    if len(json.dumps(others, ensure_ascii=False)) > _MOST_PLAIN_BYTES:
        raise _too_large()
    return fields


def _nested_form(fields: Fields) -> Fields:
    form = fields.get("form")
    return form if isinstance(form, dict) else {}


def _without_files(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if name not in _FILE_FIELDS}


def _too_large() -> HttpError:
    message = (
        f"a request's body may have {_MOST_PLAIN_BYTES} bytes, "
        f"or {_MOST_BODY_BYTES} with its {' and '.join(_FILE_FIELDS)}"
    )
    return HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def _parse(body: bytes) -> Fields:
    try:
        fields = json.loads(body, parse_float=_finite_float, parse_constant=_finite_float)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError("the body must be a JSON object")
    _check_depth(fields)
    return without_nulls(fields)


def without_nulls(fields: Fields) -> Fields:
    """In OpenAI's protocol, a null field is one that was not given."""
    return {name: value for name, value in fields.items() if value is not None}


async def _read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > _MOST_BODY_BYTES:
        raise _too_large()
    body = bytearray()
    async for part in request.stream():  # a chunked body states no length
        body += part
        if len(body) > _MOST_BODY_BYTES:
            raise _too_large()
    return bytes(body)


def _finite_float(text: str) -> float:
    """Python's parser would accept NaN and Infinity, and read 1e999 as infinite."""
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def _check_depth(fields: Fields) -> None:
    containers: list[Any] = [fields]  # all those at one depth
    for _ in range(_MOST_DEPTH):
        values: list[Any] = []
        for container in containers:
            values.extend(container.values() if isinstance(container, dict) else container)
        containers = [value for value in values if isinstance(value, dict | list)]
        if not containers:
            return
    raise InputError(_TOO_DEEP)
