"""Ranks joining rank 0, as threads of this process, with a queue for the launcher's channel."""

import pickle
import queue
import socket
import threading
from concurrent.futures import Future

import pytest

from mpengine import EngineError
from mpengine.runtime import rendezvous
from mpengine.runtime.channels import Channel
from mpengine.runtime.launch import LOOPBACK, Launch


@pytest.fixture
def notices(monkeypatch):
    notices = queue.Queue()

    class Queued(Channel):
        host = LOOPBACK

        def broadcast(self, notice):
            return notices.put(notice) if notice else notices.get(timeout=60)

    monkeypatch.setattr(rendezvous, "launcher_channel", lambda launch: Queued())
    return notices


def in_background(function, rank, size=2):
    future = Future()

    def run():
        try:
            future.set_result(function(Launch(rank, size, "torch")))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@pytest.mark.parametrize("said", [b"", b"\0\0", b"GET / HTTP/1.1\r\n\r\n"])
def test_a_stray_connection_does_not_keep_a_rank_from_joining(notices, said):
    gathering = in_background(rendezvous.gather_world, 0)
    notice = notices.get(timeout=60)
    with socket.create_connection((LOOPBACK, int(notice.split()[1]))) as stray:
        stray.sendall(said)
        notices.put(notice)
        link = in_background(rendezvous.reach_first_rank, 1).result(20)
        world = gathering.result(20)
    link.send(pickle.dumps("hello"))
    assert world.receive(1) == "hello"
    world.close()
    link.close()


def test_a_rank_that_never_joins_is_named_even_beside_a_silent_connection(notices, monkeypatch):
    monkeypatch.setattr(Channel, "join_seconds", 2)
    gathering = in_background(rendezvous.gather_world, 0)
    with (
        socket.create_connection((LOOPBACK, int(notices.get(timeout=60).split()[1]))),
        pytest.raises(EngineError, match=r"ranks \[1\] did not join"),
    ):
        gathering.result(20)


def test_a_rank_gives_up_on_a_rank_0_that_never_answers(notices, monkeypatch):
    monkeypatch.setattr(Channel, "join_seconds", 0.2)
    with socket.create_server((LOOPBACK, 0)) as stopped:
        notices.put(f"{LOOPBACK} {stopped.getsockname()[1]} key")
        with pytest.raises(EngineError, match=r"rank 0 .* did not answer"):
            in_background(rendezvous.reach_first_rank, 1).result(20)
