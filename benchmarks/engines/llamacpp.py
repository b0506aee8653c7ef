"""Variants: F16, Q8_0, Q4_K_M. Driven through the low-level API, which has no beam search."""

import ctypes
import json
from pathlib import Path

import llama_cpp as llama
import numpy as np

from benchmarks.workloads import CACHE, THREADS, TOP_K, TOP_P, Workload

PACKAGE = "llama-cpp-python"
_MODULES = {"ln_1": "attn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output"}
_MODULES |= {"ln_2": "ffn_norm", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down"}
_QUIET = llama.llama_log_callback(lambda *_: None)
llama.llama_log_set(_QUIET, None)


def _path(folder: Path, variant: str) -> Path:
    return CACHE / f"{folder.name}-{variant}.gguf"


def prepare(folder: Path, variant: str) -> None:
    if not (source := _path(folder, "F16")).exists():
        _write_gguf(folder, source.with_suffix(".part"))
        source.with_suffix(".part").rename(source)
    if not (target := _path(folder, variant)).exists():
        params = llama.llama_model_quantize_default_params()
        params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{variant}")
        if llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
            raise RuntimeError(f"llama.cpp could not make {variant}")


def _write_gguf(folder: Path, path: Path) -> None:
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    vocab = json.loads((folder / "vocab.json").read_text())
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_merges((folder / "merges.txt").read_text().splitlines()[1:])
    weights = {
        k.removeprefix("transformer."): v
        for k, v in load_file(folder / "model.safetensors").items()
    }
    writer.add_tensor("token_embd.weight", weights["wte.weight"].astype(np.float16))
    writer.add_tensor("position_embd.weight", weights["wpe.weight"])
    for part in ("weight", "bias"):
        writer.add_tensor(f"output_norm.{part}", weights[f"ln_f.{part}"])
        for layer in range(config["n_layer"]):
            for theirs, ours in _MODULES.items():
                tensor = weights[f"h.{layer}.{theirs}.{part}"]
                stored = np.ascontiguousarray(tensor.T, np.float16) if tensor.ndim == 2 else tensor
                writer.add_tensor(f"blk.{layer}.{ours}.{part}", stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        llama.llama_backend_init()
        self._model = llama.llama_model_load_from_file(
            bytes(_path(folder, variant)), llama.llama_model_default_params()
        )
        self._contexts: dict[tuple[int, int], object] = {}
        self._batch = llama.llama_batch_init(1 << 16, 0, 1)

    def _context(self, sequences: int, length: int) -> object:
        """Sized for the work, and empty."""
        if (sequences, length) not in self._contexts:
            params = llama.llama_context_default_params()
            params.n_ctx = params.n_batch = sequences * max(256, length)
            params.n_seq_max, params.n_threads, params.n_threads_batch = sequences, THREADS, THREADS
            self._contexts[sequences, length] = llama.llama_init_from_model(self._model, params)
        context = self._contexts[sequences, length]
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        return context

    def _decode(
        self, context: object, rows: list[list[int]], start: int, all_logits: bool = False
    ) -> None:
        batch, index = self._batch, 0
        for sequence, tokens in enumerate(rows):
            for offset, token in enumerate(tokens):
                batch.token[index], batch.pos[index] = token, start + offset
                batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
                batch.logits[index] = all_logits or offset == len(tokens) - 1
                index += 1
        batch.n_tokens = index
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int] | None:
        if workload.beams > 1:
            return None
        context = self._context(len(prompts), workload.prompt_tokens + workload.new_tokens)
        chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_top_k(TOP_K))
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_top_p(TOP_P, 1))
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_dist(seed))
        rows, position = prompts, 0
        for _ in range(workload.new_tokens):
            self._decode(context, rows, position)
            width = len(rows[0])
            rows = [
                [llama.llama_sampler_sample(chain, context, (i + 1) * width - 1)]
                for i in range(len(rows))
            ]
            position += width
        llama.llama_sampler_free(chain)
        return [workload.new_tokens] * len(prompts)

    def logits(self, ids: list[int]) -> np.ndarray:
        context = self._context(1, len(ids))
        self._decode(context, [ids], 0, all_logits=True)
        size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (len(ids), size)).copy()
