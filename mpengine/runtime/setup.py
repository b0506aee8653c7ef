"""From the options and the hosts: each rank's device, back end, threads and features."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from mpengine.errors import InputError
from mpengine.kernels.backends import BACK_ENDS
from mpengine.kernels.interface import Ids, Operators, OperatorSettings
from mpengine.model.buckets import bucket
from mpengine.model.config import ModelConfig
from mpengine.model.plan import Features, Limits
from mpengine.options import EngineOptions

# Below this a 4-bit draft saves too little, since the weights stay in the processor's cache.
LEAST_DRAFT_WEIGHTS = 2e7
BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "int8": 1.04, "int4": 0.54}  # scales included
_CGROUP = Path("/sys/fs/cgroup")


class Host(NamedTuple):
    """What one rank finds where it runs."""

    name: str
    cores: frozenset[int]
    memory: int  # bytes
    gpus: int
    gpu_memory: int  # bytes, of each
    devices: dict[str, set[str]]  # that each back end can run on


class Setup(NamedTuple):
    """What rank 0 decides for all ranks, before any of them loads."""

    options: EngineOptions  # with the device and the kernels chosen
    config: ModelConfig
    limits: Limits
    features: Features
    forbidden: Ids
    group_size: int
    hosts: list[Host]  # by rank


def describe_host() -> Host:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
    has_cuda = torch.cuda.is_available()
    return Host(
        name=socket.gethostname(),
        cores=frozenset(cores),
        memory=_memory(),
        gpus=torch.cuda.device_count() if has_cuda else 0,
        gpu_memory=torch.cuda.get_device_properties(0).total_memory if has_cuda else 0,
        devices={name: back_end.find_devices() for name, back_end in BACK_ENDS.items()},
    )


def _memory() -> int:
    """All of it, not what is free just now, so that the defaults do not change from run to run."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min(installed, int((_CGROUP / "memory.max").read_text()))
    return installed


def _core_quota() -> int | None:
    """A container may see all of its host's cores, and be allowed the time of a few."""
    with suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP / "cpu.max").read_text().split())
        return -(-quota // period)
    return None


def ranks_on(host: Host, hosts: list[Host]) -> list[int]:
    return [rank for rank, other in enumerate(hosts) if other.name == host.name]


def choose_back_end(options: EngineOptions, hosts: list[Host]) -> EngineOptions:
    """The options, with the device and the kernels filled in."""
    device = choose_device(options, hosts)
    usable = [name for name in BACK_ENDS if all(device in host.devices[name] for host in hosts)]
    fitting = (name for name in usable if options.precision in BACK_ENDS[name].precisions)
    kernels: str = options.kernels or next(fitting)
    if kernels not in usable:
        raise InputError(f"the {kernels} kernels need {BACK_ENDS[kernels].needs}")
    if options.precision not in BACK_ENDS[kernels].precisions:
        choices = ", ".join(BACK_ENDS[kernels].precisions)
        raise InputError(f"the {kernels} kernels have no {options.precision}: use one of {choices}")
    return options.replace(device=device, kernels=kernels)


def choose_device(options: EngineOptions, hosts: list[Host]) -> str:
    crowded = [host for host in hosts if len(ranks_on(host, hosts)) > host.gpus]
    if options.device is None:
        suits_gpu = options.precision != "int4"  # which has no fast kernel there
        if options.kernels:
            suits_gpu &= all("cuda" in host.devices[options.kernels] for host in hosts)
        return "cuda" if suits_gpu and not crowded else "cpu"
    if options.device == "cuda" and not all(host.gpus for host in hosts):
        raise InputError("device is cuda, but torch finds no GPU")
    if options.device == "cuda" and crowded and options.distributed_backend == "nccl":
        raise InputError(
            f"{len(ranks_on(crowded[0], hosts))} ranks on a host with {crowded[0].gpus} GPU(s): "
            "NCCL needs one each, and --distributed-backend gloo lets them share"
        )
    return options.device


def operators_class(options: EngineOptions) -> type[Operators]:
    assert options.kernels
    return BACK_ENDS[options.kernels].load()


def choose_features(options: EngineOptions, config: ModelConfig) -> Features:
    capabilities = operators_class(options).capabilities
    speculation = options.speculate and capabilities.speculation
    draft_bytes = config.weight_count * BYTES_PER_WEIGHT["int4"]
    is_draft_useful = options.precision != "int4" and config.weight_count >= LEAST_DRAFT_WEIGHTS
    has_room = draft_bytes <= options.draft_memory * 2**20
    return Features(
        speculation=speculation,
        draft_model=speculation and capabilities.draft_model and is_draft_useful and has_room,
        prefix_cache=options.prefix_cache,
    )


def needs_input_powers(setup: Setup) -> bool:
    """Whether to measure them. GPT-2's norms show its strong inputs, by their gains and biases."""
    has_integers = setup.options.precision in ("int8", "int4") or setup.features.draft_model
    is_used = operators_class(setup.options).capabilities.uses_input_power
    return has_integers and is_used and setup.config.rotary is not None


def claim_device(rank: int, options: EngineOptions, hosts: list[Host]) -> torch.device:
    """Sets this process's thread count and current GPU."""
    host = hosts[rank]
    torch.set_num_threads(min(options.threads or _share_of_cores(host, hosts), len(host.cores)))
    if options.device != "cuda":
        return torch.device("cpu")
    device = torch.device("cuda", ranks_on(host, hosts).index(rank) % host.gpus)
    torch.cuda.set_device(device)
    return device


def operators_for(rank: int, setup: Setup) -> Operators:
    options = setup.options
    config = setup.config
    device = claim_device(rank, options, setup.hosts)
    settings = OperatorSettings(
        precision=options.precision,
        device=device,
        threads=torch.get_num_threads(),
        most_rows=bucket(setup.limits.step_tokens),
        with_draft=setup.features.draft_model,
        wide_activations=config.gated_mlp,  # a product of two activations
        trained_in_bf16=config.rotary is not None,  # as Llama-shaped models are, and not GPT-2
        large_keys=config.qkv_bias and config.rotary is not None,  # as in Qwen2
        # A CUDA graph can hold NCCL's sums, but not gloo's.
        can_record_calls=setup.group_size == 1 or options.distributed_backend == "nccl",
    )
    return operators_class(options)(settings)


def _share_of_cores(host: Host, hosts: list[Host]) -> int:
    neighbours = ranks_on(host, hosts)
    rivals = sum(bool(hosts[rank].cores & host.cores) for rank in neighbours)
    share = len(host.cores) // rivals
    if quota := _core_quota():
        share = min(share, quota // len(neighbours))
    return max(1, share)
