"""One rank's part of a query's answer: the best tokens among its own ids."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mpengine.errors import EngineError
from mpengine.kernels.interface import (
    ADJUSTED_ID,
    ADJUSTMENT_WIDTH,
    LIST_COUNT,
    LIST_ENTRY,
    LIST_HEADER,
    MASK_PADDING,
    MOST_BIASED,
    MOST_LISTED,
    MOST_PENALIZED,
    SAMPLER_RECORD,
    Ids,
    SamplerInputs,
    SamplerSettings,
)
from mpengine.kernels.masks import add_to_mask, pack_mask, remove_from_mask
from mpengine.model.plan import Query
from mpengine.model.transfer import upload

_CHEAPEST_QUERY = Query(top_k=1)


class Shortlists(NamedTuple):
    """One rank's, for all the queries of a step. The keys are the queries' places."""

    lists: NDArray[np.float32]  # as `Operators.shortlist` gives them, cut to the longest
    whole_rows: dict[int, NDArray[np.float32]]  # all its logits, where no shortlist would do
    alternatives: dict[int, list[tuple[int, float]]]  # (id, logit) of the likeliest tokens


def trimmed(lists: NDArray[np.float32]) -> NDArray[np.float32]:
    """A view of the lists, without the columns that none of them uses."""
    counts = lists[:, LIST_COUNT].tolist()
    if min(counts, default=0) < 0:
        raise EngineError(
            "the model gave NaN or infinite logits: its activations overflow, "
            "which precision fp32 may cure"
        )
    return lists[:, : LIST_HEADER + LIST_ENTRY * int(max(counts, default=0))]


def _needs_whole_row(query: Query) -> bool:
    """Whether the ranks must send all their logits, because their best tokens would not do."""
    if query.penalize_logprobs:  # like anything else that needs a statistic of the whole row
        return True
    if query.top_k:  # top_p and min_p then look only at the best k, which the ranks' lists hold
        return query.top_k > MOST_LISTED
    return query.top_p < 1 or query.min_p > 0


def settings_for(
    query: Query, has_all_ids: bool = True, mask_row: int = 0, adjustments: range = range(0)
) -> SamplerSettings:
    top_k = query.top_k
    draws_here = query.temperature > 0
    if query.target is not None or (not has_all_ids and _needs_whole_row(query)):
        top_k = 1  # the cheapest list
        draws_here = False
    elif top_k and not has_all_ids:  # the draw must wait for the other ranks' lists
        draws_here = False
    return SamplerSettings(
        mask_row=mask_row,
        repetition_penalty=query.penalty,
        first_adjustment=adjustments.start,
        adjustment_count=len(adjustments),
        penalize_logprobs=query.penalize_logprobs,
        top_k=top_k,
        inverse_temperature=1 / query.temperature if draws_here else 0.0,
        top_p=query.top_p,
        min_p=query.min_p,
        noise_key=query.noise_key,
        wants_totals=query.logprobs,
        wants_runner_up=query.runner_up,
    )


class Shortlister:
    """Stages queries for `Operators.shortlist`, and reads its results, for a range of the ids."""

    def __init__(
        self, device: torch.device, vocab: slice, vocab_size: int, forbidden: Ids, most_rows: int
    ) -> None:
        self._vocab = vocab
        self._has_all_ids = vocab == slice(0, vocab_size)
        self._usable = pack_mask(np.ones(vocab_size, bool))
        remove_from_mask(self._usable, forbidden)

        mask_bytes = len(self._usable)
        mask_shape = (most_rows + 1, mask_bytes + MASK_PADDING)
        most_adjusted = min(MOST_BIASED + MOST_PENALIZED, vocab_size)
        self._on_host = host = SamplerInputs(
            settings=torch.zeros(most_rows, len(SamplerSettings._fields), dtype=torch.int64),
            allowed=torch.empty(mask_shape, dtype=torch.uint8),
            repeated=torch.empty(mask_shape, dtype=torch.uint8),
            adjustments=torch.empty(most_rows * most_adjusted, ADJUSTMENT_WIDTH),
            first_id=vocab.start,
        )
        self._settings = host.settings.numpy().view(SAMPLER_RECORD)[:, 0]
        self._allowed = host.allowed.numpy()[:, :mask_bytes]
        self._repeated = host.repeated.numpy()[:, :mask_bytes]
        self._adjustments = host.adjustments.numpy()
        self._write_masks(0, _CHEAPEST_QUERY)  # for every query that has no edits
        self.inputs = SamplerInputs(
            settings=host.settings.to(device),
            allowed=host.allowed.to(device),
            repeated=host.repeated.to(device),
            adjustments=host.adjustments.to(device),
            first_id=vocab.start,
        )

    def stage(self, queries: list[Query], rows: int) -> None:
        """Rows past the queries are padding."""
        edited = 0
        adjusted = 0
        for row, query in enumerate(queries + [_CHEAPEST_QUERY] * (rows - len(queries))):
            mask_row = 0
            first_adjustment = adjusted
            if query.has_edits:
                mask_row = edited = edited + 1
                self._write_masks(mask_row, query)
                if query.adjustments is not None:
                    adjusted += self._write_adjustments(adjusted, query.adjustments)
            adjustments = range(first_adjustment, adjusted)
            self._settings[row] = settings_for(query, self._has_all_ids, mask_row, adjustments)

        host = self._on_host
        if self.inputs.settings is not host.settings:
            upload(self.inputs.settings[:rows], host.settings[:rows])
            if edited:
                upload(self.inputs.allowed[: edited + 1], host.allowed[: edited + 1])
                upload(self.inputs.repeated[: edited + 1], host.repeated[: edited + 1])
            if adjusted:
                upload(self.inputs.adjustments[:adjusted], host.adjustments[:adjusted])

    def _write_masks(self, mask_row: int, query: Query) -> None:
        allowed = self._allowed[mask_row]
        repeated = self._repeated[mask_row]
        repeated[:] = 0
        if query.target is not None:
            allowed[:] = 0
            add_to_mask(allowed, np.array([query.target]))
            return
        allowed[:] = self._usable
        if query.allowed is not None:
            allowed &= query.allowed
        if query.banned is not None:
            remove_from_mask(allowed, query.banned)
        if query.repeated is not None:
            add_to_mask(repeated, query.repeated)

    def _write_adjustments(self, start: int, adjustments: NDArray[np.float32]) -> int:
        """Those of this rank's own ids. Returns how many there are."""
        bounds = (self._vocab.start, self._vocab.stop)
        first, end = adjustments[:, ADJUSTED_ID].searchsorted(bounds).tolist()
        self._adjustments[start : start + end - first] = adjustments[first:end]
        return end - first

    def collect(self, queries: list[Query], logits: Tensor, lists: Tensor) -> Shortlists:
        """The result is good until the next step."""
        collected = Shortlists(trimmed(lists.cpu().numpy()[: len(queries)]), {}, {})
        for row, query in enumerate(queries):
            if not self._has_all_ids and _needs_whole_row(query):
                collected.whole_rows[row] = logits[row].cpu().numpy()
            elif query.alternatives:
                collected.alternatives[row] = self._likeliest(logits[row], query)
        return collected

    def _likeliest(self, logits: Tensor, query: Query) -> list[tuple[int, float]]:
        values, indices = logits.topk(min(query.alternatives, len(logits)))
        return list(zip((indices + self._vocab.start).tolist(), values.tolist(), strict=True))
