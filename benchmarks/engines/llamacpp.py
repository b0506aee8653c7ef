"""llama.cpp, through its low-level API, which has no beam search.

Variants: F16, and any type that `llama-quantize` makes, such as Q8_0, Q4_0 and Q4_K_M.
"""

import ctypes
import time
from pathlib import Path

import llama_cpp as llama
import numpy as np

from benchmarks.machine import CACHE, THREADS
from benchmarks.workloads import TOP_K, TOP_P, Workload

PACKAGE = "llama-cpp-python"
_MAX_BATCH_TOKENS = 1 << 16
_MIN_CONTEXT = 256  # llama.cpp pads each sequence's cache to a multiple of this
_DISCARD_LOG = llama.llama_log_callback(lambda *_: None)
llama.llama_log_set(_DISCARD_LOG, None)


def _model_path(folder: Path, variant: str) -> Path:
    return CACHE / f"{folder.name}-{variant}.gguf"


def prepare(folder: Path, variant: str) -> None:
    target = _model_path(folder, variant)
    if target.exists():
        return
    unfinished = target.with_suffix(".part")
    if variant == "F16":
        from benchmarks.engines.gguf_file import write_gguf

        write_gguf(folder, unfinished)
    else:
        prepare(folder, "F16")
        _quantize(_model_path(folder, "F16"), unfinished, variant)
    unfinished.rename(target)


def _quantize(source: Path, target: Path, variant: str) -> None:
    """As `llama-quantize` does by default, which leaves the head more bits than the rest."""
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{variant}")
    if llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
        raise RuntimeError(f"llama.cpp could not make {variant}")


class Runner:
    def __init__(self, folder: Path, variant: str) -> None:
        llama.llama_backend_init()
        path = _model_path(folder, variant)
        params = llama.llama_model_default_params()
        self._model = llama.llama_model_load_from_file(bytes(path), params)
        if not self._model:
            raise RuntimeError(f"llama.cpp could not load {path}")
        self.first_token_at = 0.0
        self._contexts: dict[tuple[int, int], object] = {}
        self._batch = llama.llama_batch_init(_MAX_BATCH_TOKENS, 0, 1)

    def generate(self, prompts: list[list[int]], workload: Workload, seed: int) -> list[int] | None:
        if workload.beams > 1 or workload.penalty_alpha:
            return None
        context = self._empty_context(len(prompts), workload.prompt_tokens + workload.new_tokens)
        sampler = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        llama.llama_sampler_chain_add(sampler, llama.llama_sampler_init_top_k(TOP_K))
        llama.llama_sampler_chain_add(sampler, llama.llama_sampler_init_top_p(TOP_P, 1))
        llama.llama_sampler_chain_add(sampler, llama.llama_sampler_init_dist(seed))
        rows = prompts
        position = 0
        for index in range(workload.new_tokens):
            self._decode(context, rows, position)
            width = len(rows[0])
            position += width
            row_ends = range(width - 1, len(rows) * width, width)
            rows = [[llama.llama_sampler_sample(sampler, context, end)] for end in row_ends]
            if index == 0:
                self.first_token_at = time.perf_counter()
        llama.llama_sampler_free(sampler)
        return [workload.new_tokens] * len(prompts)

    def logits(self, ids: list[int]) -> np.ndarray:
        context = self._empty_context(1, len(ids))
        self._decode(context, [ids], 0, all_logits=True)
        vocab_size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (len(ids), vocab_size)).copy()

    def _empty_context(self, sequences: int, length: int) -> object:
        """A context that is sized for the work, and remembers no earlier prompt."""
        if (sequences, length) not in self._contexts:
            params = llama.llama_context_default_params()
            params.n_ctx = params.n_batch = sequences * max(_MIN_CONTEXT, length)
            params.n_seq_max = sequences
            params.n_threads = params.n_threads_batch = THREADS
            self._contexts[sequences, length] = llama.llama_init_from_model(self._model, params)
        context = self._contexts[sequences, length]
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        return context

    def _decode(
        self, context: object, rows: list[list[int]], start: int, all_logits: bool = False
    ) -> None:
        """Feed each sequence its row of tokens, the first of them at position `start`."""
        batch = self._batch
        index = 0
        for sequence, tokens in enumerate(rows):
            for offset, token in enumerate(tokens):
                batch.token[index] = token
                batch.pos[index] = start + offset
                batch.n_seq_id[index] = 1
                batch.seq_id[index][0] = sequence
                batch.logits[index] = all_logits or offset == len(tokens) - 1
                index += 1
        batch.n_tokens = index
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
