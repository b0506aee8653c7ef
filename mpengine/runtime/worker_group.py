"""Calling the same method on several ranks, from rank 0."""

from collections.abc import Callable, Sequence
from typing import Any

from mpengine.errors import EngineError, InputError
from mpengine.mpu.communicator import LostLink
from mpengine.runtime.link import Question
from mpengine.runtime.member import Member
from mpengine.runtime.world import World


class WorkerGroup:
    """All replies are read before any error is raised, so that the links stay in step."""

    def __init__(self, world: World, local: Member, ranks: Sequence[int]) -> None:
        self.world = world
        self.ranks = ranks
        self._local = local
        self._remote_ranks = [rank for rank in ranks if rank != 0]

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """The replies of a method of the `Member`s, in rank order."""
        self.world.send(self._remote_ranks, (method, *arguments))
        return self._gather(method, arguments)

    def call_each(self, method: str, arguments_for: Callable[[int], tuple[Any, ...]]) -> list[Any]:
        """As `call`, with other arguments for each rank."""
        for rank in self._remote_ranks:
            self.world.send([rank], (method, *arguments_for(rank)))
        return self._gather(method, arguments_for(0))

    def _gather(self, method: str, local_arguments: tuple[Any, ...]) -> list[Any]:
        replies = [self._call_local(method, local_arguments)] if 0 in self.ranks else []
        replies += map(self._receive_reply, self._remote_ranks)
        if self.world.failure:  # an aborted sum gives wrong numbers
            raise EngineError(self.world.failure)
        for rank, reply in zip(self.ranks, replies, strict=True):
            if isinstance(reply, Exception):
                raise reply if rank == 0 else type(reply)(f"rank {rank}: {reply}")
        return replies

    def _receive_reply(self, rank: int) -> Any:
        while isinstance(message := self.world.receive(rank), Question):
            self.world.send([rank], self._call_local(*message))
        return message

    def _call_local(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """An expected error becomes the reply, as it does on the other ranks."""
        try:
            return self._local.answer(method, *arguments)
        except LostLink as error:
            self.world.raise_loss(str(error))
        except (InputError, EngineError) as error:
            return error
        except Exception as error:
            if not self._remote_ranks:
                raise
            self.world.raise_loss(f"rank 0 failed: {error!r:.300}")
