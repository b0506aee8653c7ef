"""How ranks come to exist: started by a launcher such as torchrun, or by rank 0 itself."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mpengine.runtime.link import Link

LOOPBACK = "127.0.0.1"
_LAUNCHER_POLL_SECONDS = 1


class Launch(NamedTuple):
    """This process's place among those that a launcher started."""

    rank: int
    size: int
    is_mpi: bool


class Peer(NamedTuple):
    """Another rank, as rank 0 knows it."""

    link: Link
    address: str  # at which the other ranks reach it
    process: subprocess.Popen[bytes] | None = None  # if rank 0 started it


class _LauncherVariables(NamedTuple):
    rank: str
    size: str
    is_mpi: bool


_LAUNCHER_VARIABLES = [
    _LauncherVariables("RANK", "WORLD_SIZE", is_mpi=False),  # torchrun and deepspeed
    _LauncherVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", is_mpi=True),  # Open MPI
    _LauncherVariables("PMI_RANK", "PMI_SIZE", is_mpi=True),  # MPICH
]


def find_launch() -> Launch | None:
    """This process's place, if a launcher started it as one of several."""
    for variables in _LAUNCHER_VARIABLES:
        if variables.rank not in os.environ:
            continue
        size = int(os.environ.get(variables.size, 1))
        if size > 1:
            return Launch(int(os.environ[variables.rank]), size, variables.is_mpi)
    return None


def spawn(module: str) -> Peer:
    """Start a rank that runs `module.main()`. Its arguments are the descriptors of its link."""
    # Ctrl-C and systemd's SIGTERM reach the whole process group. Only rank 0 decides what follows.
    ignore = "from signal import *; signal(SIGINT, SIG_IGN); signal(SIGTERM, SIG_IGN)"
    program = f"{ignore}; from {module} import main; main()"
    module_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)

    our_work, their_work = socket.socketpair()
    our_heartbeat, their_heartbeat = socket.socketpair()
    with their_work, their_heartbeat:
        descriptors = [their_work.fileno(), their_heartbeat.fileno()]
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program, *map(str, descriptors)],
            env=os.environ | {"PYTHONPATH": module_path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
        )
    return Peer(Link(our_work, our_heartbeat), LOOPBACK, process)


def watch_launcher(on_loss: Callable[[str], None]) -> None:
    """Call `on_loss` when the launcher dies, where the launcher would leave its ranks running.

    torchrun does that when it is killed, and deepspeed even after SIGTERM. This needs /proc.
    """
    launcher = _launcher_pid()
    if launcher is None or not _is_running(launcher):
        return

    def watch() -> None:
        while _is_running(launcher):
            time.sleep(_LAUNCHER_POLL_SECONDS)
        on_loss("the launcher died")

    threading.Thread(target=watch, name="mpengine-launcher", daemon=True).start()


def _launcher_pid() -> int | None:
    parent = os.getppid()
    # The deepspeed command starts a helper on each host, and the helper starts the ranks.
    helper = _process_status(parent) if "CROSS_RANK" in os.environ else None
    if helper and "deepspeed" in _read_proc(helper.parent, "cmdline"):
        return helper.parent
    return parent if "TORCHELASTIC_RUN_ID" in os.environ else None


class _ProcessStatus(NamedTuple):
    state: str
    parent: int


def _process_status(pid: int) -> _ProcessStatus | None:
    # The line reads "pid (name) state parent ...", and the name may hold brackets of its own.
    fields = _read_proc(pid, "stat").rpartition(")")[2].split()
    return _ProcessStatus(state=fields[0], parent=int(fields[1])) if fields else None


def _is_running(pid: int) -> bool:
    status = _process_status(pid)
    return status is not None and status.state not in ("Z", "X")  # zombie, dead


def _read_proc(pid: int, name: str) -> str:
    """One of a process's files in /proc, or "" if there is no such process."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""
