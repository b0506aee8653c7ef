"""OpenVINO GenAI. Variants: fp16, int8 and int4, each as `optimum-cli` exports it by default."""

import os
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np

from benchmarks.machine import CACHE
from benchmarks.workloads import TOP_K, TOP_P, Workload

os.environ["CI"] = "true"  # which turns off the telemetry that its import and its exporter send
import openvino
import openvino_genai as genai

PACKAGE = "openvino-genai"
_EXPORTER_ENVIRONMENT = CACHE / "optimum"
_EXPORTER_TORCH = "torch==2.11.*"  # the exporter needs torch.jit.trace, which the latest lacks


def _model_path(folder: Path, variant: str) -> Path:
    return CACHE / f"{folder.name}-openvino-{variant}"


def prepare(folder: Path, variant: str) -> None:
    target = _model_path(folder, variant)
    if target.exists():
        return
    unfinished = CACHE / f"{target.name}.part"
    export = [_exporter(), "export", "openvino", "--task", "text-generation-with-past"]
    export += ["--model", folder, "--weight-format", variant]
    if variant == "int4":
        # Else a matrix whose width is no multiple of 128 stays in floats: most of SmolLM2-360M.
        export += ["--group-size-fallback", "adjust"]
    subprocess.run([*export, unfinished], check=True, stdout=sys.stderr)
    unfinished.rename(target)


def _exporter() -> Path:
    """`optimum-cli`, in an environment of its own, since it wants an older transformers."""
    exporter = _EXPORTER_ENVIRONMENT / "bin" / "optimum-cli"
    if not exporter.exists():
        venv.create(_EXPORTER_ENVIRONMENT, symlinks=True, with_pip=True)
        pip = [exporter.with_name("python"), "-m", "pip", "--quiet", "install", "--no-compile"]
        subprocess.run([*pip, "optimum-intel", "nncf", _EXPORTER_TORCH], check=True)
    return exporter


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        self._path = _model_path(folder, variant)
        self._pipeline = genai.LLMPipeline(self._path, "CPU")
        self._logits_request = None
        self.first_token_at = 0.0

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int] | None:
        if workload.penalty_alpha:
            return None
        if workload.beams > 1:
            search = {"num_beams": workload.beams}
        else:
            search = {"do_sample": True, "top_k": TOP_K, "top_p": TOP_P, "rng_seed": seed}
        config = genai.GenerationConfig(
            max_new_tokens=workload.new_tokens, ignore_eos=True, **search
        )
        ids = np.array(prompts)
        inputs = genai.TokenizedInputs(openvino.Tensor(ids), openvino.Tensor(np.ones_like(ids)))
        start = time.perf_counter()
        results = self._pipeline.generate(inputs, config)
        self.first_token_at = start + results.perf_metrics.get_ttft().mean / 1000
        return [len(tokens) for tokens in results.tokens]

    def logits(self, ids: list[int]) -> np.ndarray:
        """From the plain runtime, since a pipeline shows no logits."""
        if self._logits_request is None:
            compiled = openvino.Core().compile_model(self._path / "openvino_model.xml", "CPU")
            self._logits_request = compiled.create_infer_request()
        self._logits_request.reset_state()
        row = np.array([ids])
        inputs = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "position_ids": np.arange(len(ids))[None],
            "beam_idx": np.zeros(1, np.int32),
        }
        return self._logits_request.infer(inputs)["logits"][0]
