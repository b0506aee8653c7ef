"""mpengine through its public API alone, so that this also runs on another commit.

Variants: a precision, then any of `+plain` (no speculation), `+2ranks` and `+cuda`.
"""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.workloads import CONTRASTIVE_CANDIDATES, TOP_K, TOP_P, Workload
from mpengine import Engine, SamplingParams, __version__

VERSION = __version__  # from the package itself, which need not be installed
# With no prefix cache, since the GPU benchmark reads logits and repeats its prompts.
ON_GPU = {
    "device": "cuda",
    "kernels": "triton",
    "batch_size": 32,
    "cache_size": 4096,
    "prefix_cache": False,
}
_MOST_SPECULATING = 4  # prompts


def params_for(workload: Workload, seed: int) -> SamplingParams:
    params = SamplingParams(max_new_tokens=workload.new_tokens, ignore_eos=True)
    if workload.beams > 1:
        return params.replace(num_beams=workload.beams)
    if workload.penalty_alpha:
        return params.replace(penalty_alpha=workload.penalty_alpha, top_k=CONTRASTIVE_CANDIDATES)
    return params.replace(top_k=TOP_K, top_p=TOP_P, seed=seed)


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        precision, *flags = variant.split("+")
        self.options: dict[str, Any] = {
            "model": folder,
            "precision": precision,
            "model_parallel": 2 if "2ranks" in flags else 1,
            "speculate": "plain" not in flags,
        }
        self.options |= ON_GPU if "cuda" in flags else {"device": "cpu"}
        self.first_token_at = 0.0
        self.generated: list[list[int]] = []  # the new tokens of every prompt so far

    @cached_property
    def engine(self) -> Engine:
        """Loaded by the warm-up, and not at all in a run that measures fidelity alone."""
        return Engine(**self.options)

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int] | None:
        never_speculates = workload.new_tokens == 1 or workload.prompts > _MOST_SPECULATING
        if never_speculates and not self.options["speculate"]:
            return None  # it would only repeat the usual variant's figure
        if workload.in_two_parts:
            [prompt] = prompts
            return [self._stream(prompt, params_for(workload, seed))]
        results = self.engine.generate(prompts, params_for(workload, seed))
        self.generated += [result.token_ids for result in results]
        return [len(result.token_ids) for result in results]

    def _stream(self, prompt: list[int], params: SamplingParams) -> int:
        length = 0
        for chunk in self.engine.submit(prompt, params, stream=True):
            if not length:
                self.first_token_at = time.perf_counter()
            length += len(chunk.token_ids)
        return length
