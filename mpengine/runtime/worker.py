"""The life of every rank but the first: do as rank 0 says, and leave when it does."""

import os
import pickle
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from mpengine.errors import EngineError, InputError
from mpengine.runtime.garbage import creating_lasting_objects
from mpengine.runtime.link import Link, Watchdog
from mpengine.runtime.mpi import end_mpi

# When a peer goes, the main thread sees only a closed link or a failed sum. It waits this long for
# the watchdog, which learns the real cause, or that it was a goodbye, and ends the process.
_DIAGNOSIS_SECONDS = 2
# Not a method, but a message with no reply: be a new `Member`, of the class that comes with it.
BECOME = "become"


def main() -> NoReturn:
    """The entry point of a rank that rank 0 started."""
    work, heartbeat = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])
    serve(Link(work, heartbeat), launched_as=None)


def serve(link: Link, launched_as: int | None) -> NoReturn:
    """Answer rank 0's calls to a `Member`. `launched_as` is the rank that a launcher gave us."""
    name = "a rank" if launched_as is None else f"rank {launched_as}"

    def leave(cause: str | None) -> NoReturn:
        # A rank that rank 0 started shares its terminal, so it reports only what rank 0 cannot.
        if cause and (launched_as is not None or cause.startswith("rank 0 ")):
            with suppress(OSError):
                print(f"mpengine: {name} stops: {cause}", file=sys.stderr)
        if not cause:
            end_mpi()
        _exit_now(1 if cause else 0)

    watchdog = Watchdog({0: link}, on_end=leave)
    watchdog.start()
    # Only now, so that heartbeats flow during the seconds that importing torch takes.
    with creating_lasting_objects():
        from mpengine.mpu.communicator import LostLink
        from mpengine.runtime.rank import Rank

    member = Rank(watchdog, link)
    while True:
        try:
            method, *arguments = link.receive()
        except (EOFError, OSError):
            watchdog.wait_for_end(_DIAGNOSIS_SECONDS)
            leave("rank 0 died")
        if method == BECOME:
            member = arguments[0](watchdog, link)
            continue
        try:
            reply = member.answer(method, *arguments)
        except (InputError, EngineError) as error:
            reply = error  # for rank 0 to raise
        except Exception as error:
            watchdog.wait_for_end(_DIAGNOSIS_SECONDS)
            if isinstance(error, LostLink):
                cause = str(error)
            else:
                traceback.print_exc()
                cause = f"{name} failed: {error!r:.300}"
            watchdog.end(cause)
            leave(cause)
        with suppress(OSError):  # the next read finds the link closed
            link.send(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))


def _exit_now(status: int) -> NoReturn:
    """End the process from any thread, even while another waits in a collective."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
