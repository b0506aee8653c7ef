import numpy as np
import pytest
import torch

from mpengine.kernels.interface import (
    LIST_COUNT,
    LIST_ENTRY,
    LIST_HEADER,
    MASK_PADDING,
    SAMPLER_RECORD,
    SamplerInputs,
    SamplerSettings,
)
from mpengine.kernels.masks import pack_mask
from tests.kernels.support import IS_TRITON, compute, reference, rows_of, tuned

FIRST_ID = 13  # not at the start of a mask's byte


def random_masks(rng, size, densities):
    flags = [rng.random(FIRST_ID + size) < density for density in densities]
    return torch.tensor(np.pad(np.stack([*map(pack_mask, flags)]), [(0, 0), (0, MASK_PADDING)]))


def random_adjustments(rng, size):
    """For every token, in any order, so that any run of them names different tokens."""
    ids = FIRST_ID + rng.permutation(size)
    biases = rng.choice([0, 0, -100, -2, 3, 100], size, p=[0.3, 0.3, 0.1, 0.14, 0.14, 0.02])
    return torch.tensor(np.stack([ids, biases, rng.normal(0, 2, size)], axis=1)).float()


def random_settings(rng, row, size):
    inverse_temperature = rng.choice([0, 0.25, 1, 20])
    adjustment_count = min(size, rng.choice([0, 0, 1, 20, 300]))
    return SamplerSettings(
        mask_row=row % 4,
        repetition_penalty=1.3,
        first_adjustment=rng.integers(size - adjustment_count + 1),
        adjustment_count=adjustment_count,
        penalize_logprobs=row % 8 == 1 and row % 5 > 0,
        top_k=rng.choice([0, 0, 3, 40, 3000] if inverse_temperature else [1, 3, 40, 1024]),
        inverse_temperature=inverse_temperature,
        top_p=rng.choice([1e-4, 0.49, 0.9, 1, 1]),
        min_p=rng.choice([0, 0, 0.05, 0.6, 1]),
        noise_key=rng.integers(2**53),
        wants_totals=row % 2,
    )


def entries_of(shortlist):
    count = int(shortlist[LIST_COUNT])
    return torch.tensor(
        sorted(shortlist[LIST_HEADER:][: LIST_ENTRY * count].view(-1, LIST_ENTRY).tolist())
    )


@pytest.mark.parametrize("size", [1, 2, 63, 200, 5000])
def test_shortlists_agree(size):
    rng, rows = np.random.default_rng(size), 30 if IS_TRITON else 120
    logits = rng.normal(-100, rng.choice([0.1, 3, 30], (rows, 1)), (rows, size))
    logits[::5] = logits[::5].round()  # many ties
    logits[7] = np.nan
    records = np.array([random_settings(rng, row, size) for row in range(rows)], SAMPLER_RECORD)
    inputs = SamplerInputs(
        settings=torch.tensor(records.view(np.int64).reshape(rows, -1)),
        allowed=random_masks(rng, size, [1, 0.7, 0.7, 0]),
        repeated=random_masks(rng, size, [0, 0.15, 0.15, 0]),
        adjustments=random_adjustments(rng, size),
        first_id=FIRST_ID,
    )

    def run(ops):
        given = rows_of(ops, torch.tensor(logits))
        return compute(ops, lambda: ops.shortlist(given, inputs))

    for ours, expected in zip(run(tuned("fp32")), run(reference("fp32")), strict=True):
        assert ours[LIST_COUNT] == expected[LIST_COUNT]
        if ours[LIST_COUNT] >= 0:
            tolerance = {"atol": 1e-4, "rtol": 1e-6}
            torch.testing.assert_close(ours[:LIST_HEADER], expected[:LIST_HEADER], **tolerance)
            torch.testing.assert_close(entries_of(ours), entries_of(expected), **tolerance)
