"""The connections between rank 0 and one other rank, and the thread that watches over them.

Plans and replies travel here, not through collectives: a socket can sit idle for days at no cost,
takes a hundredth of gloo's time for a message, and closes the moment its process dies.

Sending a plan or awaiting a reply may block on a stopped peer. The watchdog's own sockets never
block, so the watchdog can always notice the silence and interrupt that wait.
"""

import os
import pickle
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

_SPIN_SECONDS = 0.002  # between two steps; waking a sleeping process costs more than spinning
_LOST_SLICE_SECONDS = 0.001  # a yield that takes longer gave the core to a busy process
_CONTENDED_SECONDS = 0.3  # of sleeping instead; each new try at spinning may lose another slice
_BEAT_SECONDS = 0.5
# While someone waits to leave, a healthy rank has this long to show a sign of life.
_HURRIED_TIMEOUT_SECONDS = 3
_HURRY_SECONDS = 10  # then the usual timeout applies again, since the job may go on after Ctrl-C

# The heartbeat socket carries lines: any number of beats, then a goodbye or the cause of a failure.
_BEAT = ""
_GOODBYE = "."


class Question(NamedTuple):
    """Sent in place of a reply: a rank needs what this method of rank 0's member gives."""

    method: str
    arguments: tuple[Any, ...]


class Link:
    """Two sockets to one peer: `work` for calls and their replies, and `heartbeat`."""

    def __init__(self, work: socket.socket, heartbeat: socket.socket) -> None:
        work.setblocking(True)
        self._work = Connection(work.detach())
        self._poller = select.poll()
        self._poller.register(self._work, select.POLLIN)
        self._contended_until = 0.0
        heartbeat.setblocking(False)
        self.heartbeat = heartbeat

    def send(self, pickled: bytes) -> None:
        self._work.send_bytes(pickled)

    def receive(self) -> Any:
        self._spin_until_readable()
        return pickle.loads(self._work.recv_bytes())

    def ask(self, method: str, *arguments: Any) -> Any:
        """On another rank, while it answers a call."""
        self.send(pickle.dumps(Question(method, arguments)))
        return self.receive()

    def _spin_until_readable(self) -> None:
        """Stay awake for a moment, in case the next message is about to arrive.

        Not while another program wants this core. Each yield would then hand it a whole time
        slice, whereas a sleeper gets the core back as soon as its message comes.
        """
        now = time.monotonic()
        deadline = now + _SPIN_SECONDS
        while self._contended_until < now < deadline and not self._poller.poll(0):
            yielded_at = now
            os.sched_yield()
            now = time.monotonic()
            if now - yielded_at > _LOST_SLICE_SECONDS:
                self._contended_until = now + _CONTENDED_SECONDS

    def interrupt(self) -> None:
        """Wake a thread that is blocked in `send` or `receive`."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._work.fileno())) as work:
            work.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Close this process's descriptors. A copy in a forked process stays connected."""
        self._work.close()
        self.heartbeat.close()


class _Heartbeat:
    """The watchdog's end of one peer's heartbeat socket."""

    def __init__(self, rank: int, stream: socket.socket) -> None:
        self.rank = rank
        self.unanswered_beats = 0
        self._stream = stream
        self._partial_line = b""

    def fileno(self) -> int:
        return self._stream.fileno()

    def send(self, line: str) -> None:
        # A full socket means a peer that has long stopped reading, and a broken one a dead peer.
        # The line is dropped: the peer's silence, or the next read, reports the loss.
        with suppress(OSError):
            self._stream.send(f"{line}\n".encode(errors="replace"))

    def read_lines(self) -> list[str]:
        """The whole lines that have arrived. Raises ConnectionError once the peer is gone."""
        try:
            received = self._stream.recv(4096)
        except BlockingIOError:
            return []
        if not received:
            raise ConnectionResetError
        *lines, self._partial_line = (self._partial_line + received).split(b"\n")
        return [line.decode() for line in lines]


class Watchdog(threading.Thread):
    """Trades heartbeats with the peers, and reports the first that leaves, dies or falls silent.

    `on_end` is called at most once, with the cause of the loss, or with None after a goodbye.
    """

    def __init__(self, links: dict[int, Link], on_end: Callable[[str | None], None]) -> None:
        super().__init__(name="mpengine-watchdog", daemon=True)
        self.timeout = 300.0  # seconds; replaced by the engine's option when a model loads
        self._peers = [_Heartbeat(rank, link.heartbeat) for rank, link in links.items()]
        self._on_end = on_end
        self._hurry_until = 0.0
        self._ended = threading.Event()
        self._has_verdict = threading.Event()

    def hurry(self) -> None:
        """For the next few seconds, give up on a silent peer quickly. Safe in a signal handler."""
        self._hurry_until = time.monotonic() + _HURRY_SECONDS

    def end(self, cause: str | None) -> None:
        """Stop watching, and tell the peers why: the cause of a failure, or None for goodbye."""
        if self._ended.is_set():
            return
        self._ended.set()
        last_line = _GOODBYE if cause is None else " ".join(cause.splitlines())
        for peer in self._peers:
            peer.send(last_line)

    def run(self) -> None:
        with suppress(OSError, ValueError):  # the links were closed after `end`
            cause = self._watch()
            if not self._ended.is_set():
                self._has_verdict.set()
                self._on_end(cause)

    def wait_for_end(self, seconds: float) -> None:
        """If a peer is found gone within this time, wait until `on_end` has dealt with that."""
        if self._has_verdict.wait(seconds):
            self.join()

    def _watch(self) -> str | None:
        next_beat = 0.0
        while not self._ended.is_set():
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + _BEAT_SECONDS
                if cause := self._beat():
                    return cause
            peers: list[Any] = self._peers  # `wait` takes anything that has a descriptor
            for peer in wait(peers, max(0, next_beat - time.monotonic())):
                assert isinstance(peer, _Heartbeat)
                try:
                    lines = peer.read_lines()
                except OSError:
                    return f"rank {peer.rank} died"
                for line in lines:
                    if line != _BEAT:
                        return None if line == _GOODBYE else line
                    peer.unanswered_beats = 0
        return None

    def _beat(self) -> str | None:
        """Send each peer a beat. Returns the cause if one of them has been silent for too long."""
        timeout = self.timeout
        if time.monotonic() < self._hurry_until:
            timeout = min(timeout, _HURRIED_TIMEOUT_SECONDS)
        for peer in self._peers:
            # Silence is counted in our own beats, so a job suspended as a whole resumes unharmed.
            if peer.unanswered_beats * _BEAT_SECONDS > timeout:
                return f"rank {peer.rank} timed out: no sign of life for {timeout:g} s"
            peer.unanswered_beats += 1
            peer.send(_BEAT)
        return None
