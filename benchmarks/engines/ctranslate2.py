"""CTranslate2. Its one variant is int8, since on a CPU it has no 16-bit floats."""

import json
import time
from pathlib import Path

import ctranslate2
import numpy as np

from benchmarks.machine import CACHE, THREADS
from benchmarks.workloads import TOP_K, TOP_P, Workload

PACKAGE = "ctranslate2"


def _model_path(folder: Path, variant: str) -> Path:
    return CACHE / f"{folder.name}-ct2-{variant}"


def prepare(folder: Path, variant: str) -> None:
    target = _model_path(folder, variant)
    if target.exists():
        return
    unfinished = CACHE / f"{target.name}.part"
    converter = ctranslate2.converters.TransformersConverter(str(folder))
    converter.convert(str(unfinished), quantization=variant, force=True)
    unfinished.rename(target)


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        path = _model_path(folder, variant)
        self._generator = ctranslate2.Generator(
            str(path), compute_type=variant, intra_threads=THREADS
        )
        self.first_token_at = 0.0
        self._tokens = json.loads((path / "vocabulary.json").read_text())

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int] | None:
        if workload.penalty_alpha:
            return None
        if workload.beams > 1:
            search = {"beam_size": workload.beams}
        else:
            search = {"sampling_topk": TOP_K, "sampling_topp": TOP_P}
        if workload.in_two_parts:
            search["callback"] = self._note_first_token
        ctranslate2.set_random_seed(seed)
        results = self._generator.generate_batch(
            [[self._tokens[token] for token in prompt] for prompt in prompts],
            max_length=workload.new_tokens,
            min_length=workload.new_tokens,
            include_prompt_in_result=False,  # which also runs the prompt in one pass
            **search,
        )
        return [len(result.sequences_ids[0]) for result in results]

    def _note_first_token(self, token: ctranslate2.GenerationStepResult) -> None:
        if token.step == 0:
            self.first_token_at = time.perf_counter()

    def logits(self, ids: list[int]) -> np.ndarray:
        return np.array(self._generator.forward_batch([ids]))[0]
