"""OpenAI's completions protocol, to and from our own terms."""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from mpengine.decoding.request import Chunk
from mpengine.errors import InputError
from mpengine.options import Options, SamplingParams, option
from mpengine.text.prompt import Text
from mpengine.text.tokenizer import Tokenizer

_RENAMED = {"max_tokens": "max_new_tokens", "n": "num_samples"}
# Fields that we cannot honour, with the values that ask for nothing.
_UNSUPPORTED = {
    "suffix": ("",),
    "logit_bias": ({},),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
}


class HttpError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        blame = "rate_limit_error" if status == 429 else "invalid_request_error"
        kind = "server_error" if status >= 500 else blame
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        if isinstance(error, HttpError):
            return error
        return cls(400 if isinstance(error, InputError) else 503, str(error))


class _StreamOptions(Options):
    include_usage: bool = option(False, "")
    include_obfuscation: bool = option(False, "")


class _Envelope(Options):
    """The fields that are not about decoding."""

    model: str | None = option(None, "")
    stream: bool = option(False, "")
    stream_options: dict[str, Any] = option({}, "")
    echo: bool = option(False, "")
    best_of: int | None = option(None, "")
    user: str | None = option(None, "names the caller, and has no effect by definition")


class Call(NamedTuple):
    prompts: list[Text]
    params: SamplingParams
    stream: bool
    include_usage: bool
    echo: bool


def parse_object(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError("the body must be a JSON object")
    return {name: value for name, value in fields.items() if value is not None}


def parse_call(fields: dict[str, Any], model: str, defaults: SamplingParams) -> Call:
    envelope = _Envelope(**{name: fields.pop(name, None) for name in _Envelope.model_fields})
    if envelope.model not in (None, model):
        raise HttpError(
            404, f"this server has the model {model}, not {envelope.model}", "model_not_found"
        )
    for name, harmless in _UNSUPPORTED.items():
        if fields.pop(name, harmless[0]) not in harmless:
            raise InputError(f"{name} is not supported")
    prompts = _prompts(fields.pop("prompt", None))
    for theirs, ours in _RENAMED.items():
        if theirs in fields and fields.setdefault(ours, fields[theirs]) != fields.pop(theirs):
            raise InputError(f"{theirs} and {ours} disagree")
    if not isinstance(fields.get("logprobs", False), bool):
        fields |= {"top_logprobs": fields["logprobs"], "logprobs": True}
    if isinstance(fields.get("seed"), int):
        fields["seed"] %= 2**64  # the protocol's seeds are signed
    if fields.get("top_p") == 0:  # to us that means off, to the protocol the best token alone
        fields["top_p"] = 1e-9
    params = SamplingParams.from_flat(fields).over(defaults.given())

    stream_options = _StreamOptions(**envelope.stream_options)
    if envelope.best_of not in (None, params.num_samples):
        raise InputError("best_of is not supported, unless it equals n")
    if envelope.echo and params.logprobs:
        raise InputError("echo is not supported together with logprobs")
    if stream_options.include_obfuscation:
        raise InputError("include_obfuscation is not supported")
    return Call(prompts, params, envelope.stream, stream_options.include_usage, envelope.echo)


def _prompts(prompt: Any) -> list[Text]:
    if isinstance(prompt, list) and prompt and all(isinstance(each, str | list) for each in prompt):
        return prompt
    if isinstance(prompt, str | list):
        return [prompt]
    raise InputError("prompt must be a string, a list of token ids, or a list of either")


class Answer:
    """Shapes chunks as the protocol's choices, whole or as events."""

    def __init__(self, call: Call, model: str, tokenizer: Tokenizer) -> None:
        self._call, self._tokenizer = call, tokenizer
        self._head: dict[str, Any] = {"id": f"cmpl-{uuid.uuid4().hex}", "object": "text_completion"}
        self._head |= {"created": int(time.time()), "model": model}
        self._offsets: dict[int, int] = {}
        self._new_tokens = 0

    def body(
        self, choices: list[dict[str, Any]], prompt_tokens: int | None = None
    ) -> dict[str, Any]:
        if prompt_tokens is None:
            return self._head | {"choices": choices}
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": self._new_tokens}
        return self._head | {
            "choices": choices,
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    def choices(
        self, prompt: int, seeds: list[int], chunks: Sequence[Chunk]
    ) -> list[dict[str, Any]]:
        by_sample: dict[int, list[Chunk]] = {}
        for chunk in chunks:
            by_sample.setdefault(chunk.sample, []).append(chunk)
        return [
            self._choice(prompt, sample, seeds[sample], own)
            for sample, own in sorted(by_sample.items())
        ]

    def _choice(self, prompt: int, sample: int, seed: int, chunks: list[Chunk]) -> dict[str, Any]:
        call, text = self._call, ""
        index = prompt * call.params.num_samples + sample
        if index not in self._offsets:
            given = call.prompts[prompt]
            opening = given if isinstance(given, str) else self._tokenizer.decode(given)
            self._offsets[index], text = len(opening), opening if call.echo else ""
        offsets = []
        for chunk in chunks:
            offsets += [self._offsets[index]] * len(chunk.token_ids)
            self._offsets[index] += len(chunk.text)
        self._new_tokens += len(offsets)
        return {
            "index": index,
            "text": text + "".join(chunk.text for chunk in chunks),
            "finish_reason": chunks[-1].finish_reason,
            "logprobs": self._logprobs(chunks) | {"text_offset": offsets}
            if call.params.logprobs
            else None,
            "seed": seed,
        }

    def _logprobs(self, chunks: list[Chunk]) -> dict[str, Any]:
        tokens = [self._tokenizer.label(token) for chunk in chunks for token in chunk.token_ids]
        logprobs = [logprob for chunk in chunks for logprob in chunk.logprobs]
        others = [chunk.alternatives for chunk in chunks if chunk.token_ids]
        return {
            "tokens": tokens,
            "token_logprobs": logprobs,
            "top_logprobs": [
                {self._tokenizer.label(id): value for id, value in best[::-1]} | {token: logprob}
                for token, logprob, best in zip(tokens, logprobs, others, strict=True)
            ],
        }
