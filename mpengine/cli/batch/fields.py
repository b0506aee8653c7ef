"""Telling a row's options from the user's own columns, and reading other programs' names.

A row may come from any data set. So a field whose name is also an everyday word is an option only
if its value suits the option: `"n": 3` asks for three samples, and `"n": "noun"` does not.
"""

from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from mpengine.errors import InputError
from mpengine.options import Form, SamplingParams
from mpengine.options.foreign import MISSPELLING_SIMILARITY, SYNONYMS, UNSUPPORTED

_OPTIONS = frozenset(SamplingParams.names())

# Names that a data set may use for something else, with the type that makes each an option.
_EVERYDAY_NAMES: dict[str, type] = {
    "n": int,
    "max_length": int,
    "min_length": int,
    "max_time": float,
    "best_of": int,
    "response_format": dict,
    "system": str,
    "thinking": bool,
}

# Likewise the form's options that a table of poems or songs may have as columns. Whether a value
# suits one of these can also depend on the row's other options, and on the model.
EVERYDAY_FORM_NAMES = (
    "language", "script", "structure", "tones", "couplet", "melody", "melody_track", "tune",
    "rhyme_book", "rhyme_depth", "theme",
)  # fmt: skip

# A name close to one of these is refused as a misspelling. A new option must not be added: it
# would turn away files that have a column with a similar name, and that work today.
_GUARDED_OPTIONS = """
    prompt_format max_new_tokens ignore_eos stop keep temperature top_k top_p seed num_samples
    repetition_penalty no_repeat_ngram_size logprobs top_logprobs num_beams length_penalty
    penalty_alpha low_memory form line_lengths rhyme_scheme rhyme acrostic template like
    include_words ban_words line_candidates max_line_repeats
""".split()  # noqa: SIM905


class SortedFields(NamedTuple):
    options: dict[str, Any]  # under our names
    do_sample: bool | None  # transformers' switch, whose effect depends on the other options
    unused: list[str]  # the names of the user's own fields


def sort_fields(fields: dict[str, Any]) -> SortedFields:
    """Find the options among a row's fields. One that we cannot honour is an error."""
    options: dict[str, Any] = {}
    do_sample = None
    unused = []
    for spelling, value in fields.items():
        name = spelling.replace("-", "_")
        if value is None:
            continue
        if name in _EVERYDAY_NAMES:
            value = _convert(value, _EVERYDAY_NAMES[name])
        elif name in EVERYDAY_FORM_NAMES and not _suits_form(name, value):
            value = None
        if value is None:
            unused.append(spelling)
        elif name in _OPTIONS or name in SYNONYMS:
            ours = SYNONYMS.get(name, name)
            if options.setdefault(ours, value) != value:
                raise InputError(f"{ours} is given twice, under different names")
        elif name == "do_sample":
            do_sample = _convert(value, bool)
            if do_sample is None:
                raise InputError(f"do_sample must be true or false, not {value!r:.60}")
        elif name in UNSUPPORTED:
            _refuse_unless_neutral(name, value)
        elif name != "suppress_tokens":
            _refuse_misspelling(name)
            unused.append(spelling)
    _add_suppressed_tokens(options, fields.get("suppress_tokens"))
    # OpenAI's logprobs is the count of alternatives to give.
    if type(options.get("logprobs")) is int and options["logprobs"] > 1:
        options.setdefault("top_logprobs", options["logprobs"])
        options["logprobs"] = True
    return SortedFields(options, do_sample, unused)


def _suits_form(name: str, value: Any) -> bool:
    """A number is a data set's label for a theme or a tune, and an empty text says nothing."""
    is_number_taken = name in ("melody_track", "rhyme_depth")
    if not (value.strip() if isinstance(value, str) else is_number_taken):
        return False
    try:
        Form(**{name: value})
    except InputError:
        return False
    return True


def _add_suppressed_tokens(options: dict[str, Any], tokens: Any) -> None:
    if not tokens:
        return
    banned = options.get("bad_words_ids", [])
    if not isinstance(tokens, list) or not isinstance(banned, list):
        raise InputError("suppress_tokens and bad_words_ids must be lists")
    options["bad_words_ids"] = banned + [[token] for token in tokens]


def _refuse_unless_neutral(name: str, value: Any) -> None:
    for neutral in UNSUPPORTED[name]:
        # A table's cell is a string, and `0` in it may be written `0.0`.
        kind = float if type(neutral) is int else type(neutral)
        if _convert(value, kind) == neutral:
            return
    raise InputError(f"{name} is not supported; remove or rename the field")


def _refuse_misspelling(name: str) -> None:
    meant = _similar_option(name)
    if meant:
        raise InputError(f"unknown option {name}; did you mean {meant}?")


@lru_cache(1024)
def _similar_option(name: str) -> str | None:
    similar = get_close_matches(name.lower(), _GUARDED_OPTIONS, 1, MISSPELLING_SIMILARITY)
    return similar[0] if similar else None


def _convert(value: Any, kind: type) -> Any:
    """`value` as an option of this type would read it, or None if it could not."""
    try:
        if kind in (int, float) and isinstance(value, str):
            value = float(value)  # which also reads 2E+01 and full-width digits
        return _adapter(kind).validate_python(value)
    except ValueError:
        return None


@lru_cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
