"""The GPUs that a rank can use, and which of them it takes."""

import shutil
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    uuid: str  # its number will not do: a launcher may show each rank its own GPU as number 0
    memory: int  # bytes


class VisibleGpus(NamedTuple):
    usable: list[Gpu]  # in torch's order
    problem: str = ""  # why there are none, though the host has some


def find_gpus() -> VisibleGpus:
    if not torch.cuda.device_count():  # which asks NVML, and does not start CUDA
        if not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
            return VisibleGpus([], problem="this build of torch has no CUDA")
        return VisibleGpus([])
    try:
        cards = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    except (RuntimeError, AssertionError) as error:  # such as a driver older than torch's CUDA
        return VisibleGpus([], problem=str(error).partition(". ")[0])
    return VisibleGpus([Gpu(str(card.uuid), card.total_memory) for card in cards])


def assign_gpus(visible: Sequence[list[Gpu]]) -> list[Gpu]:
    """For each rank in turn, the first of the least used among those that it sees."""
    users: Counter[Gpu] = Counter()
    assigned = []
    for gpus in visible:
        assigned.append(min(gpus, key=users.__getitem__))
        users[assigned[-1]] += 1
    return assigned
