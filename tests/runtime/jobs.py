"""Real multi-process jobs under each launcher."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.forked_programs import TORCHRUN, ForkedProgram, can_fork
from tests.support import BIN, environment, eventually

LAUNCHERS = [
    "none",
    "torchrun alone",
    "torchrun",
    "torch.distributed.launch",
    "deepspeed",
    "mpiexec",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launcher(name, processes=2):
    torch_flags = [
        "--nproc-per-node",
        processes,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    return {
        "none": [sys.executable],
        "torchrun alone": [BIN / "torchrun"],
        "torchrun": [BIN / "torchrun", *torch_flags],
        "torch.distributed.launch": [
            sys.executable,
            "-m",
            "torch.distributed.launch",
            *torch_flags,
        ],
        "deepspeed": [
            BIN / "deepspeed",
            "--num_gpus",
            processes,
            "--master_addr",
            "127.0.0.1",
            "--master_port",
            free_port(),
        ],
        "mpiexec": [BIN / "mpiexec", "-n", processes, sys.executable],
    }[name]


class Job:
    def __init__(self, words, folder, name="job", may_fork=True, variables=None, beside=None):
        """`beside` is a process whose namespaces a forked job enters."""
        env = environment(**variables or {})
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        self._forked_starters = 0  # the first of the family: no ranks, though they have Numba
        with self._out.open("wb") as out, self._err.open("wb") as err:
            if may_fork and can_fork(words):
                self.process = ForkedProgram(words, out, err, env, beside=beside)
                is_launcher = str(words[0]) == TORCHRUN or "torch.distributed.launch" in words
                self._forked_starters = is_launcher + (beside is not None)
            else:
                self.process = psutil.Popen(
                    list(map(str, words)),
                    stdin=subprocess.PIPE,
                    stdout=out,
                    stderr=err,
                    env=env,
                    start_new_session=True,
                )
        self.family = [self.process]

    stdout = property(lambda self: self._out.read_text(errors="replace"))
    stderr = property(lambda self: self._err.read_text(errors="replace"))

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()

    def wait_until(self, condition):
        eventually(lambda: condition() or self.process.poll() is not None, 120)
        assert condition(), self.stderr
        self.family = [self.process, *self.process.children(recursive=True)]

    def ranks(self):
        """The processes that map the model's kernels, in order of rank."""
        others = self.family[self._forked_starters :]
        found = [p for p in others if any("libllvmlite" in m.path for m in p.memory_maps())]
        return sorted(
            found, key=lambda p: int(p.environ().get("RANK") or p.environ().get("PMI_RANK") or 0)
        )


@contextmanager
def job(words, folder, name="job", **options):
    started = Job(words, folder, name, **options)
    try:
        yield started
    finally:
        with suppress(psutil.Error):
            started.family += started.process.children(recursive=True)
        for process in started.family:
            with suppress(psutil.Error):
                process.kill()
        started.process.wait()
        with suppress(OSError):
            started.process.stdin.close()
