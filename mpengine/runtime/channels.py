"""Each launcher's own way to get one notice from rank 0 to all the other ranks."""

import os
import socket
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from mpengine.errors import EngineError
from mpengine.runtime.launch import LOOPBACK, Launch
from mpengine.runtime.mpi import start_mpi

_POLL_SECONDS = 0.05


class Channel(ABC):
    host: str  # at which the ranks reach rank 0: loopback, if they all share its host
    join_seconds: float = 600  # hosts may be started by hand, one after another

    @abstractmethod
    def broadcast(self, notice: str | None) -> str:
        """Rank 0 gives the notice and the others None. All get the notice back."""

    def close(self) -> None:  # noqa: B027
        """On rank 0, only once every rank has had the notice."""


def launcher_channel(launch: Launch) -> Channel:
    if launch.is_mpi:
        return _MpiChannel(launch)
    if launch.launcher == "slurm" and not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return _HomeChannel(launch)
    return _StoreChannel(launch)


def _first_host(is_one_host: bool) -> str:
    return os.environ.get("MASTER_ADDR") or (LOOPBACK if is_one_host else socket.gethostname())


class _MpiChannel(Channel):
    def __init__(self, launch: Launch) -> None:
        self._world = start_mpi(launch.rank, launch.size).COMM_WORLD
        self.host = _first_host(len(set(self._world.allgather(socket.gethostname()))) == 1)

    def broadcast(self, notice: str | None) -> str:
        return str(self._world.bcast(notice))


class _StoreChannel(Channel):
    """torch.distributed's key-value store at MASTER_ADDR, as under torchrun or deepspeed."""

    def __init__(self, launch: Launch) -> None:
        import torch.distributed as dist

        patience = timedelta(seconds=self.join_seconds)
        try:
            meetings = dist.rendezvous("env://", launch.rank, launch.size, timeout=patience)
            self._store, _, _ = next(meetings)
        except (ValueError, dist.DistError) as error:
            raise EngineError(f"rank {launch.rank} cannot meet the others: {error}") from None
        host = os.environ["MASTER_ADDR"]
        local_size = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE")
        self.host = LOOPBACK if local_size == str(launch.size) or host == "localhost" else host

    def broadcast(self, notice: str | None) -> str:
        # The store outlives a restart of the job, and would still hold the old notice.
        key = f"mpengine/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        if notice:
            self._store.set(key, notice)
        return self._store.get(key).decode()

    def close(self) -> None:
        del self._store


class _HomeChannel(Channel):
    """A file in the home folder, which the nodes of a Slurm cluster share.

    srun has no channel of its own, and a store would give the key to the cluster's other users.
    """

    join_seconds = 120  # srun starts all its tasks at once, but NFS may hide a new file for 60 s

    def __init__(self, launch: Launch) -> None:
        self.host = _first_host(os.environ.get("SLURM_STEP_NUM_NODES") == "1")
        self._is_first = launch.rank == 0
        parts = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT")
        step = "-".join(os.environ.get(name, "") for name in parts)
        self._path = Path.home() / ".cache" / "mpengine" / f"step-{step}"

    def broadcast(self, notice: str | None) -> str:
        folder = self._path.parent
        if notice:
            folder.mkdir(parents=True, exist_ok=True)
            # Only its owner can read a temporary file, and the renaming shows it whole.
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
                file.write(notice)
            os.replace(file.name, self._path)
        deadline = time.monotonic() + self.join_seconds
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                os.listdir(folder)  # which makes NFS ask its server again
                return self._path.read_text()
            time.sleep(_POLL_SECONDS)
        raise EngineError(
            f"rank 0 left no word in {folder}: where nodes do not share that folder, "
            "set MASTER_ADDR and MASTER_PORT"
        )

    def close(self) -> None:
        if self._is_first:
            self._path.unlink(missing_ok=True)
