"""What a request's options add to the logits of single tokens, as OpenAI defines it.

score = logit + logit_bias - presence_penalty × (count > 0) - frequency_penalty × count
"""

import numpy as np
from numpy.typing import NDArray

from mpengine.kernels.interface import (
    ADJUSTED_BIAS,
    ADJUSTED_ID,
    ADJUSTED_PENALTY,
    ADJUSTMENT_WIDTH,
    Ids,
)
from mpengine.options import SamplingParams


class Adjustments:
    """Made once for a request, and shared by all of its texts."""

    def __init__(self, params: SamplingParams) -> None:
        self._presence_penalty = params.presence_penalty
        self._frequency_penalty = params.frequency_penalty
        biases = dict(params.logit_bias)
        self._biased_ids = np.array(list(biases), np.int64)
        self._biases = np.array(list(biases.values()), np.float32)
        self.needs_history = bool(params.presence_penalty or params.frequency_penalty)

    @staticmethod
    def are_asked_for(params: SamplingParams) -> bool:
        return bool(params.logit_bias or params.presence_penalty or params.frequency_penalty)

    def after(self, written: Ids) -> NDArray[np.float32]:
        """For the token that follows these new ones. As in vLLM, the prompt's do not count."""
        ids = self._biased_ids
        if self.needs_history:
            ids = np.union1d(ids, written)
        table = np.zeros((len(ids), ADJUSTMENT_WIDTH), np.float32)
        table[:, ADJUSTED_ID] = ids
        table[ids.searchsorted(self._biased_ids), ADJUSTED_BIAS] = self._biases
        if self.needs_history:
            counts = np.bincount(ids.searchsorted(written), minlength=len(ids))
            presence = self._presence_penalty * (counts > 0)
            table[:, ADJUSTED_PENALTY] = presence + self._frequency_penalty * counts
        return table
