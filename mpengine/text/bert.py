"""BERT's word pieces, as the UER and GPT2-Chinese models use them."""

import re
from pathlib import Path

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from mpengine.text.general import encode_with
from mpengine.text.tokenizer import Encoded, Tokenizer

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_RESERVED = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK|unused\d+)\]|<[ST]>")
_SPACED_LETTER = re.compile(r"[0-9A-Za-z\u00c0-\u052f]")  # of scripts that put spaces between words


class BertTokenizer(Tokenizer):
    adds_spaces = True

    def __init__(self, path: Path) -> None:
        # Not splitlines(): U+2028 is one of the tokens.
        self._tokens = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        vocab = {token: id for id, token in enumerate(self._tokens)}
        self._library = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
        self._library.normalizer = normalizers.BertNormalizer(lowercase=True)
        self._library.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._library.add_special_tokens([token for token in _SPECIAL if token in vocab])
        self._unknown_id, self.size = vocab["[UNK]"], len(self._tokens)
        self.start_ids, self.end_ids = [vocab["[CLS]"]], frozenset([vocab["[SEP]"]])
        self.reserved_ids = frozenset(id for name, id in vocab.items() if _RESERVED.fullmatch(name))
        self.line_id = self.find("，")

    def find(self, token: str) -> int | None:
        return self._library.token_to_id(token)

    def _encode(self, text: str) -> Encoded:
        return encode_with(self._library, text, self._unknown_id)

    def _spell(self, token: int) -> bytes:
        name = self._tokens[token]
        return b"" if token in self.start_ids else (name.removeprefix("##") or name).encode()

    def _separator(self, previous: int, token: int) -> bytes:
        before, first = "".join(self._tokens[previous : previous + 1])[-1:], self._tokens[token][:1]
        after_word = _SPACED_LETTER.match(before) or (before in ",.!?;:" and first.isalpha())
        return b" " if after_word and _SPACED_LETTER.match(first) else b""
