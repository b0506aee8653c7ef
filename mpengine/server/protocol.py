"""What OpenAI's completions and chat completions have in common.

A *call* is one HTTP request to either. It becomes one engine `Request` for each of its prompts,
and each sample of each prompt is one of the answer's *choices*.
"""

import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, ClassVar, NamedTuple

from mpengine.decoding.request import Chunk, Request
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import Options, SamplingParams, option
from mpengine.server.bodies import Fields
from mpengine.server.errors import HttpError

_SMALLEST_TOP_P = 1e-9  # keeps the likeliest token alone
_LOWEST_LOGPROB = -9999.0  # the protocol's stand-in for minus infinity, which JSON lacks


class ServedModel(NamedTuple):
    engine: Engine
    name: str  # by which clients ask for it
    defaults: SamplingParams  # the server's own, for what a call leaves out


class _Envelope(Options):
    """The fields that are not about decoding."""

    model: str | None = option(None, "must be the served model")
    stream: bool = option(False, "answer in server-sent events")
    stream_options: Fields = option({}, "see _StreamOptions")
    user: str | None = option(None, "names the caller, and has no effect by definition")


class _StreamOptions(Options):
    include_usage: bool = option(False, "end with an event that counts the tokens")
    include_obfuscation: bool = option(False, "pad the events; not supported")


class Call(ABC):
    """One parsed call. A subclass takes its own fields out, and leaves the rest to this class."""

    id_prefix: ClassVar[str]
    answer_object: ClassVar[str]  # the `object` field of a whole answer
    event_object: ClassVar[str]  # and that of a streamed event

    def __init__(self, model: ServedModel, fields: Fields, prompt_count: int) -> None:
        self.model = model
        self.prompt_count = prompt_count
        envelope = _Envelope(**take_fields(fields, _Envelope))
        if envelope.model not in (None, model.name):
            message = f"this server has the model {model.name}, not {envelope.model}"
            raise HttpError(HTTPStatus.NOT_FOUND, message, "model_not_found")
        stream_options = _StreamOptions(**envelope.stream_options)
        if stream_options.include_obfuscation:
            raise InputError("include_obfuscation is not supported")
        self.stream = envelope.stream
        self.include_usage = stream_options.include_usage
        self.params = self._with_defaults(_sampling_params(fields))

    def _with_defaults(self, given: SamplingParams) -> SamplingParams:
        return given.over(self.model.defaults.given())

    @abstractmethod
    def submit(self, prompt: int) -> Request:
        """Queue the prompt at this index with the engine."""

    @abstractmethod
    def choice_fields(self, index: int, chunks: list[Chunk]) -> Fields:
        """The endpoint's own fields for the next chunks of the choice at this index."""

    def opening_choices(self) -> list[Fields]:
        """What a stream sends before any token, one event for each."""
        return []

    def echoed_characters(self, prompt: int) -> int:
        """How much of this prompt each of its choices repeats."""
        return 0


class Answer:
    """Shapes a call's chunks as the protocol's bodies: one whole answer, or a stream's events."""

    def __init__(self, call: Call, requests: Sequence[Request]) -> None:
        self._call = call
        self._requests = requests
        self._head = {
            "id": f"{call.id_prefix}-{uuid.uuid4().hex}",
            "object": call.event_object if call.stream else call.answer_object,
            "created": int(time.time()),
            "model": call.model.name,
        }
        self._completion_tokens = 0

    def whole(self) -> Fields:
        """The answer, once every request is done."""
        choices = []
        for prompt, request in enumerate(self._requests):
            choices += self._choices(prompt, list(request))
        return self._head | {"choices": choices, "usage": self._usage()}

    def opening_events(self) -> list[Fields]:
        return [self._event(choice) for choice in self._call.opening_choices()]

    def events(self, prompt: int, chunks: list[Chunk]) -> list[Fields]:
        """One event for each choice that these chunks of one prompt continue."""
        return [self._event(choice) for choice in self._choices(prompt, chunks)]

    def usage_event(self) -> Fields:
        return self._head | {"choices": [], "usage": self._usage()}

    def _event(self, choice: Fields) -> Fields:
        usage = {"usage": None} if self._call.include_usage else {}
        return self._head | {"choices": [choice]} | usage

    def _choices(self, prompt: int, chunks: list[Chunk]) -> list[Fields]:
        by_sample: defaultdict[int, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            by_sample[chunk.sample].append(chunk)
            self._completion_tokens += len(chunk.token_ids)
        return [self._choice(prompt, sample, by_sample[sample]) for sample in sorted(by_sample)]

    def _choice(self, prompt: int, sample: int, chunks: list[Chunk]) -> Fields:
        index = prompt * self._call.params.num_samples + sample
        return {
            "index": index,
            **self._call.choice_fields(index, chunks),
            "finish_reason": chunks[-1].finish_reason,
            "seed": self._requests[prompt].seeds[sample],
        }

    def _usage(self) -> Fields:
        prompt_tokens = sum(request.prompt_tokens for request in self._requests)
        cached_tokens = sum(request.cached_tokens for request in self._requests)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": prompt_tokens + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        }


class ScoredToken(NamedTuple):
    id: int
    logprob: float
    alternatives: list[tuple[int, float]]  # (id, log-probability), likeliest first


def scored_tokens(chunks: list[Chunk]) -> list[ScoredToken]:
    """The tokens of chunks that were generated with `logprobs`."""
    tokens = []
    for chunk in chunks:
        alternatives = [(id, max(logprob, _LOWEST_LOGPROB)) for id, logprob in chunk.alternatives]
        for id, logprob in zip(chunk.token_ids, chunk.logprobs, strict=True):
            tokens.append(ScoredToken(id, max(logprob, _LOWEST_LOGPROB), alternatives))
    return tokens


def take_fields(fields: Fields, group: type[Options]) -> Fields:
    """Remove the fields that a group of options declares, and return them."""
    return {name: fields.pop(name) for name in group.model_fields if name in fields}


def refuse_unsupported(fields: Fields, harmless_values: dict[str, list[Any]]) -> None:
    """Remove these fields, unless one of them asks for something."""
    for name, harmless in harmless_values.items():
        if name in fields and fields.pop(name) not in harmless:
            raise InputError(f"{name} is not supported")


def rename(fields: Fields, theirs: str, ours: str) -> None:
    """Give a field our name for it. A call may use both names, if they agree."""
    if theirs in fields:
        value = fields.pop(theirs)
        if fields.setdefault(ours, value) != value:
            raise InputError(f"{theirs} and {ours} disagree")


def _sampling_params(fields: Fields) -> SamplingParams:
    rename(fields, "max_tokens", "max_new_tokens")
    rename(fields, "n", "num_samples")
    if isinstance(fields.get("seed"), int):
        fields["seed"] %= 2**64  # the protocol's seeds are signed
    if fields.get("top_p") == 0:  # to us that means off, and to the protocol the best token alone
        fields["top_p"] = _SMALLEST_TOP_P
    return SamplingParams.from_flat(fields)
