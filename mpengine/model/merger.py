"""Rank 0's joining of the ranks' shortlists into one answer for each query."""

from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from mpengine.kernels.cpu.joining import join_shortlists, scratch_floats
from mpengine.kernels.interface import (
    LIST_ENTRY,
    LIST_HEADER,
    LIST_WIDTH,
    SAMPLER_RECORD,
    Forward,
    Ids,
    Operators,
)
from mpengine.model.plan import Candidates, Query
from mpengine.model.shortlist import Shortlister, Shortlists, settings_for, trimmed


class Merger:
    def __init__(
        self, cpu_ops: Operators, vocab_size: int, forbidden: Ids, ranks: int, most_rows: int
    ) -> None:
        self._ops = cpu_ops
        self._row = cpu_ops.allocate_rows(1, vocab_size)
        self._shortlister = Shortlister(
            cpu_ops.device, slice(0, vocab_size), vocab_size, forbidden, most_rows=1
        )
        self._lists = np.empty((most_rows, ranks, LIST_WIDTH), np.float32)
        self._settings = np.empty(most_rows, SAMPLER_RECORD)
        self._scratch = np.empty(scratch_floats(ranks), np.float32)
        self._joined = np.empty((most_rows, LIST_WIDTH), np.float32)
        arrays = (self._lists, self._settings, self._scratch, self._joined)
        self._addresses = [array.ctypes.data for array in arrays]

    def __call__(self, queries: list[Query], parts: Sequence[Shortlists]) -> list[Candidates]:
        """`parts` has one from each rank."""
        lists = parts[0].lists if len(parts) == 1 else self._join(queries, parts)
        answers = []
        for row, (query, listed) in enumerate(zip(queries, lists.tolist(), strict=True)):
            if row in parts[0].whole_rows:
                answer = self._answer_from_logits(query, [part.whole_rows[row] for part in parts])
            else:
                answer = _candidates(listed, query, parts, row)
            answers.append(answer)
        return answers

    def _join(self, queries: list[Query], parts: Sequence[Shortlists]) -> NDArray[np.float32]:
        rows = len(queries)
        for rank, part in enumerate(parts):
            self._lists[:rows, rank, : part.lists.shape[1]] = part.lists
        for row, query in enumerate(queries):
            self._settings[row] = settings_for(query)
        join_shortlists.native(rows, len(parts), *self._addresses)
        return trimmed(self._joined[:rows])

    def _answer_from_logits(self, query: Query, logits: list[NDArray[np.float32]]) -> Candidates:
        """The joined row goes through the ranks' own operator again."""
        np.concatenate(logits, out=self._row.numpy()[0])
        self._shortlister.stage([query], rows=1)
        [lists] = self._shortlist_row()
        [answer] = self([query], [self._shortlister.collect([query], self._row, lists)])
        return answer

    @cached_property
    def _shortlist_row(self) -> Forward:
        ops = self._ops
        return ops.capture(lambda: (ops.shortlist(self._row, self._shortlister.inputs),))


def _best_first(entry: list[float]) -> tuple[float, float]:
    token, score, _ = entry
    return -score, token


def _candidates(
    listed: list[float], query: Query, parts: Sequence[Shortlists], row: int
) -> Candidates:
    count, logit_total, score_total = listed[:LIST_HEADER]
    starts = range(LIST_HEADER, LIST_HEADER + LIST_ENTRY * int(count), LIST_ENTRY)
    entries = [listed[start : start + LIST_ENTRY] for start in starts]
    log_mass = score_total - logit_total
    if query.penalize_logprobs:  # those scores are log-probabilities already
        log_mass = score_total
        score_total = 0
    answer = Candidates([], [], [], [], log_mass)
    for token, score, logit in sorted(entries, key=_best_first):
        answer.ids.append(int(token))
        answer.scores.append(score - score_total)
        answer.logits.append(logit - logit_total)
    if query.alternatives:
        likeliest = [pair for part in parts for pair in part.alternatives[row]]
        likeliest.sort(key=itemgetter(1), reverse=True)
        for token, logit in likeliest[: query.alternatives]:
            answer.alternatives.append((token, logit - logit_total))
    return answer
