"""A caller's messages: checked, and cut down to what the window holds."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any

from mpengine.errors import InputError
from mpengine.text.chat import ChatTemplate, Message
from mpengine.text.prompt import MOST_PROMPT_CHARACTERS, Prompt, report_unknown

type Messages = Sequence[Mapping[str, Any]]
MOST_MESSAGES = 10_000

# The roles that a caller may give, with the template's names for them.
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
_TURN_MARKUP_TOKENS = 4  # about what a template puts around each message
# Old turns leave a quarter of the room at a time. The cut then stays where it is for several
# replies, and the prefix cache still holds the start of the conversation.
_CUTS_IN_A_WINDOW = 4

_log = logging.getLogger(__name__)


def read_messages(messages: Messages, system: str | None) -> list[Message]:
    """From OpenAI's `{"role", "content"}` objects. `system` serves if they have none."""
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise InputError("messages must be a list of objects with a role and a content")
    if len(messages) > MOST_MESSAGES:
        raise InputError(f"a conversation has at most {MOST_MESSAGES:,} messages")
    read = [_read_message(message, f"messages[{index}]") for index, message in enumerate(messages)]
    if system is not None and read[0].role != "system":
        read.insert(0, Message("system", system))
    if sum(len(message.content) for message in read) > MOST_PROMPT_CHARACTERS:
        raise InputError(f"the messages are longer than {MOST_PROMPT_CHARACTERS:,} characters")
    return read


def _read_message(message: Any, place: str) -> Message:
    if not isinstance(message, Mapping):
        raise InputError(f"{place} must be an object with a role and a content")
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise InputError(f"{place} has the role {role!r:.40}, not one of {', '.join(_ROLES)}")
    if message.get("tool_calls"):
        raise InputError(f"{place} has tool_calls, which are not supported")
    content = message.get("content")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"the content of {place} must be text, not {content!r:.60}")
    return Message(_ROLES[role], content)


def _is_text_part(part: Any) -> bool:
    is_text = isinstance(part, Mapping) and part.get("type") == "text"
    return is_text and isinstance(part.get("text"), str)


def encode_conversation(
    template: ChatTemplate,
    messages: list[Message],
    thinking: bool | None,
    window: int,
    reply_room: int,
) -> Prompt:
    """The prompt for the next reply, without the oldest turns if `reply_room` needs their place.

    What remains is rendered again, so it is always a whole conversation with its system prompt.
    """
    system = list(takewhile(lambda message: message.role == "system", messages))
    turns = messages[len(system) :]
    room = window - reply_room

    prompt, unknown = template.encode(messages, thinking)
    report_unknown(unknown)
    whole_length = len(prompt.ids)
    kept = turns
    if whole_length > room and len(turns) > 1:
        for first in _places_to_cut(template, turns, room):
            kept = turns[first:]
            prompt, _ = template.encode(system + kept, thinking)
            if len(prompt.ids) <= room:
                break
    if len(prompt.ids) >= window:  # the newest turn is too long even alone
        while len(prompt.ids) > room:
            rest = template.drop_tokens(kept[0].content, len(prompt.ids) - room) if kept else ""
            if not rest:
                raise InputError(
                    f"the system prompt leaves the last turn no room in a window of {window} tokens"
                )
            kept = [kept[0]._replace(content=rest), *kept[1:]]
            prompt, _ = template.encode(system + kept, thinking)
    if len(prompt.ids) < whole_length:
        _log.warning(
            "the conversation has %d tokens, too many for the window of %d: "
            "the model sees the system prompt and the newest part, %d in all",
            whole_length, window, len(prompt.ids),
        )  # fmt: skip
    return prompt._replace(
        pinned=template.preamble_length(system, prompt.ids),
        unknown=unknown,
        cut_tokens=whole_length - len(prompt.ids),
    )


def _places_to_cut(template: ChatTemplate, turns: list[Message], room: int) -> Iterator[int]:
    """Indices of users' messages from which the rest may fit, oldest first, then the last one."""
    sizes = [template.count_tokens(turn.content) + _TURN_MARKUP_TOKENS for turn in turns]
    tokens_before = [0, *accumulate(sizes)]
    stride = max(1, room // _CUTS_IN_A_WINDOW)
    questions = [index for index, turn in enumerate(turns) if turn.role == "user"]
    strides_passed = 0
    for index in questions[:-1]:
        if tokens_before[index] // stride > strides_passed:
            strides_passed = tokens_before[index] // stride
            if tokens_before[-1] - tokens_before[index] <= room:
                yield index
    yield from questions[-1:]
