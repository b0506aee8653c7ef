"""A call's fields: those that are our options, those that we must refuse, and the harmless rest."""

from difflib import get_close_matches
from typing import Any

from mpengine.errors import InputError
from mpengine.options import Options, SamplingParams, foreign
from mpengine.server.bodies import Fields

FRESH_SEED = -1  # as in vLLM and llama.cpp

_SYNONYMS = foreign.SYNONYMS | {
    "n_predict": "max_new_tokens",  # these two are llama.cpp's
    "repeat_penalty": "repetition_penalty",
}

# Fields that would change the answer, each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = foreign.UNSUPPORTED | {
    # OpenAI's. Each endpoint has taken its own out before these are looked for.
    "audio": (),
    "echo": (False,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "messages": (),
    "modalities": (["text"],),
    "moderation": (),
    "prompt": (),
    "reasoning_effort": (),
    "store": (False,),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "verbosity": ("medium",),
    "web_search_options": (),
    # vLLM's.
    "add_generation_prompt": (True,),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "cache_salt": (),  # it asks to be kept apart from other clients' prefixes
    "chat_template": (),
    "chat_template_kwargs": ({},),
    "continue_final_message": (False,),
    "documents": ([],),
    "guided_choice": (),
    "guided_grammar": (),
    "guided_json": (),
    "guided_regex": (),
    "include_reasoning": (True,),
    "include_stop_str_in_output": (False,),
    "logits_processors": ([],),
    "logprob_token_ids": (),
    "prompt_embeds": (),
    "prompt_logprobs": (),
    "repetition_detection": (),
    "return_token_ids": (False,),
    "return_tokens_as_token_ids": (False,),
    "skip_special_tokens": (True,),
    "structured_outputs": (),
    "thinking_token_budget": (-1,),
    "truncate_prompt_tokens": (),
    # llama.cpp's.
    "dry_multiplier": (0,),
    "dynatemp_range": (0,),
    "grammar": ("",),
    "json_schema": (),
    "mirostat": (0,),
    "xtc_probability": (0,),
    # transformers'.
    "suppress_tokens": ([],),
    # Our own, which only the server's flags can set.
    "end_token": (),
    "newline_token": (),
    "precision": (),
    "start_token": (),
    "window": (),
}

# Labels, and hints for other servers' routing and caches. They are not worth a warning.
_WITHOUT_EFFECT = frozenset(
    [
        "cache_prompt",
        "metadata",
        "parallel_tool_calls",
        "prediction",
        "priority",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "request_id",
        "safety_identifier",
        "service_tier",
        "session_id",
        "user",
    ]
)

_OPTIONS = frozenset(SamplingParams.names())
# A name close to one of these is taken for a misspelling of it.
_GUARDED_NAMES = sorted(
    {*_OPTIONS, *_SYNONYMS, "echo", "format", "include_usage", "model", "stream", "stream_options"}
)
# Comparing names is slow, and no client sends nearly so many or such long ones.
_MOST_UNKNOWN_FIELDS = 64
_LONGEST_NAME = 60

_SMALLEST_TOP_P = 1e-9  # keeps the likeliest token alone


def take_fields(fields: Fields, group: type[Options]) -> Fields:
    """Remove the fields that a group of options declares, and return them."""
    return {name: fields.pop(name) for name in group.model_fields if name in fields}


def refuse_unless(fields: Fields, name: str, neutral_values: tuple[Any, ...]) -> None:
    """Remove a field that we cannot honour, unless it asks for something."""
    if name in fields and fields.pop(name) not in neutral_values:
        raise InputError(f"{name} is not supported")


def rename(fields: Fields, theirs: str, ours: str) -> None:
    """Give a field our name for it. A call may use both names, if they agree."""
    if theirs in fields:
        value = fields.pop(theirs)
        if fields.setdefault(ours, value) != value:
            raise InputError(f"{theirs} and {ours} disagree")


def sampling_params(fields: Fields) -> SamplingParams:
    """Remove the fields that say how to decode, in our words or in other servers'."""
    for theirs in sorted(fields.keys() & _SYNONYMS.keys()):
        rename(fields, theirs, _SYNONYMS[theirs])
    options = {name: fields.pop(name) for name in list(fields) if name in _OPTIONS}

    if isinstance(options.get("seed"), int):
        options["seed"] %= 2**64  # the protocol's seeds are signed
    if options.get("top_k") == -1:  # vLLM's other way to switch it off
        options["top_k"] = 0
    if options.get("top_p") == 0:  # to us that means off, and to the protocol the best token alone
        options["top_p"] = _SMALLEST_TOP_P
    if isinstance(stop := options.get("stop"), str | list):
        stops = [stop] if isinstance(stop, str) else stop
        options["stop"] = [text for text in stops if text != ""]
    refuse_unless(fields, "do_sample", (options.get("temperature") != 0,))
    return SamplingParams.from_flat(options)


def unknown_fields(fields: Fields) -> list[str]:
    """Of the fields that nothing has taken, the names that can be ignored. Others are refused."""
    for name in sorted(fields.keys() & _UNSUPPORTED.keys()):
        refuse_unless(fields, name, _UNSUPPORTED[name])
    unknown = [name[:_LONGEST_NAME] for name in fields if name not in _WITHOUT_EFFECT]
    if len(unknown) > _MOST_UNKNOWN_FIELDS:
        raise InputError(f"a request may have {_MOST_UNKNOWN_FIELDS} unknown fields")
    for name in unknown:
        similar = get_close_matches(name.lower(), _GUARDED_NAMES, 1, foreign.MISSPELLING_SIMILARITY)
        if similar:
            raise InputError(f"unknown option {name}; did you mean {similar[0]}?")
    return unknown


def field_named_in(words: list[str], given: set[str]) -> str | None:
    """The first of a call's fields that a message names, by the call's name for it or by ours."""
    by_our_name = {_SYNONYMS.get(name, name): name for name in given}
    for word in words:
        # "The model" and "the form" stand in many a message about something else.
        if word not in ("model", "form") and (word in given or word in by_our_name):
            return word if word in given else by_our_name[word]
    return None
