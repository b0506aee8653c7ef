"""Where the ranks are, and from that, which device, back end and threads each one gets."""

import os
import shutil
import socket
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from mpengine.errors import InputError
from mpengine.kernels.cpu.target import IS_SUPPORTED
from mpengine.kernels.interface import Ids, Operators, Precision
from mpengine.kernels.reference import TorchOperators
from mpengine.model.buckets import bucket
from mpengine.model.config import ModelConfig
from mpengine.model.plan import Limits
from mpengine.options import EngineOptions

# Below this a 4-bit draft saves too little, since the weights stay in the processor's cache.
LEAST_DRAFT_WEIGHTS = 2e7
_DRAFT_BYTES_A_WEIGHT = 0.54


class Place(NamedTuple):
    host: str
    cores: frozenset[int]
    gpus: int
    runs_triton: bool


class Setup(NamedTuple):
    options: EngineOptions  # with the device and the kernels chosen
    limits: Limits
    forbidden: Ids
    group_size: int
    with_draft: bool
    places: list[Place]  # of all ranks


def describe_host() -> Place:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
    gpus = torch.cuda.device_count()
    return Place(socket.gethostname(), frozenset(cores), gpus, gpus > 0 and _runs_triton())


def _runs_triton() -> bool:
    """It needs an Ampere or later, and a C compiler and Python's headers to build its launchers."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    is_recent = torch.cuda.is_available() and torch.cuda.get_device_capability(0) >= (8, 0)
    return bool(find_spec("triton")) and has_compiler and has_headers and is_recent


def choose_back_end(options: EngineOptions, places: list[Place]) -> EngineOptions:
    crowds = [(sum(other.host == place.host for other in places), place.gpus) for place in places]
    short = [(ranks, gpus) for ranks, gpus in crowds if ranks > gpus]
    wants_cpu = short or options.kernels == "numba" or options.precision == "int4"
    device = options.device or ("cpu" if wants_cpu else "cuda")
    if device == "cuda" and not all(place.gpus for place in places):
        raise InputError("device is cuda, but torch finds no GPU")
    if device == "cuda" and short and options.distributed_backend == "nccl":
        raise InputError(
            f"{short[0][0]} ranks on a host with {short[0][1]} GPU(s): "
            "NCCL needs one each, and --distributed-backend gloo lets them share"
        )
    if device == "cuda":
        has_triton = options.precision != "int4" and all(place.runs_triton for place in places)
        kernels = options.kernels or ("triton" if has_triton else "torch")
    else:
        kernels = options.kernels or ("numba" if IS_SUPPORTED else "torch")
    if kernels == "numba" and not (device == "cpu" and IS_SUPPORTED):
        raise InputError("the numba kernels need device cpu, with AVX2 or Arm64")
    if kernels == "triton" and device == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError("the triton kernels need device cuda")
    return options.replace(device=device, kernels=kernels)


def speculates(options: EngineOptions) -> bool:
    """Other kernels round a row differently beside guesses, which could change the text."""
    return options.speculate and options.kernels == "numba"


def wants_draft(options: EngineOptions, config: ModelConfig) -> bool:
    most = options.draft_memory * 2**20 / _DRAFT_BYTES_A_WEIGHT
    fits = LEAST_DRAFT_WEIGHTS <= config.weight_count <= most
    return speculates(options) and options.precision != "int4" and fits


def operators_for(rank: int, setup: Setup) -> Operators:
    options, place = setup.options, setup.places[rank]
    neighbours = [r for r, other in enumerate(setup.places) if other.host == place.host]
    rivals = sum(bool(setup.places[r].cores & place.cores) for r in neighbours)
    cores = min(len(place.cores) // rivals, _core_quota() // len(neighbours))
    threads = min(options.threads or max(1, cores), len(place.cores))
    torch.set_num_threads(threads)

    if options.kernels == "numba":
        return cpu_operators(
            options.precision, threads, bucket(setup.limits.step_tokens), setup.with_draft
        )
    device = torch.device("cpu")
    if options.device == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", neighbours.index(rank) % place.gpus))
    if options.kernels == "torch":
        return TorchOperators(options.precision, device)
    from mpengine.kernels.cuda.operators import TritonOperators

    # A graph can hold NCCL's sums, but not gloo's.
    return TritonOperators(
        options.precision, device, setup.group_size == 1 or options.distributed_backend == "nccl"
    )


def cpu_operators(
    precision: Precision, threads: int, most_rows: int, with_draft: bool = False
) -> Operators:
    if not IS_SUPPORTED:
        return TorchOperators(precision, torch.device("cpu"))
    from mpengine.kernels.cpu.operators import CpuOperators

    return CpuOperators(precision, threads, most_rows, with_draft)


def _core_quota() -> int:
    """A container may see all of its host's cores, and be allowed the time of a few."""
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return -(-quota // period)
    return 1 << 16
