"""What all tokenizer families share: the roles of special tokens, and decoding."""

import codecs
import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import dropwhile, pairwise
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

from tokenizers import AddedToken

from mpengine.errors import InputError
from mpengine.text.settings import TokenizerSettings

# Put inside the name of a special token, this makes the name plain text: a chat model's tokenizer
# drops it only after it has looked for added tokens. It is one of Unicode's noncharacters, which
# are set aside for a program's own use.
ESCAPE = "\ufdd0"

_PLACEHOLDER = re.compile(r"[<\[]\|?(unk|pad|padding|mask)\|?[>\]]", re.IGNORECASE)
_NO_TEXT = "(?!)"  # a pattern that never matches


class Encoded(NamedTuple):
    ids: list[int]
    unknown: str  # the characters that the vocabulary lacks


def _joined(parts: list[Encoded], separator: int | None = None) -> Encoded:
    ids = list(parts[0].ids)
    for part in parts[1:]:
        ids += part.ids if separator is None else [separator, *part.ids]
    return Encoded(ids, "".join(part.unknown for part in parts))


class Tokenizer(ABC):
    """A family supplies the abstract methods, and says which tokens have which roles."""

    settings: TokenizerSettings
    source: Path | None = None  # the vocabulary's file
    base_size: int  # of the vocabulary, without the tokens that were added to it
    size: int
    added_tokens: dict[int, AddedToken]  # matched whole, before the text is split

    start_ids: list[int]  # put before a prompt
    end_ids: frozenset[int]
    reserved_ids: frozenset[int]  # unknown, padding and the like: never generated without a role
    unknown_id: int | None
    newline_id: int | None = None  # stands for "\n", where that is no part of the vocabulary
    line_id: int | None = None  # ends each line in the `lines` prompt format
    assigned_roles: Mapping[str, str] = MappingProxyType({})  # what `assign_roles` has been given

    adds_spaces = False  # decoding puts spaces between words, since no token spells one
    adds_prefix_space = False  # encoding puts a space before a text, and decoding drops it

    @abstractmethod
    def find(self, token: str) -> int | None:
        """The id of a token, spelled as in the vocabulary file."""

    @abstractmethod
    def _encode(self, text: str, follows_text: bool = False) -> Encoded:
        """If the text follows other text, no space is put before it."""

    @abstractmethod
    def _spell(self, token: int) -> bytes:
        """The token's text in UTF-8, which may be only part of a character."""

    @abstractmethod
    def _add_own_tokens(self, tokens: list[AddedToken]) -> None:
        """Add to a shallow copy of a tokenizer, and leave what it shares with that one as it is."""

    def _separator(self, previous: int, token: int) -> bytes:
        """What stands between two tokens, in a family that `adds_spaces`."""
        return b""

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no start token added."""
        return self.encode_checked(text).ids

    def encode_checked(self, text: str) -> Encoded:
        """As `encode`, and also the characters that became the unknown token."""
        return self._encode_parts([text], follows_text=False)

    def encode_piece(self, text: str) -> Encoded:
        """A piece of a song that follows other text. A special token's name is only text here."""
        # Cut after its first character, a name is in no part.
        cuts = [name.start() + 1 for name in self._special_name.finditer(text)]
        parts = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
        return self._encode_parts(parts, follows_text=True)

    @cached_property
    def _special_name(self) -> re.Pattern[str]:
        with_roles = self.reserved_ids | self.end_ids
        names = [
            re.escape(token.content)
            for token_id, token in self.added_tokens.items()
            if token.special or token_id in with_roles
        ]
        return re.compile("|".join(names) or _NO_TEXT)

    def _encode_parts(self, parts: list[str], follows_text: bool) -> Encoded:
        try:
            "".join(parts).encode()
        except UnicodeEncodeError:
            raise InputError("the text holds bytes that are not valid in its encoding") from None
        encoded = _joined([self._encode_lines(part, follows_text) for part in parts])
        highest = max(encoded.ids, default=0)
        if highest >= self.size:
            name = self._spell(highest).decode(errors="replace")
            raise InputError(f"the token {name} was added to the tokenizer, but not to the model")
        return encoded

    def _encode_lines(self, text: str, follows_text: bool) -> Encoded:
        if self.newline_id is None:
            return self._encode(text, follows_text)
        lines = [self._encode(line, follows_text) for line in text.split("\n")]
        return _joined(lines, self.newline_id)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, without start and end tokens or an unfinished last character."""
        ids = list(dropwhile(self.end_ids.__contains__, ids))
        spelling = b"".join(map(self.piece, ids, [None, *ids]))
        text, _ = codecs.utf_8_decode(spelling, "replace", False)
        return text.removeprefix(" ") if self.adds_prefix_space else text

    def piece(self, token: int, previous: int | None = None) -> bytes:
        """What `token` adds to the text. An end token shows as a blank line, if more follows."""
        if token in self.end_ids or not 0 <= token < self.size:
            return b""
        if token == self.newline_id:
            spelling = b"\n"
        elif token in self.start_ids and token in self.reserved_ids:
            spelling = b""
        else:
            spelling = self._spell(token)
        if previous in self.end_ids:
            return b"\n\n" + spelling
        if not self.adds_spaces or previous is None or self.newline_id in (previous, token):
            return spelling
        return self._separator(previous, token) + spelling

    def label(self, token: int) -> str:
        """One token on its own, in OpenAI's notation if it is only part of a character."""
        if token in self.end_ids:
            return "<|endoftext|>"
        piece = self.piece(token)
        try:
            return piece.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)

    def ends_line(self, token: int) -> bool:
        return token == self.line_id or token in self.end_ids or self.piece(token).endswith(b"\n")

    def forbidden_ids(self, vocab_size: int) -> list[int]:
        """The rows of a model's embedding that must never be generated."""
        reserved = self.reserved_ids - self.end_ids - {self.newline_id}
        known = sorted(token for token in reserved if token < self.size)
        return [*known, *range(self.size, vocab_size)]

    def assign_roles(
        self, start: str | None = None, end: str | None = None, newline: str | None = None
    ) -> None:
        """Give roles to other tokens. None leaves a role as it is, and "" gives it to no token."""
        roles = {"start": start, "end": end, "newline": newline}
        given = {role: token for role, token in roles.items() if token is not None}
        self.assigned_roles = {**self.assigned_roles, **given}
        if start is not None:
            self.start_ids = [self._require(start)] if start else []
        if newline is not None:
            self.newline_id = self.line_id = self._require(newline)
            self.end_ids -= {self.newline_id}
        if end is not None:
            self.end_ids = frozenset([self._require(end)] if end else [])

    def also_ending_at(self, token: int) -> Self:
        """A view of this tokenizer with one more end token."""
        view = copy.copy(self)
        view.end_ids = self.end_ids | {token}
        return view

    def with_tokens(self, tokens: list[AddedToken]) -> Self:
        """A copy with more tokens. Each that the vocabulary lacks gets the next free id."""
        grown = copy.copy(self)
        vars(grown).pop("_special_name", None)
        grown._add_own_tokens(tokens)
        grown.size = max(self.size, max(grown.added_tokens) + 1)
        if grown.line_id is None:
            grown.line_id = grown._newline_token()
        return grown

    def _require(self, token: str) -> int:
        token_id = self.find(token)
        if token_id is None or token_id >= self.size:
            raise InputError(f"the vocabulary has no token {token!r}")
        return token_id

    def _find_all(self, tokens: Iterable[str]) -> list[int]:
        """The ids of those tokens that the vocabulary has."""
        return [token_id for token_id in map(self.find, tokens) if token_id is not None]

    def _newline_token(self) -> int | None:
        """The token that spells a line break, if there is one."""
        try:
            newline = self._encode("\n")
        except InputError:
            return None
        return newline.ids[-1] if newline.ids and not newline.unknown else None

    def _placeholder_ids(self) -> set[int]:
        """The unknown, padding and mask tokens, which stand for no text."""
        ids = set() if self.unknown_id is None else {self.unknown_id}
        for token_id, token in self.added_tokens.items():
            if _PLACEHOLDER.fullmatch(token.content):
                ids.add(token_id)
        return ids

    def _declared_end_ids(self, config_end_ids: Collection[int]) -> frozenset[int]:
        """The end tokens that the model's config and the tokenizer's own settings name."""
        # Many Chinese models' configs keep GPT-2's end id, which their vocabulary does not reach.
        ids = {token for token in config_end_ids if 0 <= token < self.size}
        if "eos_token" in self.settings.role_tokens:
            ids.update(self._find_all([self.settings.role_tokens["eos_token"]]))
        return frozenset(ids)
