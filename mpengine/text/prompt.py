"""A prompt as the model will see it."""

import logging
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.text.tokenizer import Encoded, Tokenizer

type Text = str | Sequence[int]
# From the characters that a vocabulary lacks to a table of others to use, for `str.translate`.
type FindStandIns = Callable[[str], Mapping[int, str]]
MOST_PROMPT_CHARACTERS = 2_000_000

_LINE_MARK = "<eod>"  # how prompts for CPM's lyric fine-tunes end a line
_MOST_REPORTED_CHARACTERS = 60

_log = logging.getLogger(__name__)


class ThinkingTags(NamedTuple):
    """The tokens between which a thinking model writes its reasoning."""

    opening: int
    closing: int
    is_open: bool  # the prompt itself ends in the opening tag


class Prompt(NamedTuple):
    ids: list[int]
    pinned: int  # leading tokens that never leave the window: a start token, or a system prompt
    line_id: int | None  # in the `lines` format: shows as a line break, and ends nothing
    starts_reply: bool = False  # it ends in a chat template's opening of the assistant's turn
    thinking_tags: ThinkingTags | None = None  # if the reply may begin with reasoning
    unknown: str = ""  # the characters that the vocabulary lacks, and that got no stand-in
    cut_tokens: int = 0  # of a conversation, that were left out to fit the window
    has_stand_ins: bool = False


def encode_prompt(
    tokenizer: Tokenizer,
    prompt: Text,
    format: str | None,
    vocab_size: int,
    find_stand_ins: FindStandIns | None = None,
) -> Prompt:
    """A prompt to continue, in the format `text` or `lines`. Token ids are used as they are."""
    line_id = None
    if format == "lines" or (not format and has_line_marks(prompt)):
        line_id = tokenizer.line_id
        if line_id is None:
            raise InputError("the lines format needs a token that ends a line: set newline_token")

    if not isinstance(prompt, str):
        ids = checked_ids(prompt, vocab_size)
        if not ids:
            raise InputError("a prompt of token ids needs at least one")
        return Prompt(ids, 0, line_id)

    if len(prompt) > MOST_PROMPT_CHARACTERS:
        raise InputError(f"the prompt is longer than {MOST_PROMPT_CHARACTERS:,} characters")
    ids, unknown = _encode_from_start(tokenizer, prompt, line_id)
    stand_ins = find_stand_ins(unknown) if unknown and find_stand_ins else {}
    if stand_ins:
        ids, unknown = _encode_from_start(tokenizer, prompt.translate(stand_ins), line_id)
    report_unknown(unknown)
    # With nothing to go on, begin where one text has ended.
    ids = ids or sorted(tokenizer.end_ids)[:1]
    if not ids:
        raise InputError("the prompt is empty, and this model has no token to start from")
    return Prompt(
        ids, len(tokenizer.start_ids), line_id, unknown=unknown, has_stand_ins=bool(stand_ins)
    )


def with_header(tokenizer: Tokenizer, prompt: Prompt, header: list[int]) -> Prompt:
    """The prompt as the start of a text, after tokens that never leave the window."""
    start = tokenizer.start_ids or sorted(tokenizer.end_ids)[:1]
    rest = prompt.ids[len(start) :] if prompt.ids[: len(start)] == start else prompt.ids
    return prompt._replace(ids=start + header + rest, pinned=len(start) + len(header))


def has_line_marks(prompt: Text) -> bool:
    return isinstance(prompt, str) and _LINE_MARK in prompt


def encode_text(tokenizer: Tokenizer, text: str, line_id: int | None = None) -> list[int]:
    """A text from its beginning: after the start token, which may also have been typed."""
    ids, unknown = _encode_from_start(tokenizer, text, line_id)
    report_unknown(unknown)
    return ids


def _encode_from_start(tokenizer: Tokenizer, text: str, line_id: int | None) -> Encoded:
    text = re.sub(r"\r\n?", "\n", text)
    text = unicodedata.normalize("NFC", text)
    if line_id is None:
        ids, unknown = tokenizer.encode_checked(text)
    else:
        ids, unknown = _encode_lines(tokenizer, text, line_id)
    start = tokenizer.start_ids
    return Encoded(ids if ids[: len(start)] == start else start + ids, unknown)


def _encode_lines(tokenizer: Tokenizer, text: str, line_id: int) -> Encoded:
    ids = []
    unknown = ""
    for line in text.replace(_LINE_MARK, "\n").split("\n"):
        if line.strip():
            encoded = tokenizer.encode_checked(line.strip())
            ids += encoded.ids
            unknown += encoded.unknown
            if ids[-1:] != [line_id]:  # BERT's line token is a comma, which may have been typed
                ids.append(line_id)
    return Encoded(ids, unknown)


def report_unknown(characters: str) -> None:
    if characters:
        distinct = "".join(dict.fromkeys(characters))
        _log.warning("not in the model's vocabulary: %r", distinct[:_MOST_REPORTED_CHARACTERS])


def checked_ids(ids: Sequence[int], vocab_size: int) -> list[int]:
    try:
        checked = [operator.index(token) for token in ids]
    except TypeError:
        raise InputError(f"expected a string or a list of token ids, not {ids!r:.60}") from None
    for token in checked:
        if not 0 <= token < vocab_size:
            raise InputError(f"token id {token} is outside the vocabulary of {vocab_size}")
    return checked
