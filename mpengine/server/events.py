"""Server-sent events."""

import json
from collections.abc import Iterable

from starlette.types import Message

from mpengine.server.bodies import Fields

CONTENT_TYPE = (b"content-type", b"text/event-stream; charset=utf-8")
_LAST_EVENT = "data: [DONE]\n\n"


def start_message() -> Message:
    """The last two headers keep a proxy, such as nginx, from holding the events back."""
    headers = [CONTENT_TYPE, (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
    return {"type": "http.response.start", "status": 200, "headers": headers}


def body_message(events: Iterable[Fields], is_last: bool = False) -> Message:
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    if is_last:
        text += _LAST_EVENT
    return {"type": "http.response.body", "body": text.encode(), "more_body": not is_last}
