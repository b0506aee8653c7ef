"""BERT's word pieces, as the UER and GPT2-Chinese models use them."""

import re
from collections.abc import Collection
from pathlib import Path

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from mpengine.errors import InputError
from mpengine.text.library import LibraryTokenizer
from mpengine.text.settings import TokenizerSettings

_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_SPARE_TOKEN = re.compile(r"\[unused\d+\]|<[ST]>")  # never seen in training, unless fine-tuned
_SPACED_LETTER = re.compile(r"[0-9A-Za-z\u00c0-\u052f]")  # of scripts that put spaces between words
_SPACED_MARKS = ",.!?;:"
# The keys of tokenizer_config.json, with the normalizer's names for them.
_NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_vocabulary_lines(path: Path) -> list[str]:
    """The token of each id. One that is listed twice has its later id, and the earlier is spare."""
    # Not splitlines(): U+2028 is one of the tokens.
    lines = [line.rstrip(" \t") for line in path.read_text("utf-8-sig").rstrip(" \t\n").split("\n")]
    last_ids = {line: token for token, line in enumerate(lines)}
    return [
        line if last_ids[line] == token else f"[unused{len(lines) + token}]"
        for token, line in enumerate(lines)
    ]


def read_word_pieces(path: Path, settings: TokenizerSettings) -> tokenizers.Tokenizer:
    """A vocab.txt, with one token a line."""
    vocabulary = {line: token for token, line in enumerate(read_vocabulary_lines(path))}
    unknown_token = settings.role_tokens.get("unk_token", "[UNK]")
    if unknown_token not in vocabulary:
        raise InputError(f"{path} is not a BERT vocabulary: it lacks {unknown_token}")
    library = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=unknown_token))
    library.normalizer = normalizers.BertNormalizer()
    library.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    library.add_special_tokens([name for name in _SPECIAL_TOKENS if name in vocabulary])
    return library


class BertTokenizer(LibraryTokenizer):
    adds_spaces = True

    def __init__(
        self,
        library: tokenizers.Tokenizer,
        settings: TokenizerSettings,
        config_end_ids: Collection[int],
    ) -> None:
        if isinstance(library.normalizer, normalizers.BertNormalizer):
            for key, name in _NORMALIZER_OPTIONS.items():
                if key in settings.options:
                    setattr(library.normalizer, name, settings.options[key])
        super().__init__(library, settings, config_end_ids)

    def _find_roles(self, config_end_ids: Collection[int]) -> None:
        vocabulary = self._library.get_vocab()
        # A tokenizer.json made from a vocab.txt that lists a word twice has more ids than words.
        self.size = max(vocabulary.values()) + 1
        roles = self.settings.role_tokens
        self.start_ids = self._find_all([roles.get("cls_token", "[CLS]")])
        self.line_id = self.find("，")

        # Configs often keep another model's end id, so only a token of the fine-tune's own counts.
        standard_ids = set(self._find_all(_SPECIAL_TOKENS))
        own_ids = self.added_tokens.keys() - standard_ids
        spare_ids = {token for name, token in vocabulary.items() if _SPARE_TOKEN.fullmatch(name)}
        separator_ids = set(self._find_all([roles.get("sep_token", "[SEP]")]))
        declared = self._declared_end_ids(config_end_ids)
        reserved = standard_ids | (spare_ids - own_ids) | self._placeholder_ids()
        if declared & own_ids:
            self.end_ids = declared & (own_ids | separator_ids)
            reserved -= separator_ids  # such a model may write it between lines or stanzas
        else:
            self.end_ids = frozenset(separator_ids)
        self.reserved_ids = frozenset(reserved)

    def _spell_name(self, token: int) -> bytes:
        name = self._name(token)
        return (name.removeprefix("##") or name).encode()

    def _separator(self, previous: int, token: int) -> bytes:
        # A character that was added to the vocabulary is cut out of the word that it stands in.
        if any(id in self.added_tokens and len(self._name(id)) == 1 for id in (previous, token)):
            return b""
        before = self._name(previous)[-1:]
        first = self._name(token)[:1]
        if not _SPACED_LETTER.match(first):
            return b""
        follows_mark = before in _SPACED_MARKS and first.isalpha()
        return b" " if follows_mark or _SPACED_LETTER.match(before) else b""
