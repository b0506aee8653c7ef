"""How ranks come to exist: started by a launcher such as torchrun, or by rank 0 itself."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from mpengine.runtime.link import Link
from mpengine.runtime.mpi import load_mpi

LOOPBACK = "127.0.0.1"
# By which a terminal, a supervisor or a launcher asks a job to end.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LAUNCHER_POLL_SECONDS = 1
_THREADS_OF_A_CORE = 2
# What Open MPI sets when the user has said where ranks go.
_CHOSEN_BINDINGS = (
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_rmaps_base_mapping_policy",
    "OMPI_MCA_rmaps_rank_file_path",
    "PRTE_MCA_hwloc_default_binding_policy",
)

type Launcher = Literal["torch", "mpi", "slurm"]


class Launch(NamedTuple):
    """This process's place among those that a launcher started."""

    rank: int
    size: int
    launcher: Launcher

    @property
    def is_mpi(self) -> bool:
        return self.launcher == "mpi"


class Peer(NamedTuple):
    """Another rank, as rank 0 knows it."""

    link: Link
    address: str  # at which the other ranks reach it
    process: subprocess.Popen[bytes] | None = None  # if rank 0 started it


class _LauncherVariables(NamedTuple):
    launcher: Launcher
    rank: str
    size: str
    marker: str | None = None  # that must be set too


# One launcher may be started by another, whose variables it passes on. The inner ones come first.
_LAUNCHER_VARIABLES = [
    _LauncherVariables("torch", "RANK", "WORLD_SIZE"),  # torchrun and deepspeed
    _LauncherVariables("mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    _LauncherVariables("mpi", "PMI_RANK", "PMI_SIZE", marker="MPI_LOCALNRANKS"),  # MPICH, Intel
    # Not SLURM_NTASKS, which a batch script has too, though it is only one process.
    _LauncherVariables("slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    _LauncherVariables("mpi", "PMI_RANK", "PMI_SIZE"),
]


def find_launch() -> Launch | None:
    """This process's place, if a launcher started it as one of several."""
    launch = _innermost_launch()
    if launch is None or (launch.rank, launch.size) == (0, 1):
        return None
    # Under `srun --pty bash`, the other tasks do not run what is typed.
    is_typed = launch.launcher == "slurm" and "SLURM_PTY_PORT" in os.environ
    return None if is_typed else launch


def _innermost_launch() -> Launch | None:
    for launcher, rank, size, marker in _LAUNCHER_VARIABLES:
        if all(name in os.environ for name in (rank, size, marker or rank)):
            return Launch(int(os.environ[rank]), int(os.environ[size]), launcher)
    if "PMIX_RANK" in os.environ:  # PMIx gives the size only to a library that asks
        return Launch(int(os.environ["PMIX_RANK"]), load_mpi().COMM_WORLD.Get_size(), "mpi")
    return None


def undo_default_binding() -> None:
    """Open MPI binds each of two ranks to one core, unless told otherwise. Take back the rest.

    This must come before Numba is imported, which counts the cores once.
    """
    is_open_mpi = "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ and sys.platform == "linux"
    if not is_open_mpi or any(name in os.environ for name in _CHOSEN_BINDINGS):
        return
    with suppress(OSError):
        launcher_cores = os.sched_getaffinity(os.getppid())
        has_spare_cores = len(launcher_cores) > int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"])
        if has_spare_cores and len(os.sched_getaffinity(0)) <= _THREADS_OF_A_CORE:
            os.sched_setaffinity(0, launcher_cores)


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
