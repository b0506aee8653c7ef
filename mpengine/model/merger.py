"""Rank 0's joining of the ranks' shortlists into one answer."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import cast

import numpy as np

from mpengine.kernels.interface import Forward, Ids, Operators
from mpengine.kernels.noise import draw
from mpengine.model.plan import Candidates, Query
from mpengine.model.shortlist import PartialAnswer, Shortlist, Shortlister


class Merger:
    """Where the ranks sent whole rows, the joined row goes through the same operator again."""

    def __init__(self, cpu_ops: Operators, vocab_size: int, forbidden: Ids) -> None:
        self._ops = cpu_ops
        self._row = cpu_ops.allocate_rows(1, vocab_size)
        self._shortlister = Shortlister(
            cpu_ops.device, slice(0, vocab_size), vocab_size, forbidden, most_rows=1
        )

    def __call__(self, query: Query, parts: Sequence[PartialAnswer]) -> Candidates:
        if not isinstance(parts[0], Shortlist):
            np.concatenate(parts, out=self._row.numpy()[0])
            self._shortlister.stage([query], rows=1)
            [lists] = self._shortlist_row()
            parts = self._shortlister.collect([query], self._row, lists)
        shortlists = cast("Sequence[Shortlist]", parts)
        joined = shortlists[0] if len(shortlists) == 1 else _join(shortlists, query)
        return _candidates(joined, query)

    @cached_property
    def _shortlist_row(self) -> Forward:
        ops = self._ops
        return ops.capture(lambda: (ops.shortlist(self._row, self._shortlister.inputs),))


def _best_first(entry: list[float]) -> tuple[float, float]:
    token, score, _ = entry
    return -score, token


def _join(shortlists: Sequence[Shortlist], query: Query) -> Shortlist:
    entries = sorted((entry for part in shortlists for entry in part.entries), key=_best_first)
    entries = entries[: query.top_k or None]
    if query.temperature and len(entries) > 1:
        ids, scores, _ = np.array(entries).T
        winner = draw(scores / query.temperature, ids, query.top_p, query.min_p, query.noise_key)
        entries = [entries[winner]]
    if not query.logprobs:
        return Shortlist(entries, 0.0, 0.0)
    alternatives = (pair for part in shortlists for pair in part.alternatives)
    return Shortlist(
        entries,
        logit_total=float(reduce(np.logaddexp, (part.logit_total for part in shortlists))),
        score_total=float(reduce(np.logaddexp, (part.score_total for part in shortlists))),
        alternatives=sorted(alternatives, key=lambda pair: -pair[1]),
    )


def _candidates(shortlist: Shortlist, query: Query) -> Candidates:
    entries, logit_total, score_total, alternatives = shortlist
    log_mass = score_total - logit_total
    if query.penalize_logprobs:  # those scores are log-probabilities already
        log_mass = score_total
        score_total = 0
    answer = Candidates([], [], [], [], log_mass)
    for token, score, logit in sorted(entries, key=_best_first):
        answer.ids.append(int(token))
        answer.scores.append(score - score_total)
        answer.logits.append(logit - logit_total)
    for token, logit in alternatives[: query.alternatives]:
        answer.alternatives.append((token, logit - logit_total))
    return answer
