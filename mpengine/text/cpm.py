"""CPM's tokenizer: jieba's words through SentencePiece."""

from collections.abc import Collection

from sentencepiece import SentencePieceProcessor

from mpengine.text.pieces import SentencePieceTokenizer
from mpengine.text.settings import TokenizerSettings
from mpengine.text.tokenizer import ESCAPE, Encoded
from mpengine.text.words import cut_words

_END_TOKEN = "<eod>"
_RESERVED_TOKENS = ("<unk>", "<s>", "</s>", "<sep>", "<pad>", "<mask>")

# Spaces mark where jieba's words meet, so the text's own spaces and line breaks get stand-ins.
_SPACE = "▂"
_NEWLINE = "▃"
_NEWLINE_ID = 3  # named <cls> in an older copy of the vocabulary
_TO_STAND_INS = str.maketrans({" ": _SPACE, "\n": _NEWLINE, ESCAPE: None})
_FROM_STAND_INS = str.maketrans({_SPACE: " ", _NEWLINE: "\n", "▁": None})


class CpmTokenizer(SentencePieceTokenizer):
    def __init__(
        self,
        model: SentencePieceProcessor,
        settings: TokenizerSettings,
        config_end_ids: Collection[int],
    ) -> None:
        super().__init__(model, settings, [_END_TOKEN, *_RESERVED_TOKENS])
        self.start_ids = []
        self.line_id = self.find(_END_TOKEN)
        # transformers names </s> as CPM's end, which the model never writes. So a declared end
        # counts only if a fine-tune added it.
        declared = self._declared_end_ids(config_end_ids)
        added_ends = [token for token in declared if token >= self.base_size]
        self.end_ids = frozenset(added_ends or self._find_all([_END_TOKEN]))
        self.reserved_ids = frozenset(
            self._placeholder_ids().union(self._find_all(_RESERVED_TOKENS))
        )

    def _encode_plain(self, text: str, has_prefix: bool) -> Encoded:
        words = [word.translate(_TO_STAND_INS) for word in cut_words(text)]
        pieces = self._model.encode(" ".join(words), out_type=str)
        newline = self._model.id_to_piece(_NEWLINE_ID)
        return self._look_up([newline if piece == _NEWLINE else piece for piece in pieces])

    def _spell(self, token: int) -> bytes:
        if token == _NEWLINE_ID:
            return b"\n"
        name = "⁇" if token == self.unknown_id else self._name(token)
        return name.translate(_FROM_STAND_INS).encode()
