"""Variants: a precision, then any of `+plain` (no speculation) and `+2ranks`."""

from pathlib import Path

import numpy as np

from benchmarks.workloads import TOP_K, TOP_P, Workload
from mpengine import Engine, SamplingParams
from mpengine.decoding.blocks import blocks_for
from mpengine.model.plan import Plan, Query, Segment

PACKAGE = "mpengine"


def params_for(workload: Workload, seed: int) -> SamplingParams:
    params = SamplingParams(max_new_tokens=workload.new_tokens, ignore_eos=True)
    if workload.beams > 1:
        return params.replace(num_beams=workload.beams)
    if workload.penalty_alpha:
        return params.replace(penalty_alpha=workload.penalty_alpha, top_k=4)
    return params.replace(top_k=TOP_K, top_p=TOP_P, seed=seed)


def decode_logits(engine: Engine, ids: list[int]) -> np.ndarray:
    """A token at a time through the decode step. A nucleus query brings back whole rows."""
    crew, rows, query = engine._cluster.replicas[0]._crew, [], Query(temperature=1, top_p=0.5)
    for position, token in enumerate(ids):
        blocks = list(range(blocks_for(position + 1)))
        plan = Plan([], [Segment([token], position, blocks, [query], False)])
        if len(crew.ranks) > 1:
            rows.append(np.concatenate([reply.parts[0] for reply in crew.call("step", plan)]))
        else:
            rows.append(crew._local._step.run(plan)[1][0].cpu().numpy().copy())
    return np.stack(rows)


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        precision, *flags = variant.split("+")
        options = {
            "model_parallel": 2 if "2ranks" in flags else 1,
            "speculate": "plain" not in flags,
        }
        self._engine = Engine(folder, device="cpu", precision=precision, **options)

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int]:
        return [
            len(r.token_ids) for r in self._engine.generate(prompts, params_for(workload, seed))
        ]

    def logits(self, ids: list[int]) -> np.ndarray:
        return decode_logits(self._engine, ids)
