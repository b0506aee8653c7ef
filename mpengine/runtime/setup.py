"""From the options and the hosts: each rank's device, back end, threads and features."""

import glob
import logging
import os
import socket
from typing import NamedTuple

import torch

from mpengine.errors import InputError
from mpengine.kernels.backends import BACK_ENDS
from mpengine.kernels.interface import Ids, Operators, OperatorSettings
from mpengine.model.buckets import bucket
from mpengine.model.config import ModelConfig
from mpengine.model.plan import Features, Limits
from mpengine.options import EngineOptions
from mpengine.runtime import cgroup
from mpengine.runtime.gpus import Gpu, VisibleGpus, assign_gpus, find_gpus

# Below this a 4-bit draft saves too little, since the weights stay in the processor's cache.
LEAST_DRAFT_WEIGHTS = 2e7
BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "int8": 1.04, "int4": 0.54}  # scales included
_RDMA_DEVICES = ("/dev/infiniband/uverbs*", "/dev/cxi*")

_log = logging.getLogger(__name__)


class Host(NamedTuple):
    """What one rank finds where it runs."""

    name: str
    cores: frozenset[int]
    memory: int  # bytes
    gpus: VisibleGpus
    devices: dict[str, set[str]]  # that each back end can run on
    has_rdma: bool = False  # InfiniBand, RoCE, EFA or Slingshot, which MPI uses and TCP cannot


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
    # All of it, not what is free just now, so that the defaults do not change from run to run.
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    gpus = find_gpus()
    has_gpu = bool(gpus.usable)
    return Host(
        name=socket.gethostname(),
        cores=frozenset(cores),
        memory=int(min(installed, cgroup.memory_limit())),
        gpus=gpus,
        devices={name: back_end.find_devices(has_gpu) for name, back_end in BACK_ENDS.items()},
        has_rdma=any(map(glob.glob, _RDMA_DEVICES)),
    )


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
    if options.device is None:
        suits_gpu = options.precision != "int4"  # which has no fast kernel there
        if options.kernels:
            suits_gpu &= all("cuda" in host.devices[options.kernels] for host in hosts)
        shortage = _gpu_shortage(hosts, may_share=False)
        if suits_gpu and shortage and any(host.gpus.usable or host.gpus.problem for host in hosts):
            _log.warning("using the CPU, since %s", shortage)
        return "cuda" if suits_gpu and not shortage else "cpu"
    if options.device == "cuda" and (shortage := _gpu_shortage(hosts, not uses_nccl(options))):
        raise InputError(f"device is cuda, but {shortage}")
    return options.device


def _gpu_shortage(hosts: list[Host], may_share: bool) -> str | None:
    for rank, host in enumerate(hosts):
        if not host.gpus.usable:
            where = f" on rank {rank}" if len(hosts) > 1 else ""
            reason = f" that it can use ({host.gpus.problem})" if host.gpus.problem else ""
            return f"torch finds no GPU{where}{reason}"
    gpus = len(set(_gpus_of_ranks(hosts)))
    if gpus < len(hosts) and not may_share:
        return (
            f"{len(hosts)} ranks have {gpus} GPU(s): NCCL needs one each, "
            "and --device cuda --distributed-backend gloo lets them share"
        )
    return None


def _gpus_of_ranks(hosts: list[Host]) -> list[Gpu]:
    return assign_gpus([host.gpus.usable for host in hosts])


def memory_of_ranks(hosts: list[Host], device: str | None) -> list[float]:
    """Each rank's share of its GPU's or its host's, in bytes."""
    if device == "cuda":
        gpus = _gpus_of_ranks(hosts)
        return [gpu.memory / gpus.count(gpu) for gpu in gpus]
    return [host.memory / len(ranks_on(host, hosts)) for host in hosts]


def uses_nccl(options: EngineOptions) -> bool:
    return options.device == "cuda" and options.distributed_backend != "gloo"


def choose_transport(
    options: EngineOptions, hosts: list[Host], calls_kernels: bool, is_mpi: bool
) -> str:
    """For the sums that shared memory cannot do."""
    asked = options.distributed_backend
    if asked in ("tcp", "mpi") and not calls_kernels:
        raise InputError(f"distributed_backend {asked} is for the numba kernels, on CPUs")
    if uses_nccl(options):
        return "nccl"
    if asked and asked != "nccl":
        return asked
    if not calls_kernels:
        return "gloo"
    # Over Ethernet, MPI is only a longer way to the same sockets.
    return "mpi" if is_mpi and all(host.has_rdma for host in hosts) else "tcp"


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
    device = torch.device("cuda", host.gpus.usable.index(_gpus_of_ranks(hosts)[rank]))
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
        can_record_calls=setup.group_size == 1 or options.distributed_backend != "gloo",
    )
    return operators_class(options)(settings)


def _share_of_cores(host: Host, hosts: list[Host]) -> int:
    neighbours = ranks_on(host, hosts)
    rivals = sum(bool(hosts[rank].cores & host.cores) for rank in neighbours)
    share = len(host.cores) // rivals
    return max(1, int(min(share, cgroup.core_quota() / len(neighbours))))
