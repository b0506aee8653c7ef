"""Routes that tell of the model: OpenAI's list of models, and vLLM's two for its tokenizer."""

import time

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from mpengine.errors import InputError
from mpengine.options import Options, option
from mpengine.server import notices
from mpengine.server.bodies import AsciiJSON, Fields, read_fields
from mpengine.server.chat import take_messages
from mpengine.server.fields import take_fields, unknown_fields
from mpengine.server.protocol import ServedModel
from mpengine.text.chat import ChatTemplate
from mpengine.text.conversation import read_messages
from mpengine.text.prompt import checked_ids, encode_prompt
from mpengine.text.tokenizer import Encoded


class _TextFields(Options):
    prompt: str | None = option(None, "the text")
    add_special_tokens: bool = option(True, "open with the start token, as a prompt does")


class _ChatFields(Options):
    system: str | None = option(None, "the system prompt, if the messages have none")
    thinking: bool | None = option(None, "as in a chat completion")


class _OutputFields(Options):
    return_token_strs: bool = option(False, "also give each token as logprobs show it")


def model_router(model: ServedModel) -> APIRouter:
    router = APIRouter()
    entry = {
        "id": model.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "mpengine",
        "max_model_len": model.engine.window,
    }

    @router.get("/v1/models")
    async def list_models() -> Response:
        return AsciiJSON({"object": "list", "data": [entry]})

    @router.get("/v1/models/{name:path}")  # a hub name or a folder has slashes
    async def retrieve_model(name: str) -> Response:
        model.check_name(name)
        return AsciiJSON(entry)

    @router.post("/tokenize")
    async def tokenize(request: Request) -> Response:
        return await run_in_threadpool(_tokenize, model, await read_fields(request))

    @router.post("/detokenize")
    async def detokenize(request: Request) -> Response:
        return await run_in_threadpool(_detokenize, model, await read_fields(request))

    return router


def _tokenize(model: ServedModel, fields: Fields) -> Response:
    model.check_name(fields.pop("model", None))
    output = _OutputFields(**take_fields(fields, _OutputFields))
    encode = _encode_messages if "messages" in fields else _encode_text
    ids, unknown = encode(model, fields)
    labels = list(map(model.engine.tokenizer.label, ids)) if output.return_token_strs else None
    answer = {
        "count": len(ids),
        "max_model_len": model.engine.window,
        "tokens": ids,
        "token_strs": labels,
    }
    return _with_warnings(answer, fields, notices.unknown_characters(0, unknown))


def _encode_text(model: ServedModel, fields: Fields) -> Encoded:
    given = _TextFields(**take_fields(fields, _TextFields))
    if given.prompt is None:
        raise InputError("give a prompt of text, or messages")
    engine = model.engine
    if not given.add_special_tokens:
        return engine.tokenizer.encode_checked(given.prompt)
    format = model.defaults.prompt_format
    prompt = encode_prompt(engine.tokenizer, given.prompt, format, engine.config.vocab_size)
    return Encoded(prompt.ids, prompt.unknown)


def _encode_messages(model: ServedModel, fields: Fields) -> Encoded:
    """All of the conversation, even if the window could not hold it."""
    messages = take_messages(fields)
    defaults = take_fields(model.defaults.given(), _ChatFields)
    given = _ChatFields(**defaults | take_fields(fields, _ChatFields))
    template = ChatTemplate(model.engine.tokenizer)
    prompt, unknown = template.encode(read_messages(messages, given.system), given.thinking)
    return Encoded(prompt.ids, unknown)


def _detokenize(model: ServedModel, fields: Fields) -> Response:
    model.check_name(fields.pop("model", None))
    tokens = fields.pop("tokens", None)
    if not isinstance(tokens, list):
        raise InputError("tokens must be a list of token ids")
    ids = checked_ids(tokens, model.engine.config.vocab_size)
    return _with_warnings({"prompt": model.engine.tokenizer.decode(ids)}, fields, [])


def _with_warnings(answer: Fields, unused_fields: Fields, warnings: list[Fields]) -> Response:
    warnings = notices.ignored_fields(unknown_fields(unused_fields)) + warnings
    return AsciiJSON(answer | {"warnings": warnings} if warnings else answer)
