"""Ranks for an `Engine` in the test's own process, forked from one that has imported torch.

A new interpreter takes seconds to get that far, and the suite starts about a hundred such ranks.
The tests in `runtime/`, and every command that a test runs, start their ranks as users do.
"""

import multiprocessing
import os
import socket
import subprocess

from numba.core.registry import cpu_target

import tests.kernels.interpreter  # noqa: F401
from mpengine.runtime import worker
from mpengine.runtime.launch import LOOPBACK, Peer
from mpengine.runtime.link import Link

cpu_target.target_context.refresh()  # Numba's own imports, which it leaves until the first kernel
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__])


class ForkedProcess(_context.Process):
    def wait(self, timeout=None):
        """As `Popen.wait`."""
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout)
        return self.exitcode


def _serve(work, heartbeat, variables):
    os.environ.clear()
    os.environ.update(variables)
    worker.serve(Link(work, heartbeat), launched_as=None)


def fork_rank(module):
    """In place of `launch.spawn`."""
    assert module == worker.__name__
    our_work, their_work = socket.socketpair()
    our_heartbeat, their_heartbeat = socket.socketpair()
    with their_work, their_heartbeat:
        arguments = (their_work, their_heartbeat, dict(os.environ))
        process = ForkedProcess(target=_serve, args=arguments, daemon=True)
        process.start()
    return Peer(Link(our_work, our_heartbeat), LOOPBACK, process)
