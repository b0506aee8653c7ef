"""CPM's tokenizer: jieba's words through SentencePiece."""

import logging
import warnings
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from mpengine.text.tokenizer import Encoded, Tokenizer

with warnings.catch_warnings(action="ignore"):  # jieba's old regular expressions
    import jieba

jieba.setLogLevel(logging.WARNING)

_SPACE, _NEWLINE = "▂", "▃"
_NEWLINE_ID = 3  # named <cls> in an older copy of the vocabulary
_HIDE = str.maketrans(" \n", _SPACE + _NEWLINE)
_SHOW = str.maketrans(_SPACE + _NEWLINE, " \n", "▁")


class CpmTokenizer(Tokenizer):
    def __init__(self, path: Path) -> None:
        self._model = SentencePieceProcessor(model_file=str(path))
        self._cutter = jieba.Tokenizer()  # our own: words added to jieba's would change the ids
        self.size = self._model.get_piece_size()
        self.start_ids, self.line_id = [], self.find("<eod>")
        self.end_ids = frozenset([] if self.line_id is None else [self.line_id])
        reserved = map(self.find, ("<unk>", "<s>", "</s>", "<sep>", "<pad>", "<mask>"))
        self.reserved_ids = frozenset(token for token in reserved if token is not None)

    def find(self, token: str) -> int | None:
        found = self._model.piece_to_id(token)
        return found if self._model.id_to_piece(found) == token else None

    def _encode(self, text: str) -> Encoded:
        words = " ".join(word.translate(_HIDE) for word in self._cutter.cut(text))
        pieces = self._model.encode(words, out_type=str)
        ids = [_NEWLINE_ID if p == _NEWLINE else self._model.piece_to_id(p) for p in pieces]
        unknown = (p for p, token in zip(pieces, ids, strict=True) if self._model.is_unknown(token))
        return Encoded(ids, "".join(unknown))

    def _spell(self, token: int) -> bytes:
        if token == _NEWLINE_ID:
            return b"\n"
        piece = "⁇" if self._model.is_unknown(token) else self._model.id_to_piece(token)
        return piece.translate(_SHOW).encode()
