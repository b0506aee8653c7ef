"""What OpenAI's completions and chat completions have in common.

A *call* is one HTTP request to either. It becomes one engine `Request` for each of its prompts,
and each sample of each prompt is one of the answer's *choices*.
"""

from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import Any, ClassVar, NamedTuple

from mpengine.decoding.request import Chunk, Request
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import Options, SamplingParams, option
from mpengine.server.bodies import Fields, without_nulls
from mpengine.server.errors import HttpError
from mpengine.server.fields import FRESH_SEED, sampling_params, take_fields, unknown_fields
from mpengine.server.files import PLAIN_TEXT, take_format


class ServedModel(NamedTuple):
    engine: Engine
    name: str  # by which clients ask for it
    defaults: SamplingParams  # the server's own, for what a call leaves out

    def check_name(self, name: Any) -> None:
        """A call that names no model means this one."""
        if name not in (None, self.name):
            message = f"this server has the model {self.name}, not {name!s:.200}"
            raise HttpError(HTTPStatus.NOT_FOUND, message, "model_not_found", "model")


class _Envelope(Options):
    """The fields that are not about decoding."""

    stream: bool = option(False, "answer in server-sent events")
    stream_options: Fields = option({}, "see _StreamOptions")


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
        model.check_name(fields.pop("model", None))
        envelope = _Envelope(**take_fields(fields, _Envelope))
        given_options = without_nulls(envelope.stream_options)
        stream_options = _StreamOptions(**take_fields(given_options, _StreamOptions))
        if stream_options.include_obfuscation:
            raise InputError("include_obfuscation is not supported")
        self.stream = envelope.stream
        self.include_usage = stream_options.include_usage

        self.format = take_format(fields)
        wants_fresh_seed = fields.get("seed") == FRESH_SEED
        self.params = self._with_defaults(sampling_params(fields))
        if wants_fresh_seed:  # even if the server has a --seed
            self.params = self.params.replace(seed=None)
        self.ignored_fields = unknown_fields(fields) + unknown_fields(given_options)
        if self.format != PLAIN_TEXT and (self.stream or self.params.logprobs):
            raise InputError("format gives whole files, with neither stream nor logprobs")

    def _with_defaults(self, given: SamplingParams) -> SamplingParams:
        defaults = self.model.defaults.given()
        return given.over(defaults) if defaults else given

    @abstractmethod
    async def submit(self, prompt: int) -> Request:
        """Queue the prompt at this index with the engine."""

    @abstractmethod
    def choice_fields(self, index: int, request: Request, chunks: list[Chunk]) -> Fields:
        """The endpoint's own fields for the next chunks of the choice at this index."""

    def opening_choices(self) -> list[Fields]:
        """What a stream sends before any token, one event for each."""
        return []

    def echoed_characters(self, prompt: int) -> int:
        """How much of this prompt each of its choices repeats."""
        return 0
