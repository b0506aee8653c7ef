"""How long the window is, and how large the KV cache."""

import logging

from mpengine.decoding.blocks import blocks_for
from mpengine.errors import InputError
from mpengine.kernels.interface import BLOCK_TOKENS
from mpengine.model.config import ModelConfig
from mpengine.model.plan import Limits
from mpengine.model.shard import heads_of_rank
from mpengine.options import EngineOptions
from mpengine.runtime.setup import BYTES_PER_WEIGHT, Host, memory_of_ranks

_CPU_STEP_TOKENS = 256  # enough to keep the cores busy, and few enough to stay in their caches
_GPU_STEP_TOKENS = 1024
_LEAST_WINDOWS = 16  # in a default cache, so that beams fit whatever the batch size
_CACHE_MEMORY_SHARE = 0.5  # that a default cache may take, of what the weights leave
_LEAST_CACHE_TOKENS = 4096  # however little memory there seems to be

_log = logging.getLogger(__name__)


def model_window(config: ModelConfig) -> int:
    """Within a sliding window, attention is the plain causal kind that we compute."""
    return min(config.max_positions, config.sliding_window or config.max_positions)


def longest_window(options: EngineOptions, config: ModelConfig) -> int:
    """The window that the options ask for, or else the model's own."""
    longest = model_window(config)
    if options.window is None:
        return longest
    if options.window > config.max_positions:
        raise InputError(
            f"window is {options.window}, but the model has {config.max_positions} positions"
        )
    if options.window > longest:
        raise InputError(
            f"window is {options.window}, but the model has a sliding window of {longest}, "
            "and attention past that is not supported"
        )
    if options.cache_size and options.cache_size < options.window:
        raise InputError(
            f"cache_size {options.cache_size} is less than the window of {options.window}"
        )
    return options.window


def choose_limits(
    options: EngineOptions, config: ModelConfig, hosts: list[Host], group_size: int
) -> Limits:
    window = longest_window(options, config)
    if options.cache_size:
        cache_blocks = blocks_for(options.cache_size)
    else:
        wanted = (max(options.batch_size, _LEAST_WINDOWS) + 1) * blocks_for(window)
        tokens = max(_tokens_in_memory(options, config, hosts, group_size), options.window or 0)
        cache_blocks = min(wanted, blocks_for(max(tokens, _LEAST_CACHE_TOKENS)))
    if window > cache_blocks * BLOCK_TOKENS:
        _log.info(
            "the cache holds %d tokens, so that is the window, of the model's %d",
            cache_blocks * BLOCK_TOKENS, window,
        )  # fmt: skip
        window = cache_blocks * BLOCK_TOKENS
    step_tokens = _GPU_STEP_TOKENS if options.device == "cuda" else _CPU_STEP_TOKENS
    return Limits(window, max(step_tokens, options.batch_size), cache_blocks, options.batch_size)


def _tokens_in_memory(
    options: EngineOptions, config: ModelConfig, hosts: list[Host], group_size: int
) -> int:
    """That a default cache may hold, on the rank with the least room."""
    weight_bytes = config.weight_count * BYTES_PER_WEIGHT[options.precision] / group_size
    element_bytes = 4 if options.precision == "fp32" else 2
    tokens = []
    for rank, memory in enumerate(memory_of_ranks(hosts, options.device)):
        heads = heads_of_rank(config, rank % group_size, group_size)
        token_bytes = config.num_layers * 2 * heads.key_values * heads.size * element_bytes
        tokens.append((memory - weight_bytes) * _CACHE_MEMORY_SHARE / token_bytes)
    return int(min(tokens))
