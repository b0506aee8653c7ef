"""Choosing a micro-batch, and whether to recompute, so that training fits in memory."""

from typing import NamedTuple

from mpengine.errors import InputError
from mpengine.model.config import ModelConfig
from mpengine.mpu.cross_entropy import chunk_rows
from mpengine.options.training import RunOptions
from mpengine.training.attention import MOST_PLAIN_LENGTH

# On a CPU, more rows are no faster, since activations fall out of the cache.
_CPU_ROWS = 1200
_GPU_ROWS = 65536
_USABLE_SHARE = 0.85  # the allocator wastes some, and the estimate is rough
_PROCESS_BYTES = 600 << 20  # torch itself, or CUDA's context
_SUGGESTED_LORA_SHARE = 0.005  # of the weights, for an adapter of rank 8 or so
_SUGGESTED_LENGTHS = (512, 256, 128)  # tokens, to which the examples could be cut
_GIB = 1 << 30


class Workload(NamedTuple):
    """What one rank's memory depends on."""

    config: ModelConfig
    trained: int  # weights, in the whole model
    frozen: int
    longest: int  # example, in tokens
    element_bytes: int  # of the products
    group_size: int
    replicas: int
    device: str = "cpu"

    def weight_bytes(self) -> float:
        """A trained weight has its value, its gradient and two moments, all in fp32."""
        trained = self.trained * (8 + 8 / self.replicas)
        return (trained + self.frozen * self.element_bytes) / self.group_size

    def activation_bytes(self, rows: int, recomputes: bool) -> float:
        """What a forward pass keeps for the backward pass, at its peak."""
        config = self.config
        rows += self.longest  # by which a micro-batch may run over
        split_elements = (
            6 * config.num_heads * config.head_size  # queries, keys, values, and their copies
            + config.num_heads * min(self.longest, MOST_PLAIN_LENGTH)  # attention's weights
            + (4 if config.gated_mlp else 2) * config.intermediate_size
        )
        stream = 4 * config.hidden_size * rows
        layer = 4 * stream + rows * split_elements * self.element_bytes / self.group_size
        if self.element_bytes < 4:  # trained weights are rounded for their products
            layer += self.trained * self.element_bytes / self.group_size / config.num_layers
        kept = config.num_layers * (stream if recomputes else layer)
        logit_rows = chunk_rows(config.vocab_size, self.device)
        if self.device == "cuda":  # which takes the softmax of them all at once, in fp32
            logit_rows *= 3
        head_elements = config.vocab_size * (logit_rows + 2 * config.hidden_size)
        return kept + layer + 4 * head_elements / self.group_size

    def total_bytes(self, rows: int, recomputes: bool) -> float:
        return _PROCESS_BYTES + self.weight_bytes() + self.activation_bytes(rows, recomputes)


class Fit(NamedTuple):
    micro_batch_tokens: int
    recomputes: bool


def fit_into_memory(workload: Workload, memory: float, device: str, options: RunOptions) -> Fit:
    """The fastest way that fits in a rank's `memory`. Smaller passes cost less than recomputing."""
    rows = _GPU_ROWS if device == "cuda" else _CPU_ROWS
    sizes = [rows]
    while sizes[-1] // 2 >= max(workload.longest // 2, _CPU_ROWS // 4):
        sizes.append(sizes[-1] // 2)
    if options.micro_batch_tokens:
        sizes = [options.micro_batch_tokens]
    ways = [False, True] if options.recompute is None else [options.recompute]
    for recomputes in ways:
        for size in sizes:
            if workload.total_bytes(size, recomputes) <= _USABLE_SHARE * memory:
                return Fit(size, recomputes)
    need = workload.total_bytes(sizes[-1], ways[-1]) / _USABLE_SHARE
    remedies = _remedies(workload, _USABLE_SHARE * memory, device)
    raise InputError(
        f"training needs about {need / _GIB:.1f} GiB for each rank, which has "
        f"{memory / _GIB:.1f}: {'; or '.join(remedies) or 'use a smaller model'}"
    )


def _remedies(workload: Workload, usable: float, device: str) -> list[str]:
    """Each would make the job fit."""

    def fits(changed: Workload) -> bool:
        return changed.total_bytes(changed.longest // 2, recomputes=True) <= usable

    if fits(workload):
        return ["leave --recompute and --micro-batch-tokens to be chosen"]
    remedies = []
    weights = workload.config.weight_count
    with_lora = workload._replace(trained=int(weights * _SUGGESTED_LORA_SHARE), frozen=weights)
    if fits(with_lora):
        remedies.append("train an adapter, with --lora-rank 8")
    sizes = range(workload.group_size + 1, workload.config.num_heads + 1)
    if size := next((size for size in sizes if fits(workload._replace(group_size=size))), None):
        where = "GPUs" if device == "cuda" else "ranks with that much each"
        remedies.append(f"split it over {size} {where}, with --model-parallel {size}")
    for longest in _SUGGESTED_LENGTHS:
        if longest < workload.longest and fits(workload._replace(longest=longest)):
            return [*remedies, f"cut the examples, with --max-length {longest}"]
    return remedies
