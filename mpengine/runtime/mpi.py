"""Starting and ending MPI, through mpi4py."""

import ctypes
import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from types import ModuleType

from mpengine.errors import InputError

_FINALIZE_SECONDS = 5  # it waits for every rank, and one may be gone by now
_OPEN_MPI_LIBRARY = "libmpi.so.40"  # from version 3 to 5
_ADVICE = "launch with that MPI's mpiexec, or set MPI4PY_LIBMPI to the launcher's libmpi"


class _Session(threading.Thread):
    """MPI must be ended by the thread that started it, and ours may be stuck or busy by then."""

    def __init__(self) -> None:
        super().__init__(name="mpengine-mpi", daemon=True)
        self.library: Future[ModuleType] = Future()
        self.is_over = threading.Event()

    def run(self) -> None:
        try:
            mpi = _import_mpi()
        except InputError as error:
            self.library.set_exception(error)
            return
        if not mpi.Is_initialized():
            mpi.Init_thread(mpi.THREAD_MULTIPLE)  # any of a step's threads may run a sum
        self.library.set_result(mpi)
        self.is_over.wait()
        mpi.Finalize()


def _import_mpi() -> ModuleType:
    is_open_mpi = "OMPI_COMM_WORLD_RANK" in os.environ
    if is_open_mpi and "MPI4PY_LIBMPI" not in os.environ:
        with suppress(OSError):  # mpi4py's wheel would take the first library that it finds
            ctypes.CDLL(_OPEN_MPI_LIBRARY, ctypes.RTLD_GLOBAL)
            os.environ["MPI4PY_LIBMPI"] = _OPEN_MPI_LIBRARY
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        mpi4py.rc.finalize = False  # at exit, that would wait for ever after a rank's loss
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(f"MPI needs mpengine's mpi extra, and its library ({error})") from None
    vendor, _ = MPI.get_vendor()
    if is_open_mpi and "MPICH" in vendor:  # which would abort the process as it starts
        raise InputError(f"Open MPI started this job, but mpi4py uses {vendor}: {_ADVICE}")
    return MPI


_session = _Session()


def load_mpi() -> ModuleType:
    """Every rank of the launcher must call this, since starting MPI waits for them all."""
    if _session.ident is None:
        _session.start()
    return _session.library.result()


def start_mpi(rank: int, size: int) -> ModuleType:
    """The library, if it gives this process the place that the launcher did."""
    mpi = load_mpi()
    if mpi.Is_finalized():
        raise InputError("MPI was ended when an earlier Engine did not use it, and cannot restart")
    found = mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size()
    if found != (rank, size):
        vendor, _ = mpi.get_vendor()
        raise InputError(
            f"this is rank {rank} of {size}, but mpi4py's {vendor} makes it rank {found[0]} of "
            f"{found[1]}: {_ADVICE}"
        )
    return mpi


def end_mpi() -> None:
    """On all ranks at once. A launcher takes a rank that leaves without this for lost."""
    if _session.is_alive():
        _session.is_over.set()
        _session.join(_FINALIZE_SECONDS)
