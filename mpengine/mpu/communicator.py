"""The sum over the ranks of a group. Each transport has a subclass."""

from abc import ABC, abstractmethod

from torch import Tensor


class LostLink(Exception):
    """A sum was given up, so all that was computed from it is wrong."""


class Communicator(ABC):
    overlaps = False  # its sums are slow, and can be started early: see `HostsCommunicator`

    @abstractmethod
    def all_reduce(self, x: Tensor) -> None:
        """Replace x by its sum over the ranks. Like an operator, this is for a captured forward."""

    def abort(self) -> None:  # noqa: B027
        """From any thread: stop waiting for a rank that is lost, if the transport cannot tell."""

    def raise_if_lost(self) -> None:  # noqa: B027
        """After a forward has run. A sum that is a kernel cannot raise an error itself."""

    def close(self) -> None:  # noqa: B027
        """Once every recording that holds its sums is gone."""


class SingleRank(Communicator):
    def all_reduce(self, x: Tensor) -> None:
        """A sum of one term is that term."""


def stored_floats(x: Tensor) -> int:
    """What a kernel sums of x: its rows with their padding."""
    return len(x) * x.stride(0)
