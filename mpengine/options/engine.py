"""The options of an engine."""

from typing import ClassVar, Literal

from mpengine.kernels.interface import Precision
from mpengine.options.base import Options, PathText, option


class EngineOptions(Options):
    """The model."""

    HEADINGS: ClassVar = {"model_parallel": "Hardware and speed"}

    model: PathText | None = option(None, "hub name or folder (default: the bundled 宋词 model)")
    revision: str | None = option(None, "branch, tag or commit of a hub model; main refreshes it")
    base_model: PathText | None = option(None, "an adapter's base, if not where the adapter says")
    tokenizer: PathText | None = option(None, "hub name or folder, if not the model's")
    num_attention_heads: int | None = option(None, "for checkpoints that do not store it", ge=1)
    start_token: str | None = option(None, "token that opens a prompt, if not the usual one")
    end_token: str | None = option(None, "token that ends a text, if not the usual one")
    newline_token: str | None = option(None, "token that stands for a line break")

    model_parallel: int | None = option(
        None,
        "ranks that share one copy of the model (default: all that were launched)",
        ge=1,
        le=128,
    )
    device: Literal["cpu", "cuda"] | None = option(None, "(default: cuda, if each rank has a GPU)")
    precision: Precision = option(
        "fp16", "of the weights; the KV cache has 16 bits, except at fp32; int4 is for CPUs"
    )
    kernels: Literal["numba", "triton", "torch"] | None = option(
        None, "(default: numba on a CPU, triton on a GPU)"
    )
    threads: int | None = option(None, "for each rank (default: its share of the cores)", ge=1)
    window: int | None = option(None, "tokens the model sees at once (default: its limit)", ge=4)
    batch_size: int = option(
        16, "sequences that share a step; the widest request counts as one", ge=1, le=1024
    )
    cache_size: int | None = option(
        None,
        "tokens in the KV cache (default: 17 windows, or one more than the batch, "
        "within half of the memory that the weights leave)",
        ge=1,
        le=1 << 24,
    )
    prefix_cache: bool = option(True, "reuse the keys and values of text that was seen before")
    speculate: bool = option(True, "on a CPU, draft tokens ahead if faster; the text is the same")
    draft_memory: int = option(512, "MiB that a 4-bit draft model may take", ge=0)
    weight_cache: float = option(
        8, "GiB of disk for packed weights, which make a CPU's next start quick; 0 for none", ge=0
    )
    shared_memory: bool = option(True, "let CPU ranks on one host sum through shared memory")
    distributed_backend: Literal["nccl", "gloo", "tcp", "mpi"] | None = option(
        None, "for other sums (default: nccl on GPUs; mpi under mpirun with RDMA; else tcp)"
    )
    timeout: float = option(300, "seconds before a silent rank counts as lost", ge=2, le=1e6)
