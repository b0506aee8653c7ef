"""From logits to a query's answer. Each rank shortlists its own ids, and rank 0 merges."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mpengine.errors import EngineError
from mpengine.kernels.interface import Ids, Matrix, Operators
from mpengine.model.plan import NO_IDS, Candidates, Query


class Shortlist(NamedTuple):
    ids: list[int]
    scores: list[float]
    logits: list[float]
    log_total: float = 0.0  # of all logits
    score_total: float = 0.0  # of all scores
    alternatives: Sequence[tuple[int, float]] = ()


Part = Shortlist | NDArray[np.float32]  # or all of a rank's logits, where no shortlist will do


def _needs_whole_row(query: Query) -> bool:
    """A nucleus without top-k, and a penalty on log-probabilities, depend on other ranks' sums."""
    return (query.top_p < 1 and not query.top_k) or query.penalize_logprobs


class Shortlister:
    """For one range of the vocabulary."""

    def __init__(
        self, ops: Operators, vocab: slice, forbidden: Ids, is_whole: bool, head: Matrix = None
    ) -> None:
        self._ops, self._is_whole, self._head = ops, is_whole, head
        self._exact = 0 if head is None else ops.exact_logits(head)
        self._first, self._end = vocab.start, vocab.stop
        self._ids = np.arange(vocab.start, vocab.stop)
        self._forbidden = self._own(forbidden)

    def _own(self, ids: Ids | None) -> Ids:
        """As indices into this range."""
        return (
            NO_IDS if ids is None else ids[(ids >= self._first) & (ids < self._end)] - self._first
        )

    def _edit(self, logits: Tensor, query: Query) -> Tensor:
        banned, allowed = self._forbidden, None
        if query.banned is not None:
            banned = np.concatenate([banned, self._own(query.banned)])
        if query.allowed is not None:
            allowed = np.unpackbits(query.allowed, count=self._end)[self._first :].view(bool)
        if query.repeated is None and allowed is None and not len(banned):
            return logits
        return self._ops.penalize(logits, self._own(query.repeated), query.penalty, banned, allowed)

    def sharpen(self, logits: Tensor, hidden: Tensor, row: int, query: Query) -> None:
        """A screened head makes its best logits exact. A query may care about others."""
        if not self._exact:
            return
        if query.target is not None:
            wanted = self._own(np.array([query.target]))
        elif query.top_k > self._exact or any(
            e is not None for e in (query.repeated, query.banned, query.allowed)
        ):
            wanted = self._ops.top_k(self._edit(logits, query), max(query.top_k, 32) * 2)
        else:
            return
        self._ops.refine(logits, hidden[row], self._head, wanted)

    def __call__(self, logits: Tensor, query: Query) -> Part:
        ops, raw = self._ops, logits.cpu().numpy()
        if not math.isfinite(raw[0]):
            raise EngineError("the model gave NaN or infinite logits: its weights may be damaged")
        if _needs_whole_row(query) and not self._is_whole:
            return raw
        log_total = ops.logsumexp(logits) if query.logprobs else 0.0
        if query.target is not None:
            own = [query.target] if self._first <= query.target < self._end else []
            values = [float(raw[i - self._first]) for i in own]
            return Shortlist(own, values, values, log_total, log_total)

        scores = self._edit(logits - log_total if query.penalize_logprobs else logits, query)
        if query.top_k:
            kept = ops.top_k(scores, query.top_k)
        else:
            winner = ops.draw(scores, self._ids, query.temperature, query.top_p, query.key)
            kept = np.array([winner]) if winner >= 0 else NO_IDS
        return Shortlist(
            (kept + self._first).tolist(),
            scores.cpu().numpy()[kept].tolist(),
            raw[kept].tolist(),
            log_total,
            ops.logsumexp(scores) if query.logprobs and scores is not logits else log_total,
            [(int(i) + self._first, float(raw[i])) for i in ops.top_k(logits, query.alternatives)]
            if query.alternatives
            else (),
        )

    def merge(self, parts: list[Part], query: Query) -> Candidates:
        """On the shortlister of the whole vocabulary: the answer, given each rank's part."""
        lists = [part for part in parts if isinstance(part, Shortlist)]
        if not lists:
            whole = torch.from_numpy(np.concatenate(parts)).to(self._ops.device)
            return self.merge([self(whole, query)], query)
        ranked = sorted(
            (-score, id, logit)
            for part in lists
            for id, score, logit in zip(part.ids, part.scores, part.logits, strict=True)
        )[: query.top_k or None]
        if query.temperature and len(ranked) > 1:
            negated, ids, _ = zip(*ranked, strict=True)
            scores = torch.from_numpy(-np.array(negated, np.float32))
            drawn = self._ops.draw(scores, np.array(ids), query.temperature, query.top_p, query.key)
            ranked = [ranked[drawn]]
        log_total = score_total = 0.0
        if query.logprobs:
            log_total = float(reduce(np.logaddexp, (part.log_total for part in lists)))
        if query.logprobs and not query.penalize_logprobs:
            score_total = float(reduce(np.logaddexp, (part.score_total for part in lists)))
        others = sorted(
            (pair for part in lists for pair in part.alternatives), key=lambda pair: -pair[1]
        )
        return Candidates(
            [id for _, id, _ in ranked],
            [-negated - score_total for negated, _, _ in ranked],
            [logit - log_total for _, _, logit in ranked],
            [(id, logit - log_total) for id, logit in others[: query.alternatives]],
        )
