"""OpenVINO GenAI. Variants: fp16, int8, int4."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.workloads import CACHE, TOP_K, TOP_P, Workload

os.environ["CI"] = "true"  # which turns off the telemetry that its import and its exporter send
import openvino
import openvino_genai as genai

PACKAGE = "openvino-genai"


def _path(folder: Path, variant: str) -> Path:
    return CACHE / f"{folder.name}-openvino-{variant}"


def prepare(folder: Path, variant: str) -> None:
    if (_path(folder, variant) / "openvino_model.bin").exists():
        return
    # The exporter wants an older transformers than ours, so it has an environment of its own.
    tools = CACHE / "optimum" / "bin"
    if not (tools / "optimum-cli").exists():
        subprocess.run([sys.executable, "-m", "venv", tools.parent], check=True)
        wanted = ["optimum-intel[openvino]", f"torch=={version('torch').partition('+')[0]}"]
        subprocess.run([tools / "pip", "install", "--quiet", *wanted], check=True)
        # Not needed for text, and it fails to import beside a CPU-only torch.
        subprocess.run([tools / "pip", "uninstall", "--quiet", "--yes", "torchvision"], check=True)
    export = ["export", "openvino", "--model", folder, "--task", "text-generation-with-past"]
    subprocess.run(
        [tools / "optimum-cli", *export, "--weight-format", variant, _path(folder, variant)],
        check=True,
    )


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        self._path = _path(folder, variant)
        self._pipeline = genai.LLMPipeline(self._path, "CPU")
        self._request = None

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int]:
        config = genai.GenerationConfig(max_new_tokens=workload.new_tokens, ignore_eos=True)
        if workload.beams > 1:
            config.num_beams = workload.beams
        else:
            config.do_sample, config.top_k, config.top_p, config.rng_seed = True, TOP_K, TOP_P, seed
        ids = np.array(prompts)
        inputs = genai.TokenizedInputs(openvino.Tensor(ids), openvino.Tensor(np.ones_like(ids)))
        return [len(tokens) for tokens in self._pipeline.generate(inputs, config).tokens]

    def logits(self, ids: list[int]) -> np.ndarray:
        if self._request is None:
            compiled = openvino.Core().compile_model(self._path / "openvino_model.xml", "CPU")
            self._request = compiled.create_infer_request()
        self._request.reset_state()
        row = np.array([ids])
        inputs = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "beam_idx": np.zeros(1, np.int32),
        }
        inputs["position_ids"] = np.arange(len(ids))[None]
        return self._request.infer(inputs)["logits"][0]
