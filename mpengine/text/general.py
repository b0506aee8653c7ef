"""Vocabularies of the `tokenizers` library: GPT-2's byte pairs, the bundled model's characters."""

import re
from functools import cache
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from mpengine.text.tokenizer import Encoded, Tokenizer

# Byte-level vocabularies spell printable bytes as themselves, and the others from U+0100 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE}
_BYTES |= {chr(0x100 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
_RESERVED = re.compile(r"[<\[]\|?(unk|pad|padding|mask)\|?[>\]]", re.IGNORECASE)
_USUAL_ENDS = ("<|endoftext|>", "</s>", "[SEP]")


def encode_with(library: tokenizers.Tokenizer, text: str, unknown_id: int | None) -> Encoded:
    encoding = library.encode(text, add_special_tokens=False)
    ids = encoding.ids
    spans = zip(ids, encoding.offsets, strict=True) if unknown_id in ids else []
    return Encoded(ids, "".join(text[a:b] for token, (a, b) in spans if token == unknown_id))


class GeneralTokenizer(Tokenizer):
    def __init__(self, folder: Path, claimed_end_ids: list[int]) -> None:
        if (folder / "tokenizer.json").exists():
            library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            library.no_truncation()
            library.no_padding()
        else:
            files = str(folder / "vocab.json"), str(folder / "merges.txt")
            library = tokenizers.Tokenizer(models.BPE.from_file(*files))
            library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            library.decoder = decoders.ByteLevel()
            library.add_special_tokens(
                [end for end in _USUAL_ENDS if library.token_to_id(end) is not None]
            )
        self._library, self.size = library, library.get_vocab_size()
        self._added = library.get_added_tokens_decoder()
        self._is_byte_level = isinstance(library.decoder, decoders.ByteLevel)
        self._spell = cache(self._spell)  # type: ignore[method-assign]

        # Many Chinese models' configs keep GPT-2's end id, which their vocabulary does not reach.
        ends = [token for token in claimed_end_ids if 0 <= token < self.size]
        ends = ends or [token for token in map(self.find, _USUAL_ENDS) if token is not None][:1]
        self.end_ids = frozenset(ends)
        opened = library.encode("a")
        self.start_ids = opened.ids[: [*opened.sequence_ids, 0].index(0)]
        unknown = getattr(library.model, "unk_token", None)
        self._unknown_id = self.find(unknown) if unknown else None
        reserved = {id for id, token in self._added.items() if _RESERVED.fullmatch(token.content)}
        if self._unknown_id is not None:
            reserved.add(self._unknown_id)
        self.reserved_ids = frozenset(reserved.union(self.start_ids))
        newline = self._encode("\n")
        self.line_id = newline.ids[-1] if newline.ids and not newline.unknown else None

    def find(self, token: str) -> int | None:
        return self._library.token_to_id(token)

    def _encode(self, text: str) -> Encoded:
        return encode_with(self._library, text, None if self._is_byte_level else self._unknown_id)

    def _spell(self, token: int) -> bytes:
        name = self._library.id_to_token(token) or ""
        if token in self._added:
            return name.encode()
        if self._is_byte_level:
            return b"".join(bytes([_BYTES[c]]) if c in _BYTES else c.encode() for c in name)
        if re.fullmatch("<0x[0-9A-F]{2}>", name):
            return bytes.fromhex(name[3:5])
        # Decoders treat the first token differently, so read this one in second place.
        decoder = self._library.decoder
        return (decoder.decode(["a", name])[1:] if decoder else name).encode()
