"""Vocabularies that SentencePiece encodes: what they share, and the tokenizer.model of Llama."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable
from itertools import count

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken

from mpengine.text.settings import TokenizerSettings
from mpengine.text.tokenizer import ESCAPE, Encoded, Tokenizer

# A protobuf message that is appended to another overrides the fields that it sets. This one is
# `normalizer_spec {add_dummy_prefix: false, remove_extra_whitespaces: false}`.
_LEAVE_SPACES_ALONE = b"\x1a\x04\x18\x00\x20\x00"


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Captures the longest name that fits."""
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first))})")


class SentencePieceTokenizer(Tokenizer):
    """SentencePiece knows no added tokens, so it is given only the text between them."""

    _prefixes_every_stretch = False  # not only the first

    def __init__(
        self, model: SentencePieceProcessor, settings: TokenizerSettings, special: Iterable[str]
    ) -> None:
        self._model = model
        self.settings = settings
        self.unknown_id = model.unk_id()
        self.base_size = model.get_piece_size()
        self.added_tokens = dict(settings.added_tokens)
        self._added_ids = {token.content: id for id, token in self.added_tokens.items()}
        for name in [*special, *settings.special_tokens]:
            token_id = self.find(name)
            if token_id is not None and token_id not in self.added_tokens:
                self.added_tokens[token_id] = AddedToken(name, special=True)
                self._added_ids[name] = token_id
        self.size = max(self.base_size, max(self.added_tokens, default=0) + 1)
        self._added_name = _any_of(self._added_ids)

    def _add_own_tokens(self, tokens: list[AddedToken]) -> None:
        self.added_tokens = dict(self.added_tokens)
        self._added_ids = dict(self._added_ids)
        free_ids = count(max(self.base_size, max(self.added_tokens) + 1))
        for token in tokens:
            token_id = self.find(token.content)
            if token_id is None:
                token_id = next(free_ids)
            self.added_tokens[token_id] = token
            self._added_ids[token.content] = token_id
        self._added_name = _any_of(self._added_ids)

    @abstractmethod
    def _encode_plain(self, text: str, has_prefix: bool) -> Encoded:
        """A stretch of text that has no added token in it. The prefix is a space before it."""

    def find(self, token: str) -> int | None:
        if token in self._added_ids:
            return self._added_ids[token]
        token_id = self._model.piece_to_id(token)
        return token_id if self._model.id_to_piece(token_id) == token else None

    def _encode(self, text: str, follows_text: bool = False) -> Encoded:
        parts = self._added_name.split(text)
        stretches = parts[0::2]
        added_ids = [self._added_ids[name] for name in parts[1::2]]
        for index, token_id in enumerate(added_ids):
            if self.added_tokens[token_id].lstrip:
                stretches[index] = stretches[index].rstrip()
            if self.added_tokens[token_id].rstrip:
                stretches[index + 1] = stretches[index + 1].lstrip()

        ids: list[int] = []
        unknown = []
        for index, stretch in enumerate(stretches):
            if stretch:
                may_have_prefix = index == 0 or self._prefixes_every_stretch
                encoded = self._encode_plain(stretch, may_have_prefix and not follows_text)
                ids += encoded.ids
                unknown.append(encoded.unknown)
            ids += added_ids[index : index + 1]
        return Encoded(ids, "".join(unknown))

    def _look_up(self, pieces: list[str]) -> Encoded:
        ids = [self._model.piece_to_id(piece) for piece in pieces]
        unknown = [piece for piece, id in zip(pieces, ids, strict=True) if id == self.unknown_id]
        return Encoded(ids, "".join(unknown))

    def _name(self, token: int) -> str:
        if token in self.added_tokens:
            return self.added_tokens[token].content
        return self._model.id_to_piece(token) if token < self.base_size else ""


class LlamaTokenizer(SentencePieceTokenizer):
    """As Llama 2, Yi and Mistral have: `▁` is a space, and rare characters fall back to bytes."""

    def __init__(
        self,
        model: SentencePieceProcessor,
        settings: TokenizerSettings,
        config_end_ids: Collection[int],
    ) -> None:
        prefix_option = settings.options.get("add_prefix_space")
        has_own_prefix = model.normalize("a").startswith("▁")
        self.adds_prefix_space = has_own_prefix if prefix_option is None else bool(prefix_option)
        self._prefixes_every_stretch = bool(settings.options.get("legacy"))

        controls = [model.id_to_piece(id) for id in range(len(model)) if model.is_control(id)]
        proto = model.serialized_model_proto() + _LEAVE_SPACES_ALONE
        super().__init__(
            SentencePieceProcessor(model_proto=proto),
            settings,
            [model.id_to_piece(model.unk_id()), *controls],
        )

        has_start = settings.options.get("add_bos_token", True) and model.bos_id() >= 0
        self.start_ids = [model.bos_id()] if has_start else []
        own_end_ids = frozenset([model.eos_id()] if model.eos_id() >= 0 else [])
        self.end_ids = self._declared_end_ids(config_end_ids) or own_end_ids
        self.reserved_ids = frozenset(self._placeholder_ids().union(self.start_ids))
        self.line_id = self._newline_token()

    def _encode_plain(self, text: str, has_prefix: bool) -> Encoded:
        if self.adds_prefix_space and has_prefix and not text.startswith(" "):
            text = " " + text
        # An escaped name is encoded in two parts, since SentencePiece too may have it as a piece.
        parts = [self._model.encode(part, out_type=str) for part in text.split(ESCAPE)]
        return self._look_up([piece for pieces in parts for piece in pieces])

    def _spell(self, token: int) -> bytes:
        name = self._name(token)
        if token < self.base_size and self._model.is_byte(token):
            return bytes.fromhex(name.removeprefix("<0x").removesuffix(">"))
        return name.replace("▁", " ").encode()
