"""All the ranks of a job, as rank 0 sees them."""

import os
import pickle
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from mpengine.errors import EngineError
from mpengine.runtime.launch import Peer
from mpengine.runtime.link import Watchdog

_DIAGNOSIS_SECONDS = 1  # for the watchdog to read a lost rank's last message
_EXIT_SECONDS = 2  # for a rank to leave after the goodbye, before it is killed
_FORKED = "the ranks belong to the parent process: make the Engine after os.fork(), not before"

_worlds: "weakref.WeakSet[World]" = weakref.WeakSet()


class World:
    """Rank 0's links to the other ranks. Once any rank is lost, the whole world has failed."""

    def __init__(self, address: str, peers: list[Peer], is_mpi: bool = False) -> None:
        self.is_mpi = is_mpi  # whether an MPI launcher started the ranks, and MPI still runs
        self.size = len(peers) + 1
        self.addresses = [address, *(peer.address for peer in peers)]
        self.failure: str | None = None
        self.on_failure: list[Callable[[], None]] = []  # called once, on whichever thread noticed
        self._peers = dict(enumerate(peers, start=1))
        self._failure_lock = threading.Lock()
        links = {rank: peer.link for rank, peer in self._peers.items()}
        self.watchdog = Watchdog(links, on_end=self.fail)
        _worlds.add(self)
        if peers:
            self.watchdog.start()

    def send(self, ranks: Iterable[int], message: Any) -> None:
        pickled = None  # until a rank needs it: a lone rank 0 comes here at every step
        for rank in ranks:
            if pickled is None:
                pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            try:
                self._peers[rank].link.send(pickled)
            except OSError:
                self.raise_loss(f"rank {rank} died")

    def receive(self, rank: int) -> Any:
        try:
            return self._peers[rank].link.receive()
        except (EOFError, OSError):
            self.raise_loss(f"rank {rank} died")

    def raise_loss(self, symptom: str) -> NoReturn:
        """Fail, and raise the cause that the watchdog finds, or else the symptom."""
        self._wait_for_watchdog()
        self.fail(symptom)
        raise EngineError(self.failure) from None

    def fail(self, cause: str | None) -> None:
        """End the job on every rank, and wake whoever waits for one. The first cause stands."""
        with self._failure_lock:
            if self.failure:
                return
            self.failure = cause or "a rank left"
        self.watchdog.end(self.failure)
        for peer in self._peers.values():
            peer.link.interrupt()
        self.kill_ranks()
        for notify in list(self.on_failure):
            notify()

    def kill_ranks(self) -> None:
        """Kill the ranks that this process started. Only SIGKILL ends one that is stopped."""
        for process in self._processes():
            process.kill()

    def close(self) -> None:
        """Say goodbye to the ranks, and see that those which this process started are gone."""
        self.watchdog.end(None)
        try:
            for process in self._processes():
                process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:  # also after Ctrl-C during the wait
            self.kill_ranks()
        for process in self._processes():
            process.wait()
        self._wait_for_watchdog()
        for peer in self._peers.values():
            peer.link.close()

    def _processes(self) -> list[subprocess.Popen[bytes]]:
        return [peer.process for peer in self._peers.values() if peer.process]

    def _wait_for_watchdog(self) -> None:
        if self.watchdog.is_alive():
            self.watchdog.join(_DIAGNOSIS_SECONDS)

    def _disown(self) -> None:
        """In a forked child: let go of the parent's ranks, without their noticing.

        With its copies of the sockets closed, the child can neither say goodbye for the parent
        nor keep the links open after the parent has died.
        """
        self.failure = _FORKED
        self._failure_lock = threading.Lock()  # a thread of the parent may have held it
        for rank, peer in list(self._peers.items()):
            peer.link.close()
            self._peers[rank] = peer._replace(process=None)


def all_worlds() -> list[World]:
    """The worlds of this process, including that of an engine which is still loading."""
    return list(_worlds)


def _disown_worlds() -> None:
    for world in all_worlds():
        world._disown()


os.register_at_fork(after_in_child=_disown_worlds)
