"""Variants: fp32 or fp16, then any of `+cuda` and `+compiled`."""

from pathlib import Path

import numpy as np
import torch
from transformers import GPT2LMHeadModel

from benchmarks.workloads import TOP_K, TOP_P, Workload

PACKAGE = "transformers"


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        precision, *flags = variant.split("+")
        dtype = {"fp32": torch.float32, "fp16": torch.float16}[precision]
        self._device = "cuda" if "cuda" in flags else "cpu"
        self._model = GPT2LMHeadModel.from_pretrained(folder, dtype=dtype).to(self._device).eval()
        if "compiled" in flags:  # with a static cache, generate compiles its step to a CUDA graph
            self._model.generation_config.cache_implementation = "static"
        self._model.generation_config.eos_token_id = None

    @torch.no_grad()
    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int]:
        torch.manual_seed(seed)
        ids = torch.tensor(prompts, device=self._device)
        sampling = {"do_sample": True, "top_k": TOP_K, "top_p": TOP_P}
        rows = self._model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=workload.new_tokens,
            **({"num_beams": workload.beams} if workload.beams > 1 else sampling),
        )
        return [len(row) - ids.shape[1] for row in rows.tolist()]

    @torch.inference_mode()
    def logits(self, ids: list[int]) -> np.ndarray:
        return self._model(torch.tensor([ids], device=self._device)).logits[0].cpu().numpy()
