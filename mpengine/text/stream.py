"""Decoding one token at a time, up to a stop string, with reasoning kept apart from the answer."""

import codecs
from collections.abc import Sequence

from mpengine.text.prompt import Prompt
from mpengine.text.tokenizer import Tokenizer


class TextStream:
    """Pass each token to `spell`, its bytes to `write`, and call `flush` at the end.

    A constraint may change the bytes between the two calls. The state is all immutable values, so
    `copy.copy` forks a stream.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Prompt, stops: Sequence[str] = ()) -> None:
        self._tokenizer = tokenizer
        self._line_id = prompt.line_id
        self._stops = stops
        self._tags = prompt.thinking_tags  # None from where the answer begins

        last = prompt.ids[-1]
        opens_text = prompt.starts_reply or last in tokenizer.end_ids or last in tokenizer.start_ids
        self._previous = None if opens_text or last == prompt.line_id else last
        self._unfinished = b""  # the first bytes of a character
        self._held = ""  # text that what follows may yet take back, such as half a stop string
        self._released = 0  # characters of the answer
        self._drops_space = opens_text and tokenizer.adds_prefix_space
        self._drops_newlines = False  # those after a thinking tag

        self.stopped = False  # at a stop string
        self.is_reasoning = False  # the text last returned is a thinking model's, not its answer
        if self._tags and self._tags.is_open:
            self._begin_part(is_reasoning=True)

    @property
    def offset(self) -> int:
        """Where the next piece will begin in the answer, counting the text that is held back."""
        return 0 if self.is_reasoning else self._released + len(self._held)

    def spell(self, token: int) -> bytes:
        """What the next token adds."""
        if self._tags and token == (
            self._tags.closing if self.is_reasoning else self._tags.opening
        ):
            self._begin_part(is_reasoning=not self.is_reasoning)
            return b""
        if token == self._line_id:
            self._previous = None
            return b"\n"
        piece = self._tokenizer.piece(token, self._previous)
        self._previous = token
        return piece

    def write(self, piece: bytes) -> str:
        """The text that has become certain."""
        text = self._held + self._decode(piece)
        if self.is_reasoning:  # the line breaks before the closing tag are no part of it
            return self._release(text, len(text.rstrip("\n")))
        if self._tags:
            if not text.strip():  # an opening tag may still follow
                return self._release(text, 0)
            self._tags = None
        return self._release_before_stop(text) if self._stops else self._release(text, len(text))

    def flush(self) -> str:
        """The text that was held back. A character that the last token left unfinished is lost."""
        if self.stopped or self.is_reasoning:
            return ""
        return self._release(self._held, len(self._held))

    def _begin_part(self, is_reasoning: bool) -> None:
        self.is_reasoning = is_reasoning
        if not is_reasoning:
            self._tags = None
        self._previous = None
        self._unfinished = b""
        self._held = ""
        self._released = 0
        self._drops_newlines = True

    def _decode(self, piece: bytes) -> str:
        pending = self._unfinished + piece
        text, used = codecs.utf_8_decode(pending, "replace", False)
        self._unfinished = pending[used:]
        if self._drops_space and text:
            text = text.removeprefix(" ")
            self._drops_space = False
        if self._drops_newlines:
            text = text.lstrip("\n")
            self._drops_newlines = not text
        return text

    def _release(self, text: str, count: int) -> str:
        """Return the first `count` characters, and hold the rest."""
        self._held = text[count:]
        self._released += count
        return text[:count]

    def _release_before_stop(self, text: str) -> str:
        found = [text.index(stop) for stop in self._stops if stop in text]
        if found:
            self.stopped = True
            return text[: min(found)]
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return self._release(text, start)
        return self._release(text, len(text))
