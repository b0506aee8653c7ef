"""A call's chunks, shaped as the protocol's bodies: one whole answer, or a stream's events."""

import time
import uuid
from collections import defaultdict
from collections.abc import Sequence

from mpengine.decoding.request import Chunk, FinishReason, Request
from mpengine.errors import InputError
from mpengine.server import notices
from mpengine.server.bodies import Fields
from mpengine.server.files import PLAIN_TEXT, as_file
from mpengine.server.protocol import Call


class Answer:
    def __init__(self, call: Call, requests: Sequence[Request]) -> None:
        self._call = call
        self._requests = requests
        self.id = f"{call.id_prefix}-{uuid.uuid4().hex}"
        self._head = {
            "id": self.id,
            "object": call.event_object if call.stream else call.answer_object,
            "created": int(time.time()),
            "model": call.model.name,
        }
        self._warnings = notices.ignored_fields(call.ignored_fields)  # until they are sent
        for prompt, request in enumerate(requests):
            self._warnings += notices.unknown_characters(prompt, request.unknown_characters)
            self._warnings += notices.prompt_cut(prompt, request.cut_tokens)

    def whole(self) -> Fields:
        """The answer, once every request is done."""
        choices = []
        for prompt, request in enumerate(self._requests):
            choices += self._choices(prompt, list(request))
        return self._body(choices) | {"usage": self._usage()}

    def opening_events(self) -> list[Fields]:
        return [self._event(choice) for choice in self._call.opening_choices()]

    def events(self, prompt: int, chunks: list[Chunk]) -> list[Fields]:
        """One event for each choice that these chunks of one prompt continue."""
        return [self._event(choice) for choice in self._choices(prompt, chunks)]

    def closing_events(self) -> list[Fields]:
        return [self._body([]) | {"usage": self._usage()}] if self._call.include_usage else []

    def _event(self, choice: Fields) -> Fields:
        event = self._body([choice])
        if self._call.include_usage:
            event["usage"] = None
        return event

    def _body(self, choices: list[Fields]) -> Fields:
        body: Fields = self._head | {"choices": choices}
        if self._warnings:
            body["warnings"] = self._warnings
            self._warnings = []
        return body

    def _choices(self, prompt: int, chunks: list[Chunk]) -> list[Fields]:
        by_sample: defaultdict[int, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            by_sample[chunk.sample].append(chunk)
        return [self._choice(prompt, sample, by_sample[sample]) for sample in sorted(by_sample)]

    def _choice(self, prompt: int, sample: int, chunks: list[Chunk]) -> Fields:
        index = prompt * self._call.params.num_samples + sample
        request = self._requests[prompt]
        choice: Fields = {"index": index}
        if self._call.format != PLAIN_TEXT:
            try:
                chunks = [as_file(chunks, request.params.form, self._call.format)]
                choice["format"] = self._call.format
            except InputError as error:  # as for more lines than the melody has, which are not lost
                self._warnings += notices.left_as_text(index, str(error))
                choice["format"] = PLAIN_TEXT
        choice |= self._call.choice_fields(index, request, chunks)
        return choice | _ending(chunks[-1].finish_reason) | {"seed": request.seeds[sample]}

    def _usage(self) -> Fields:
        requests = self._requests
        prompt_tokens = sum(request.prompt_tokens for request in requests)
        completion_tokens = sum(request.new_tokens for request in requests)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(map(_saved_tokens, requests))},
        }


def _saved_tokens(request: Request) -> int:
    """Those of the prompt that did not have to be computed. Scoring computes them all."""
    return 0 if request.prompt_scores else request.cached_tokens


def _ending(reason: FinishReason | None) -> Fields:
    """The protocol has no dead end. Its `length` also says that the text is not complete."""
    if reason == "dead_end":
        return {"finish_reason": "length", "stop_reason": reason}
    return {"finish_reason": reason}
