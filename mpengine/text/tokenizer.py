"""What all tokenizer families share: the roles of special tokens, and decoding."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import dropwhile
from typing import NamedTuple

from mpengine.errors import InputError


class Encoded(NamedTuple):
    ids: list[int]
    unknown: str  # the characters that the vocabulary lacks


class Tokenizer(ABC):
    size: int
    start_ids: list[int]  # put before a prompt
    end_ids: frozenset[int]
    reserved_ids: frozenset[int]  # unknown, padding and the like: never generated without a role
    newline_id: int | None = None  # stands for "\n", where that is no part of the vocabulary
    adds_spaces = False  # between tokens, when decoding
    line_id: int | None = None  # ends each line in the `lines` prompt format

    @abstractmethod
    def find(self, token: str) -> int | None:
        """The id of a token, spelled as in the vocabulary file."""

    @abstractmethod
    def _encode(self, text: str) -> Encoded: ...

    @abstractmethod
    def _spell(self, token: int) -> bytes: ...

    def _separator(self, previous: int, token: int) -> bytes:
        return b""

    def assign_roles(self, start: str | None, end: str | None, newline: str | None) -> None:
        def id_of(token: str) -> int:
            if (found := self.find(token)) is None:
                raise InputError(f"the vocabulary has no token {token!r}")
            return found

        if start is not None:
            self.start_ids = [id_of(start)] if start else []
        if newline is not None:
            self.newline_id = self.line_id = id_of(newline)
            self.end_ids -= {self.newline_id}
        if end is not None:
            self.end_ids = frozenset([id_of(end)] if end else [])

    def forbidden_ids(self, vocab_size: int) -> list[int]:
        """The rows of a model's embedding that must never be generated."""
        reserved = self.reserved_ids - self.end_ids - {self.newline_id}
        return [*sorted(reserved), *range(self.size, vocab_size)]

    def encode(self, text: str) -> list[int]:
        """Adds no special tokens."""
        return self.encode_checked(text).ids

    def encode_checked(self, text: str) -> Encoded:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the text holds bytes that are not valid in its encoding") from None
        if self.newline_id is None:
            return self._encode(text)
        lines = [self._encode(line) for line in text.split("\n")]
        ids = [token for line in lines for token in (*line.ids, self.newline_id)]
        return Encoded(ids[:-1], "".join(line.unknown for line in lines))

    def piece(self, token: int, previous: int | None = None) -> bytes:
        """What `token` adds to the text. An end token shows as a blank line, if more follows."""
        if token in self.end_ids or not 0 <= token < self.size:
            return b""
        spelling = b"\n" if token == self.newline_id else self._spell(token)
        if previous in self.end_ids:
            return b"\n\n" + spelling
        if previous is None or self.newline_id in (previous, token):
            return spelling
        return self._separator(previous, token) + spelling

    def decode(self, ids: Iterable[int]) -> str:
        ids = list(dropwhile(self.end_ids.__contains__, ids))
        return b"".join(map(self.piece, ids, [None, *ids])).decode(errors="replace")

    def label(self, token: int) -> str:
        """One token on its own, in OpenAI's notation if it is only part of a character."""
        if token in self.end_ids:
            return "<|endoftext|>"
        try:
            return (piece := self.piece(token)).decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)

    def ends_line(self, token: int) -> bool:
        return token == self.line_id or token in self.end_ids or self.piece(token).endswith(b"\n")
