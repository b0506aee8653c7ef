"""Sums through torch.distributed. The process groups are private, so the default one stays free."""

import os
import threading
import weakref
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor

from mpengine.kernels.interface import Operators
from mpengine.mpu.communicator import Communicator


class Membership(NamedTuple):
    """What a rank needs to join its process group."""

    store: dist.Store
    rank: int
    size: int
    address: str  # at which the other ranks reach this one
    timeout: timedelta


class _ProcessGroupCommunicator(Communicator):
    def __init__(self, ops: Operators, kind: Any, options: Any, member: Membership) -> None:
        # Weakly, so that the operators' CUDA graphs can be freed before the group that they use.
        self._ops = weakref.proxy(ops)
        options._timeout = member.timeout
        self._process_group = kind(member.store, member.rank, member.size, options)

    def all_reduce(self, x: Tensor) -> None:
        if len(x):
            self._ops.call(self._sum, x)

    def _sum(self, x: Tensor) -> None:
        self._process_group.allreduce([x]).wait()


class GlooCommunicator(_ProcessGroupCommunicator):
    """Between ranks that share a GPU, or CPUs that do not run the Numba kernels."""

    def __init__(self, ops: Operators, member: Membership) -> None:
        interface = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
        endpoint = {"interface": interface} if interface else {"hostname": member.address}
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        options._devices = [gloo.create_device(**endpoint)]
        super().__init__(ops, gloo, options, member)

    def _sum(self, x: Tensor) -> None:
        if x.is_cuda:
            super()._sum(x)
            return
        # Gather, then add in the order of `kernels.cpu.pairwise`. gloo's own order depends on the
        # tensor's size, so a row's result would depend on how many rows share its step.
        terms = [x.new_empty(x.shape) for _ in range(self._process_group.size())]
        self._process_group.allgather([terms], [x.contiguous()]).wait()
        while len(terms) > 1:
            pairs = (terms[first : first + 2] for first in range(0, len(terms), 2))
            terms = [sum(pair[1:], pair[0]) for pair in pairs]
        x.copy_(terms[0])


class NcclCommunicator(_ProcessGroupCommunicator):
    """Between GPUs. Its sums can be captured in a CUDA graph."""

    def __init__(self, ops: Operators, member: Membership) -> None:
        super().__init__(ops, dist.ProcessGroupNCCL, dist.ProcessGroupNCCL.Options(), member)
        self._is_aborted = False

    def abort(self) -> None:
        """NCCL ends its kernels at once, but then waits until no graph holds them."""
        self._is_aborted = True
        threading.Thread(target=self._process_group.abort, daemon=True).start()

    def close(self) -> None:
        if not self._is_aborted:
            self._process_group.shutdown()
