"""TCP connections between ranks. Both ends prove that they know a key before either reads more."""

import os
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

from mpengine.errors import EngineError
from mpengine.runtime.launch import LOOPBACK

_KEY_BYTES = 32
_HANDSHAKE_SECONDS = 60  # after which a connection that has not shown the key is dropped
_ACCEPT_SECONDS = 0.02  # between two looks at whether everyone has joined
# `answer_challenge` checks the other end's greeting with an assertion.
_HANDSHAKE_ERRORS = (AuthenticationError, AssertionError, EOFError, OSError)


class Door(NamedTuple):
    """Where a rank waits for others to connect."""

    rank: int
    host: str
    port: int
    key: str


class Caller(NamedTuple):
    """What a rank says of itself, once it has shown the key."""

    rank: int
    purpose: Any  # tells a rank's several connections apart
    version: str = ""


class Arrival(NamedTuple):
    caller: Caller
    stream: socket.socket


def new_key() -> str:
    return secrets.token_hex(_KEY_BYTES)


def open_server(address: str) -> socket.socket:
    """On a free port, for ranks that reach this host at `address`."""
    return socket.create_server((LOOPBACK if address == LOOPBACK else "", 0))


def accept_all(
    server: socket.socket,
    key: str,
    expected: Collection[tuple[int, Any]],  # each is a rank and a purpose
    seconds: float,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> dict[tuple[int, Any], Arrival]:
    """Each handshake has its own thread, so that a stray, silent connection holds up nobody."""
    admitted: queue.SimpleQueue[Arrival] = queue.SimpleQueue()
    arrivals: dict[tuple[int, Any], Arrival] = {}
    deadline = time.monotonic() + seconds
    server.settimeout(_ACCEPT_SECONDS)
    while missing := sorted({rank for rank, _ in set(expected) - arrivals.keys()}):
        if time.monotonic() > deadline or is_cancelled():
            raise EngineError(f"ranks {missing} did not join within {seconds:g} s")
        with suppress(TimeoutError, ConnectionError):
            stream, _ = server.accept()
            threading.Thread(target=_admit, args=(stream, key, admitted), daemon=True).start()
        while not admitted.empty():
            arrival = admitted.get()
            arrivals[arrival.caller.rank, arrival.caller.purpose] = arrival
    return arrivals


def _admit(stream: socket.socket, key: str, admitted: queue.SimpleQueue[Arrival]) -> None:
    try:
        with _handshake(stream, _HANDSHAKE_SECONDS) as connection:
            deliver_challenge(connection, key.encode())
            answer_challenge(connection, key.encode())
            admitted.put(Arrival(Caller(*connection.recv()), stream))
    except _HANDSHAKE_ERRORS:  # not one of our ranks
        stream.close()


def connect(door: Door, caller: Caller, seconds: float) -> socket.socket:
    where = f"rank {door.rank} at {door.host}"
    stream = socket.socket()
    stream.settimeout(seconds)
    try:
        stream.connect((door.host, door.port))
    except OSError as error:
        stream.close()
        advice = "; set MASTER_ADDR" if door.rank == 0 else ""
        raise EngineError(f"cannot reach {where}: {error}{advice}") from None
    try:
        with _handshake(stream, seconds) as connection:
            answer_challenge(connection, door.key.encode())
            deliver_challenge(connection, door.key.encode())
            connection.send(tuple(caller))  # a plain tuple, which any version can read
    except _HANDSHAKE_ERRORS:
        stream.close()
        raise EngineError(f"{where} did not answer rank {caller.rank}") from None
    return stream


@contextmanager
def _handshake(stream: socket.socket, seconds: float) -> Iterator[Connection]:
    """The socket as a Connection. That has no timeout, so a timer cuts it off after `seconds`."""

    def cut_off() -> None:
        with suppress(OSError):
            stream.shutdown(socket.SHUT_RDWR)

    stream.setblocking(True)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    timer = threading.Timer(seconds, cut_off)
    timer.daemon = True
    timer.start()
    try:
        with Connection(os.dup(stream.fileno())) as connection:
            yield connection
    finally:
        timer.cancel()
