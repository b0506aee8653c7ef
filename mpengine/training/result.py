"""What a run gives its caller."""

from pathlib import Path
from typing import NamedTuple


class TrainingResult(NamedTuple):
    output: Path  # the folder, for `Engine` or `--model`
    steps: int
    best_step: int  # whose weights were kept
    perplexity_before: float | None  # for each held-out token; None if there were too few songs
    perplexity_after: float | None
