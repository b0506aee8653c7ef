"""The `warnings` of an answer: what the server did with a call that its client may not expect.

Each function gives a list, which is empty if there is nothing to tell.
"""

from mpengine.server.bodies import Fields

_MOST_QUOTED_CHARACTERS = 60


def ignored_fields(names: list[str]) -> list[Fields]:
    if not names:
        return []
    message = f"these fields are unknown, and were ignored: {', '.join(names)}"
    return [{"code": "ignored_fields", "message": message, "fields": names}]


def unknown_characters(prompt: int, characters: str) -> list[Fields]:
    if not characters:
        return []
    characters = "".join(dict.fromkeys(characters))
    message = f"not in the model's vocabulary: {characters[:_MOST_QUOTED_CHARACTERS]!r}"
    details = {"prompt": prompt, "characters": characters}
    return [{"code": "unknown_characters", "message": message} | details]


def prompt_cut(prompt: int, tokens: int) -> list[Fields]:
    if not tokens:
        return []
    message = f"the prompt is too long for the window: {tokens} of its older tokens were left out"
    return [{"code": "prompt_cut", "message": message, "prompt": prompt, "tokens": tokens}]


def left_as_text(choice: int, cause: str) -> list[Fields]:
    message = f"choice {choice} is plain text, since it does not fit the format: {cause}"
    return [{"code": "left_as_text", "message": message, "choice": choice}]
