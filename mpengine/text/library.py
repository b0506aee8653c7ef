"""Vocabularies that the `tokenizers` library encodes: byte pairs, characters and whole words."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers import AddedToken, models, normalizers

from mpengine.errors import InputError
from mpengine.text.settings import TokenizerSettings
from mpengine.text.tokenizer import ESCAPE, Encoded, Tokenizer

USUAL_END_TOKENS = ("<|endoftext|>", "</s>", "[SEP]")
_FALLBACK_BYTE = re.compile("<0x([0-9A-F]{2})>")
# Han, kana and their punctuation, which are written without spaces.
_UNSPACED = re.compile("[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
# The settings with which the Metaspace and ByteLevel steps put nothing before a text.
_NO_PREFIX = {"prepend_scheme": "never", "add_prefix_space": False}

# A byte-level vocabulary names printable bytes as Latin-1 does, and the others from U+0100 up.
_PRINTABLE_BYTES = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_OTHER_BYTES = [byte for byte in range(0x100) if byte not in _PRINTABLE_BYTES]
_TO_LATIN_1 = dict(enumerate(_OTHER_BYTES, start=0x100))


class LibraryTokenizer(Tokenizer):
    """The library encodes. Decoding is ours, since a stream needs each token's own bytes."""

    def __init__(
        self,
        library: tokenizers.Tokenizer,
        settings: TokenizerSettings,
        config_end_ids: Collection[int],
    ) -> None:
        _add_tokens(library, settings)
        if settings.chat_template:
            _honour_escapes(library, settings.chat_template)
        if isinstance(library.model, models.BPE | models.Unigram):
            # Each thread would cache 10,000 words, and in Chinese a whole prompt can be one word.
            library.model._resize_cache(0)
        self._library = library
        self._decoder = library.decoder
        self._is_byte_level = self._decodes("Ġa", " a")
        self._spellings: dict[int, bytes] = {}

        self.settings = settings
        self.added_tokens = library.get_added_tokens_decoder()
        self.base_size = library.get_vocab_size(with_added_tokens=False)
        self.size = max(self.base_size, max(self.added_tokens, default=0) + 1)
        unknown_token = getattr(library.model, "unk_token", None)
        self.unknown_id = self.find(unknown_token) if unknown_token else None
        self._find_roles(config_end_ids)

    def _find_roles(self, config_end_ids: Collection[int]) -> None:
        usual_end_ids = self._find_all(USUAL_END_TOKENS)[:1]
        self.end_ids = self._declared_end_ids(config_end_ids) or frozenset(usual_end_ids)
        self.start_ids = self._leading_tokens()
        self.reserved_ids = frozenset(self._placeholder_ids().union(self.start_ids))
        self.line_id = self._newline_token()
        self.adds_spaces = self._decoder is None and self._drops_spaces()
        self.adds_prefix_space = self._decodes("▁a", "a")

    def _leading_tokens(self) -> list[int]:
        """Those that the library's post-processor puts before a text, or else the settings."""
        if self._library.post_processor is None:
            start = self.settings.role_tokens.get("bos_token")
            if start and self.settings.options.get("add_bos_token"):
                return self._find_all([start])
        for sample in ("a", self._name(self.base_size - 1)):
            with suppress(Exception):  # the bare class: a vocabulary of words may lack the sample
                encoding = self._library.encode(sample)
                return encoding.ids[: encoding.sequence_ids.index(0)]
        return []

    def _decodes(self, name: str, text: str) -> bool:
        """Decoders nest, so what one does says more than its class."""
        return self._decoder is not None and self._decoder.decode([name]) == text

    def _drops_spaces(self) -> bool:
        splitter = self._library.pre_tokenizer
        words = [word for word, _ in splitter.pre_tokenize_str("ab cd")] if splitter else []
        return words == ["ab", "cd"]

    def find(self, token: str) -> int | None:
        return self._library.token_to_id(token)

    def to_json(self) -> str:
        return self._library.to_str()

    def _add_own_tokens(self, tokens: list[AddedToken]) -> None:
        names = self._library.get_vocab()
        if len(names) <= max(names.values()):  # the library would give out an id a second time
            raise InputError(f"tokens cannot be added to {self.source}, whose ids have gaps")
        self._library = tokenizers.Tokenizer.from_str(self.to_json())
        self._library.add_tokens(tokens)
        self.added_tokens = self._library.get_added_tokens_decoder()
        self._spellings = {}
        vars(self).pop("_library_without_prefix", None)

    @cached_property
    def _library_without_prefix(self) -> tokenizers.Tokenizer:
        """The pipeline that puts no space before a text. It is a copy only if it has to be."""
        steps = [self._library.normalizer, self._library.pre_tokenizer]
        described = [json.loads(step.__getstate__()) for step in steps if step]
        if _without_prefix(described) == described:
            return self._library
        whole = json.loads(self._library.to_str())
        for key in ("normalizer", "pre_tokenizer"):
            whole[key] = _without_prefix(whole[key])
        return tokenizers.Tokenizer.from_str(json.dumps(whole))

    def _encode(self, text: str, follows_text: bool = False) -> Encoded:
        library = self._library_without_prefix if follows_text else self._library
        try:
            encoding = library.encode(text, add_special_tokens=False)
        except Exception as error:  # the bare class, if there is no unknown token to fall back on
            raise InputError(f"the vocabulary cannot spell {text!r:.60}: {error}") from None
        ids = encoding.ids
        if self._is_byte_level or self.unknown_id not in ids:
            return Encoded(ids, "")
        return Encoded(ids, "".join(self._unknown_spans(text, encoding)))

    def _unknown_spans(self, text: str, encoding: tokenizers.Encoding) -> list[str]:
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        return [text[start:end] for token, (start, end) in spans if token == self.unknown_id]

    @property
    def has_whole_words(self) -> bool:
        """Whether a word between spaces is one token or else unknown, and is never spelled out."""
        return self.adds_spaces and isinstance(self._library.model, models.WordLevel)

    def unknown_words(self, text: str) -> list[str]:
        return self._unknown_spans(text, self._library.encode(text, add_special_tokens=False))

    def _name(self, token: int) -> str:
        if token in self.added_tokens:  # as it was given, where the library would normalize it
            return self.added_tokens[token].content
        return self._library.id_to_token(token) or ""

    def _spell(self, token: int) -> bytes:
        if token not in self._spellings:
            self._spellings[token] = self._spell_name(token)
        return self._spellings[token]

    def _spell_name(self, token: int) -> bytes:
        name = self._name(token)
        if token in self.added_tokens:
            return name.encode()
        if self._is_byte_level:
            try:
                return name.translate(_TO_LATIN_1).encode("latin-1")
            except UnicodeEncodeError:  # a word that was put into the vocabulary as plain text
                return name.encode()
        if fallback := _FALLBACK_BYTE.fullmatch(name):
            return bytes.fromhex(fallback[1])
        if self._decoder is None:
            return name.encode()
        # Decoders trim a text's first and last token, so decode this one between two others.
        return self._decoder.decode(["a", name, "a"])[1:-1].encode()

    def _separator(self, previous: int, token: int) -> bytes:
        if previous in self.start_ids:
            return b""
        neighbours = self._name(previous)[-1:] + self._name(token)[:1]
        return b"" if "\n" in neighbours or _UNSPACED.search(neighbours) else b" "


def _without_prefix(steps: Any) -> Any:
    """Steps of a pipeline, as tokenizer.json describes them, with none putting a space first."""
    if isinstance(steps, list):
        return [_without_prefix(step) for step in steps]
    if not isinstance(steps, dict):
        return steps
    if steps.get("type") == "Prepend":
        return {"type": "Sequence", "normalizers": []}
    return {key: _NO_PREFIX.get(key, _without_prefix(value)) for key, value in steps.items()}


def _add_tokens(library: tokenizers.Tokenizer, settings: TokenizerSettings) -> None:
    """Add the tokens of the settings that the vocabulary's own file did not bring."""
    known = {token.content for token in library.get_added_tokens_decoder().values()}
    library.add_tokens([t for t in settings.added_tokens.values() if t.content not in known])

    added = {token.content: token for token in library.get_added_tokens_decoder().values()}
    for name in settings.special_tokens:
        token = added.get(name) or AddedToken(name, normalized=False)
        if not token.special and library.token_to_id(name) is not None:
            library.add_special_tokens([token])


def _honour_escapes(library: tokenizers.Tokenizer, chat_template: str) -> None:
    """Have the normalizer drop `ESCAPE`, and the template's tokens be found before it runs."""
    for token in library.get_added_tokens_decoder().values():
        if token.normalized and (token.special or token.content in chat_template):
            flags = {"lstrip": token.lstrip, "rstrip": token.rstrip, "special": token.special}
            library.add_tokens([AddedToken(token.content, normalized=False, **flags)])
    steps = [normalizers.Replace(ESCAPE, "")]
    if library.normalizer:
        steps.append(library.normalizer)
    library.normalizer = normalizers.Sequence(steps)
