"""`POST /v1/chat/completions`: a conversation, and the model's next reply."""

from typing import Any

from mpengine.decoding.request import Chunk, Request
from mpengine.errors import InputError
from mpengine.server.bodies import Fields, without_nulls
from mpengine.server.fields import refuse_unless, rename
from mpengine.server.logprobs import scored_tokens
from mpengine.server.protocol import Call, ServedModel


class ChatCall(Call):
    id_prefix = "chatcmpl"
    answer_object = "chat.completion"
    event_object = "chat.completion.chunk"

    def __init__(self, model: ServedModel, fields: Fields) -> None:
        self._messages = take_messages(fields)
        if fields.setdefault("prompt_format", "chat") != "chat":
            raise InputError("another prompt_format than chat needs /v1/completions")
        super().__init__(model, fields, prompt_count=1)
        self._tokenizer = model.engine.tokenizer

    async def submit(self, prompt: int) -> Request:
        return await self.model.engine.asubmit_chat(self._messages, self.params, self.stream)

    def opening_choices(self) -> list[Fields]:
        """The role of each choice, alone and in order.

        OpenAI's client places choices by their arrival, and counts a first delta's logprobs twice.
        """
        delta = {"role": "assistant", "content": ""}
        return [
            {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
            for index in range(self.params.num_samples)
        ]

    def choice_fields(self, index: int, request: Request, chunks: list[Chunk]) -> Fields:
        content = "".join(chunk.text for chunk in chunks)
        reasoning = "".join(chunk.reasoning for chunk in chunks)
        logprobs = self._logprobs(chunks) if self.params.logprobs else None
        if not self.stream:
            message = {"role": "assistant", "content": content, "refusal": None}
            return {"message": message | {"reasoning": reasoning or None}, "logprobs": logprobs}

        # A client joins the deltas field by field, so each holds only what is new.
        delta = {}
        if content:
            delta["content"] = content
        if reasoning:
            delta["reasoning"] = reasoning
        return {"delta": delta, "logprobs": logprobs}

    def _logprobs(self, chunks: list[Chunk]) -> Fields:
        content = []
        for token in scored_tokens(chunks):
            alternatives = [self._describe(id, logprob) for id, logprob in token.alternatives]
            content.append(self._describe(token.id, token.logprob) | {"top_logprobs": alternatives})
        return {"content": content, "refusal": None}

    def _describe(self, token: int, logprob: float) -> Fields:
        piece = self._tokenizer.piece(token)  # empty for an end token
        label = self._tokenizer.label(token)
        return {"token": label, "logprob": logprob, "bytes": list(piece) or None}


def take_messages(fields: Fields) -> Any:
    """Remove the messages, and give the switch for their template our own name."""
    refuse_unless(fields, "add_special_tokens", (False,))  # the template adds its own
    _unpack_template_kwargs(fields)
    messages = fields.pop("messages", None)  # the engine checks their shape
    _refuse_all_but_text(messages)
    return messages


def _unpack_template_kwargs(fields: Fields) -> None:
    """vLLM's clients switch thinking with `chat_template_kwargs: {"enable_thinking": ...}`."""
    kwargs = fields.pop("chat_template_kwargs", {})
    if not isinstance(kwargs, dict) or kwargs.keys() - {"enable_thinking"}:
        raise InputError("chat_template_kwargs must be an object with only enable_thinking")
    fields |= without_nulls(kwargs)
    rename(fields, "enable_thinking", "thinking")


def _refuse_all_but_text(messages: Any) -> None:
    """Name what the protocol allows in a message and we do not: tools, images, audio, files."""
    for index, message in _objects_in(messages):
        place = f"messages[{index}]"
        if message.get("role") in ("tool", "function"):
            raise InputError(f"{place} is a tool's result, and tools are not supported")
        for name in ("tool_calls", "function_call", "audio"):
            if message.get(name):
                raise InputError(f"{place}.{name} is not supported")
        for _, part in _objects_in(message.get("content")):
            kind = part.get("type")
            if kind != "text":
                raise InputError(f"{place} has a part of type {kind!r:.40}: only text is supported")


def _objects_in(value: Any) -> list[tuple[int, Fields]]:
    """The objects of a list, with their indices. Anything else is left for the engine to refuse."""
    items = value if isinstance(value, list) else []
    return [(index, item) for index, item in enumerate(items) if isinstance(item, dict)]
