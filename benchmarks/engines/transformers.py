"""Variant: fp32."""

from pathlib import Path

import numpy as np
import torch
from transformers import GPT2LMHeadModel

from benchmarks.workloads import TOP_K, TOP_P, Workload

PACKAGE = "transformers"


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        self._model = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
        self._model.generation_config.eos_token_id = None

    @torch.inference_mode()
    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int]:
        torch.manual_seed(seed)
        ids, sampling = torch.tensor(prompts), {"do_sample": True, "top_k": TOP_K, "top_p": TOP_P}
        rows = self._model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=workload.new_tokens,
            **({"num_beams": workload.beams} if workload.beams > 1 else sampling),
        )
        return [len(row) - ids.shape[1] for row in rows]

    @torch.inference_mode()
    def logits(self, ids: list[int]) -> np.ndarray:
        return self._model(torch.tensor([ids])).logits[0].numpy()
