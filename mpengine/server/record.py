"""What the log and the metrics are told of one HTTP request. None of it is the user's text."""

import time
from dataclasses import dataclass, field

from starlette.types import Scope

from mpengine.decoding.request import Request

_SCOPE_KEY = "mpengine.record"


@dataclass
class Record:
    started: float = field(default_factory=time.monotonic)
    status: int | None = None  # once the response has begun
    error_code: str | None = None  # which can also end a stream that began with 200
    field_names: set[str] = field(default_factory=set)  # of its body, for an error to point at

    # Of a call that reached the engine.
    answer_id: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    new_tokens: int = 0
    first_token_seconds: list[float] = field(default_factory=list)  # for each prompt that got one

    def count(self, request: Request) -> None:
        self.prompt_tokens += request.prompt_tokens
        self.cached_tokens += request.cached_tokens
        self.new_tokens += request.new_tokens
        if request.new_tokens and request.first_chunk_time is not None:
            self.first_token_seconds.append(request.first_chunk_time - self.started)


def record_of(scope: Scope) -> Record:
    if _SCOPE_KEY not in scope:
        scope[_SCOPE_KEY] = Record()
    return scope[_SCOPE_KEY]
