"""Variants: a precision, then any of `+plain` (no speculation) and `+2ranks`."""

from pathlib import Path

import numpy as np

from benchmarks.workloads import TOP_K, TOP_P, Workload
from mpengine import Engine, SamplingParams
from mpengine.decoding.blocks import blocks_for
from mpengine.model.plan import Plan, Query, Segment

PACKAGE = "mpengine"


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        precision, *flags = variant.split("+")
        ranks = 2 if "2ranks" in flags else 1
        self._engine = Engine(
            folder, precision=precision, model_parallel=ranks, speculate="plain" not in flags
        )

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int]:
        params = SamplingParams(max_new_tokens=workload.new_tokens, ignore_eos=True)
        if workload.beams > 1:
            params = params.replace(num_beams=workload.beams)
        elif workload.penalty_alpha:
            params = params.replace(penalty_alpha=workload.penalty_alpha, top_k=4)
        else:
            params = params.replace(top_k=TOP_K, top_p=TOP_P, seed=seed)
        return [len(result.token_ids) for result in self._engine.generate(prompts, params)]

    def logits(self, ids: list[int]) -> np.ndarray:
        """A token at a time through the decode step. A nucleus query brings back whole rows."""
        crew, rows = self._engine._cluster.replicas[0]._crew, []
        for position, token in enumerate(ids):
            blocks = list(range(blocks_for(position + 1)))
            plan = Plan([], [Segment([token], position, blocks, [Query(top_p=0.5)], False)])
            if len(crew.ranks) > 1:
                rows.append(np.concatenate([reply.parts[0] for reply in crew.call("step", plan)]))
            else:
                rows.append(crew._local._step._forward(plan)[1][0].numpy().copy())
        return np.stack(rows)
