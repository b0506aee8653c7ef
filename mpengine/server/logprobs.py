"""Tokens with their log-probabilities, and their places in the text."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple

from mpengine.decoding.request import Chunk
from mpengine.text.tokenizer import Tokenizer

_LOWEST_LOGPROB = -9999.0  # the protocol's stand-in for minus infinity, which JSON lacks
_MOST_SKIPPED = 16  # characters between two tokens that a tokenizer may have dropped, as spaces


class ScoredToken(NamedTuple):
    id: int
    logprob: float
    alternatives: list[tuple[int, float]]  # (id, log-probability), likeliest first
    text_offset: int  # in the generated text


def scored_tokens(chunks: list[Chunk]) -> list[ScoredToken]:
    """The tokens of chunks that were made with `logprobs`."""
    tokens = []
    for chunk in chunks:
        alternatives = [(id, max(logprob, _LOWEST_LOGPROB)) for id, logprob in chunk.alternatives]
        for id, logprob in zip(chunk.token_ids, chunk.logprobs, strict=True):
            logprob = max(logprob, _LOWEST_LOGPROB)
            tokens.append(ScoredToken(id, logprob, alternatives, chunk.text_offset))
    return tokens


def prompt_offsets(tokenizer: Tokenizer, ids: Sequence[int], text: str) -> list[int]:
    """Where each of a prompt's tokens begins in its text.

    The tokens need not spell the text: a tokenizer may drop spaces, change case, or lack a
    character. So each is looked for just ahead, and one that is not found stays where the last
    ended. All the tokens of one character begin where it does.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    offsets = []
    position = 0
    reach = _MOST_SKIPPED
    for token, previous in zip(ids, [None, *ids], strict=False):
        piece = decoder.decode(tokenizer.piece(token, previous))
        reach += len(piece)
        found = text.find(piece, position, position + reach)
        offsets.append(max(found, position))
        if piece and found >= 0:
            position = found + len(piece)
            reach = _MOST_SKIPPED
    return offsets
