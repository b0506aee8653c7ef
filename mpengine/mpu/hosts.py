"""Sums across hosts: in shared memory on each, then once over the wire."""

from torch import Tensor

from mpengine.mpu.communicator import Communicator
from mpengine.mpu.shared_memory import SharedMemoryCommunicator
from mpengine.mpu.wire import Wire


class HostsCommunicator(Communicator):
    """Only a host's first rank has a wire. A rank that is alone on its host has no `local`."""

    def __init__(self, local: SharedMemoryCommunicator | None, wire: Wire | None) -> None:
        self._local = local
        self._wire = wire

    def all_reduce(self, x: Tensor) -> None:
        self.start_all_reduce(x, lane=0)
        self.finish_all_reduce(x, lane=0, out=x)

    def start_all_reduce(self, x: Tensor, lane: int) -> None:
        """x is in use until the sum is finished. Each of the wire's lanes can hold one."""
        if self._local:
            self._local.all_reduce(x)
        if self._wire:
            self._wire.start(x, lane)

    def finish_all_reduce(self, x: Tensor, lane: int, out: Tensor) -> None:
        if self._wire:
            self._wire.finish(x, lane, out)
        if self._local:
            self._local.broadcast(out)

    def abort(self) -> None:
        for part in filter(None, [self._local, self._wire]):
            part.abort()

    def raise_if_lost(self) -> None:
        if self._wire:
            self._wire.raise_if_lost()

    def close(self) -> None:
        if self._wire:
            self._wire.close()
